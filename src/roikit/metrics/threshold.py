"""Choosing a model's score threshold, also from a handful of validation images."""

import numpy as np

from roikit.metrics import voc
from roikit.roidb import RoiDB

DEFAULT_THRESHOLD = 0.5

_PRIOR_IMAGES = 2  # the default weighs as much as this many images
_ENOUGH_IMAGES, _ENOUGH_OBJECTS = 20, 50


def choose(db: RoiDB, matches: voc.MatchedDetections) -> float | None:
    """A threshold for images like these; None if no detection is right.

    F1 is nearly flat around its peak, so that on few images the peak lies almost anywhere. The
    threshold that counts as many objects as there are varies less. Their mean is drawn towards
    the default, by images and not by objects, since those of one image succeed or fail together.
    """
    if (best := voc.best_threshold(db, matches)) is None:
        return None
    is_true, is_false = matches.true_and_false_positives()
    balanced = _keeping(matches.scores[is_true | is_false], int(voc.object_counts(db).sum()))
    measured = (best[0] + balanced) / 2

    images = len(np.unique(db.object_image_rows()[~db.objects.ignored]))
    drawn_in = (images * measured + _PRIOR_IMAGES * DEFAULT_THRESHOLD) / (images + _PRIOR_IMAGES)
    # A briefly trained model scores everything low, and would find nothing near the default.
    found = matches.scores[is_true & (matches.scores >= best[0])]
    return min(drawn_in, max(measured, float(np.median(found))))


def is_rough(images: int, objects: int) -> bool:
    """Whether these are too few to measure a threshold well."""
    return images < _ENOUGH_IMAGES or objects < _ENOUGH_OBJECTS


def _keeping(scores: np.ndarray, count: int) -> float:
    """The middle of the thresholds that keep `count` of the falling `scores`, or else all."""
    last = min(count, len(scores)) - 1
    return float(scores[last] + np.append(scores, 0)[last + 1]) / 2
