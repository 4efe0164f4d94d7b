"""How far through its budget a run is, from 0 to 1."""

import math
import time

from roikit.settings.training import Settings

CLOSING_SECONDS = 3.0  # to save the model, draw the curves and leave
DETECTION_COST = 0.6  # of training on the same image; a guess until a validation is timed


class Pace:
    """Counts steps or, under `minutes`, the seconds that are left for steps."""

    def __init__(self, settings: Settings, images: int, val_images: int, started: float) -> None:
        """`started` is the `time.monotonic` from which `minutes` count."""
        budget, batch_size = settings.budget, settings.batches.batch_size
        self.steps = budget.steps or math.ceil((budget.epochs or 0) * images / batch_size)
        self._started = started
        self._seconds = 60 * (budget.minutes or 0)
        self._setup_seconds = self.elapsed()
        self._val_batches = val_images / batch_size
        self.validation_seconds: float | None = None

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def progress(self, steps_done: int) -> float:
        if self.steps:
            return steps_done / self.steps
        if steps_done == 0:
            return 0.0
        spent = self.elapsed() - self._setup_seconds
        step_seconds = spent / steps_done
        # The first steps are slow while kernels are built, so their time is no guide.
        guess = DETECTION_COST * self._val_batches * spent / max(steps_done, 10)
        validation = guess if self.validation_seconds is None else self.validation_seconds
        reserve = 1.2 * validation + step_seconds + CLOSING_SECONDS
        available = self._seconds - self._setup_seconds - reserve
        return spent / available if spent < available else 1.0

    def seconds_left(self, steps_done: int) -> float:
        if not self.steps:
            return max(self._seconds - self.elapsed(), 0)
        return (self.elapsed() - self._setup_seconds) * (self.steps / steps_done - 1)
