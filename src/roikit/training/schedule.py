"""A stage's progress through its budget, from 0 to 1, and the learning rate that follows."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from roikit.errors import SettingsError
from roikit.settings.training import Settings, SolverSettings
from roikit.training.data.feature_cache import FeatureCache

CLOSING_SECONDS = 3.0  # to save the model, draw the curves and exit


def learning_rate(settings: SolverSettings, step: int, progress: float) -> float:
    """The rate at a stage's `step`, from 0: a linear warm-up, under a cosine or step decay."""
    rate = settings.learning_rate * min((step + 1) / (settings.warmup_steps + 1), 1)
    if settings.schedule == "cosine":
        return rate * (1 + math.cos(math.pi * progress)) / 2
    num_drops = sum(step >= drop_step for drop_step in settings.drop_steps)
    num_drops += step // settings.drop_every if settings.drop_every else 0
    return rate * settings.gamma**num_drops


def total_steps(settings: Settings, num_images: int, num_stages: int) -> int:
    """The run's length in steps, or 0 under a budget in minutes."""
    budget, batch_size = settings.budget, settings.batches.batch_size
    steps = budget.steps or math.ceil((budget.epochs or 0) * num_images / batch_size)
    if 0 < steps < num_stages:
        raise SettingsError(f"this scheme has {num_stages} stages, so it needs as many steps")
    return steps


class Clock:
    """A run's wall time, summed over all the commands that worked on it."""

    def __init__(self, start_time: float) -> None:
        self._start_time = start_time  # by `time.monotonic`

    def seconds(self) -> float:
        return time.monotonic() - self._start_time

    def add(self, seconds: float) -> None:
        self._start_time -= seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the time of a `with` block uncounted."""
        before = self.seconds()
        yield
        self.add(before - self.seconds())


class StepSchedule:
    """Progress through a fixed number of steps."""

    def __init__(self, total_steps: int, steps_done: int) -> None:
        self._total_steps, self._first_step = total_steps, steps_done
        self._start_time = time.monotonic()

    def progress(self, steps_done: int) -> float:
        return min(steps_done / self._total_steps, 1.0)

    def seconds_left(self, steps_done: int) -> float:
        seconds_per_step = (time.monotonic() - self._start_time) / (steps_done - self._first_step)
        return seconds_per_step * (self._total_steps - steps_done)

    def note_validation_time(self, seconds: float) -> None:
        """A budget in steps reserves no time for validation."""


class TimeSchedule:
    """Progress towards a deadline, leaving time for the last validation and for closing.

    Only the time of steps counts. Otherwise the highest learning rates would pass while features
    are computed, and few steps are taken.
    """

    def __init__(
        self,
        clock: Clock,
        deadline: float,
        steps_done: int,
        progress: float,
        val_batches: float,
        features: FeatureCache | None = None,
    ) -> None:
        self._clock, self._deadline, self._val_batches = clock, deadline, val_batches
        self._first_step, self._first_progress = steps_done, progress
        self._features = features
        self._first_feature_seconds = features.seconds_spent if features else 0
        self._start_seconds = clock.seconds()
        self._validation_seconds: float | None = None

    def progress(self, steps_done: int) -> float:
        elapsed, features = self._clock.seconds() - self._start_seconds, self._features
        on_features = features.seconds_spent - self._first_feature_seconds if features else 0
        on_steps, steps = max(elapsed - on_features, 0), max(steps_done - self._first_step, 1)
        validation_seconds = self._validation_seconds
        if validation_seconds is None:  # a guess, until one is timed; the first few steps are slow
            per_batch = on_steps / max(steps, 10) + (features.seconds_per_view if features else 0)
            validation_seconds = self._val_batches * per_batch
        reserve = 1.2 * validation_seconds + elapsed / steps + CLOSING_SECONDS
        left = self._deadline - self._start_seconds - elapsed - reserve
        if left <= 0:
            return 1.0
        if features and on_steps:  # if they cannot all be computed, steps keep their present share
            left = max(left - features.seconds_left, left * on_steps / elapsed)
        return self._first_progress + (1 - self._first_progress) * on_steps / (on_steps + left)

    def seconds_left(self, steps_done: int) -> float:
        return max(self._deadline - self._clock.seconds(), 0)

    def note_validation_time(self, seconds: float) -> None:
        self._validation_seconds = seconds
