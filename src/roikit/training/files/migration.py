"""Migrating an earlier release's checkpoint."""

import numpy as np

from roikit.checks import duplicates
from roikit.checks.scan import scan
from roikit.datasets.selection import TrainingImages
from roikit.settings.training import Settings
from roikit.training.data.held_out import MAX_HELD_OUT, HoldOut, keeping_classes
from roikit.training.files.checkpoint import Checkpoint
from roikit.utils.rng import Purpose, seeded_rng


def unlabelled_rule(checkpoint: Checkpoint) -> str:
    """The `unlabelled` setting that reads the data as the checkpoint's run did."""
    rule: str = checkpoint.settings.get("unlabelled", "auto")
    # Before version 3, the default took a YOLO image with no label file for a background.
    return "background" if checkpoint.version < 3 and rule == "auto" else rule


def hold_out_of_version_1(images: TrainingImages, settings: Settings) -> HoldOut:
    """The held-out images, which version 1 drew from the seed and did not list."""
    if images.val is not None or not settings.run.validations:
        return HoldOut.none()
    scanned = scan(images.db, settings.source.skip_bad)
    pictures = scanned.digests[duplicates.first_copies(scanned)]
    shuffled = seeded_rng(settings.run.seed, Purpose.HOLD_OUT).permutation(np.unique(pictures))
    chosen = shuffled[: min(int(settings.run.val_fraction * len(shuffled)), MAX_HELD_OUT)]
    is_val = keeping_classes(scanned.db, pictures, np.isin(pictures, chosen))
    return HoldOut(scanned.digests[is_val], chosen[:0])
