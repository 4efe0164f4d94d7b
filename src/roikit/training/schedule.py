"""How far through its share of the budget a stage is, from 0 to 1."""

import math
import time

from roikit.errors import SettingsError
from roikit.settings.training import Settings

CLOSING_SECONDS = 3.0  # to save the model, draw the curves and leave
DETECTION_COST = 1.0  # of training on one image; a guess until a validation is timed


class Clock:
    """A run's wall time, over all the commands that worked on it."""

    def __init__(self, started: float) -> None:
        """`started` is the `time.monotonic` at which this command began."""
        self._started = started

    def seconds(self) -> float:
        return time.monotonic() - self._started

    def add(self, seconds: float) -> None:
        self._started -= seconds


class StepPace:
    def __init__(self, steps: int, done: int) -> None:
        self._steps, self._first = steps, done
        self._began = time.monotonic()

    def progress(self, done: int) -> float:
        return min(done / self._steps, 1.0)

    def seconds_left(self, done: int) -> float:
        return (time.monotonic() - self._began) * (self._steps - done) / (done - self._first)

    def validated_in(self, seconds: float) -> None:
        """Steps take no account of the time."""


class ClockPace:
    """Spreads what is left of the schedule over the seconds that are left for steps."""

    def __init__(
        self, clock: Clock, deadline: float, done: int, progress: float, val_batches: float
    ) -> None:
        self._clock, self._deadline, self._val_batches = clock, deadline, val_batches
        self._first, self._first_progress, self._began = done, progress, clock.seconds()
        self._validation_seconds: float | None = None

    def progress(self, done: int) -> float:
        spent, steps = self._clock.seconds() - self._began, max(done - self._first, 1)
        # The first steps are slow while kernels are built, so their time is no guide.
        guess = DETECTION_COST * self._val_batches * spent / max(steps, 10)
        validation = guess if self._validation_seconds is None else self._validation_seconds
        reserve = 1.2 * validation + spent / steps + CLOSING_SECONDS
        available = self._deadline - self._began - reserve
        if spent >= available:
            return 1.0
        return self._first_progress + (1 - self._first_progress) * spent / available

    def seconds_left(self, done: int) -> float:
        return max(self._deadline - self._clock.seconds(), 0)

    def validated_in(self, seconds: float) -> None:
        self._validation_seconds = seconds


def total_steps(settings: Settings, images: int, stages: int) -> int:
    """0 under a budget in minutes."""
    budget = settings.budget
    steps = budget.steps or math.ceil((budget.epochs or 0) * images / settings.batches.batch_size)
    if 0 < steps < stages:
        raise SettingsError(f"this scheme has {stages} stages, so it needs at least as many steps")
    return steps
