"""The originals' stopwatch."""

import time


class Timer:
    def __init__(self) -> None:
        self.total_time = self.start_time = self.diff = self.average_time = 0.0
        self.calls = 0

    def tic(self) -> None:
        self.start_time = time.time()

    def toc(self, average: bool = True) -> float:
        self.diff = time.time() - self.start_time
        self.calls += 1
        self.total_time += self.diff
        self.average_time = self.total_time / self.calls
        return self.average_time if average else self.diff
