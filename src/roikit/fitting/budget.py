"""Converting a run's budget into work on its device, and planning its validations."""

import math
from typing import Any, NamedTuple

from roikit.roidb import RoiDB
from roikit.settings.training import Budget, Settings

_DEFAULT_EPOCHS, _MIN_DEFAULT_STEPS = 12, 1000
_STEPS_PER_MINUTE = 60  # what a budget in steps counts as; it need not pay for cached features
_HURRIED_MINUTES = 20
_STARTUP_MINUTES = 0.2  # to import torch, check the images and save the model
_VAL_IMAGES_PER_MINUTE = 48  # which takes a CPU about a tenth of it
_SAMPLE_SHARE, _MIN_SAMPLE = 1 / 6, 12  # of those, where a sample must do
_TRANSFORMER_COST = 3  # of detection, as a multiple of a ResNet's


class Device(NamedTuple):
    """The kind of device. Nothing is timed, so the same machine always gets the same recipe."""

    is_gpu: bool = False
    speed: float = 1.0  # of a CPU, as a multiple of two cores in float32
    processes: int = 1


def standard_minutes(db: RoiDB, settings: Settings, device: Device) -> float:
    """The budget as minutes of two cores in float32. One in steps ignores the machine."""
    budget = settings.budget
    if budget.minutes:
        return max(budget.minutes - _STARTUP_MINUTES, 0) * device.speed
    steps = budget.steps or default_length(db, settings).get("steps")
    steps = steps or (budget.epochs or 0) * len(db) / settings.batches.batch_size
    return steps / _STEPS_PER_MINUTE


def is_short_budget(settings: Settings, device: Device) -> bool:
    """Whether the CPU budget is so short that smaller images, and so more steps, learn more."""
    minutes = settings.budget.minutes
    return minutes is not None and not device.is_gpu and minutes * device.speed < _HURRIED_MINUTES


def default_length(db: RoiDB, settings: Settings) -> dict[str, Any]:
    """If there is no budget: 12 epochs, but at least 1,000 steps."""
    if settings.budget != Budget():
        return {}
    steps = _DEFAULT_EPOCHS * len(db) // settings.batches.batch_size
    return {"steps": max(steps, _MIN_DEFAULT_STEPS)}


def validation(settings: Settings, device: Device, num_images: int) -> dict[str, Any]:
    """Under a budget in minutes, fewer validations; and if even one is too slow, a small sample."""
    minutes, run = settings.budget.minutes, settings.run
    if not minutes:
        return {}
    images, count = min(num_images, run.val_images), max(round(minutes), 2)
    affordable = math.inf if device.is_gpu else _VAL_IMAGES_PER_MINUTE * minutes
    sample = _SAMPLE_SHARE * affordable
    is_costly = settings.model.backbone.transformer and not device.is_gpu
    if is_costly:  # the time would come out of the cached steps, in which most is learnt
        affordable *= min(device.speed / _TRANSFORMER_COST, 1)
    if run.patience:
        count = run.validations
    elif is_costly:
        count = 1  # detection is costly, and under a cosine the last weights are mostly the best
    count = min(count, run.validations)
    while count > 1 and count * images > affordable and not run.patience:
        count -= 1
    if count * images <= affordable:
        return {"validations": count}
    return {"validations": count, "val_images": max(round(sample), _MIN_SAMPLE)}
