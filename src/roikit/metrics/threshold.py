"""Choosing a model's score threshold, also from a handful of validation images."""

import math

import numpy as np

from roikit.metrics import voc
from roikit.roidb import RoiDB

DEFAULT_THRESHOLD = 0.5  # with nothing to go by
TYPICAL_THRESHOLD = 0.6  # what suits a trained model is mostly from 0.4 to 0.8

_TYPICAL_WEIGHT = 3  # in independent objects
_ENOUGH_IMAGES, _ENOUGH_OBJECTS = 20, 50


def choose(db: RoiDB, matches: voc.MatchedDetections) -> float | None:
    """A threshold for images like these; None if no detection is right.

    F1 is nearly flat around its peak, so that on few images the peak lies almost anywhere. The
    threshold that counts as many objects as there are varies less. Their mean is shrunk towards a
    typical threshold, the more so the less evidence there is.
    """
    if (best := voc.best_threshold(db, matches)) is None:
        return None
    is_true, is_false = matches.true_and_false_positives()
    objects = int(voc.object_counts(db).sum())
    balanced = _threshold_keeping(matches.scores[is_true | is_false], objects)
    measured = (best[0] + balanced) / 2

    images = len(np.unique(db.object_image_rows()[~db.objects.ignored]))
    evidence = math.sqrt(images * objects)  # the objects of one image are far from independent
    shrunk = np.average([measured, TYPICAL_THRESHOLD], weights=[evidence, _TYPICAL_WEIGHT])
    # A briefly trained model scores everything low, and would find nothing near that one.
    found = matches.scores[is_true & (matches.scores >= best[0])]
    return float(min(shrunk, max(measured, np.median(found))))


def is_rough(images: int, objects: int) -> bool:
    """Whether there are too few images or objects to measure a threshold well."""
    return images < _ENOUGH_IMAGES or objects < _ENOUGH_OBJECTS


def _threshold_keeping(scores: np.ndarray, count: int) -> float:
    """The middle of the thresholds that keep `count` of the falling `scores`, or else all."""
    last = min(count, len(scores)) - 1
    return float(scores[last] + np.append(scores, 0)[last + 1]) / 2
