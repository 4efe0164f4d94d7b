"""How long a run is, and how much of it goes on validation."""

from typing import Any

from roikit.fitting import costs
from roikit.roidb import RoiDB
from roikit.settings.training import Budget, Settings

_DEFAULT_EPOCHS, _MIN_DEFAULT_STEPS = 12, 1000
_VALIDATION_SHARE = 0.04  # of the minutes, where a transformer makes detection costly
_MIN_VAL_IMAGES = 8


def default_length(db: RoiDB, settings: Settings) -> dict[str, Any]:
    """If there is no budget: 12 epochs, but at least 1,000 steps."""
    if settings.budget != Budget():
        return {}
    steps = _DEFAULT_EPOCHS * len(db) // settings.batches.batch_size
    return {"steps": max(steps, _MIN_DEFAULT_STEPS)}


def validation(db: RoiDB, settings: Settings, device: costs.Device) -> dict[str, Any]:
    """Fewer, smaller validations under a budget in minutes. Early stopping keeps their number."""
    minutes, run = settings.budget.minutes, settings.run
    if not minutes:
        return {}
    count, images = max(round(minutes), 2), max(round(16 * minutes), 24)
    if settings.model.backbone.transformer:
        # Under a cosine the last weights are nearly always the best, so one good look is enough.
        count = run.validations if run.patience else 1
        available = _VALIDATION_SHARE * costs.budget_gflop(db, settings, device) / max(count, 1)
        images = max(round(available / costs.detection_gflop(db, settings.model)), _MIN_VAL_IMAGES)
    count = run.validations if run.patience else min(count, run.validations)
    return {"validations": count, "val_images": min(images, run.val_images)}
