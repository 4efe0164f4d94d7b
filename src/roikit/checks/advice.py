"""Warnings about objects that a model could hardly detect, each with settings that would help."""

import math
from collections.abc import Iterator

import numpy as np

from roikit import fitting
from roikit.checks.findings import problem_at_object
from roikit.errors import Problem
from roikit.roidb import RoiDB
from roikit.settings.model import ModelSettings, RpnSettings
from roikit.targets.anchors import anchor_shapes

_MIN_OBJECT_SIZE = 8  # the square root of the area, in pixels of the resized image
_MIN_ANCHOR_IOU = 0.3
_MIN_FRACTION_TO_WARN = 0.01


def settings_warnings(db: RoiDB, model: ModelSettings) -> Iterator[Problem]:
    """Warn if many objects are too small after resizing, or match no anchor."""
    image_size, max_size = model.input.image_size, model.input.max_size
    sides = fitting.object_sides(db, image_size, max_size)
    sizes, valid = np.sqrt(sides.prod(axis=1)), ~db.objects.ignored
    small = valid & (sizes < _MIN_OBJECT_SIZE)
    if small.sum() > _MIN_FRACTION_TO_WARN * valid.sum():
        scale = _MIN_OBJECT_SIZE / np.percentile(sizes[small], 10)
        message = (
            f"{small.sum()} objects come out smaller than {_MIN_OBJECT_SIZE} pixels at image size "
            f"{image_size}; try --image-size {_round_up_size(image_size * scale)} "
            f"--max-size {_round_up_size(max_size * scale)} --crop 320"
        )
        yield problem_at_object(db, small, "small-objects", message)

    large = valid & ~small
    unmatched = large & (_best_anchor_iou(sides, model.rpn) < _MIN_ANCHOR_IOU)
    if unmatched.sum() > _MIN_FRACTION_TO_WARN * valid.sum():
        anchor_sizes = _log_spaced_text(sizes[large], max(len(model.rpn.anchor_sizes), 3))
        anchor_ratios = _log_spaced_text(sides[large, 1] / sides[large, 0], 5)
        message = (
            f"no anchor fits {unmatched.sum()} objects to an IoU of {_MIN_ANCHOR_IOU}; "
            f"try --anchor-sizes {anchor_sizes} --anchor-ratios {anchor_ratios}"
        )
        yield problem_at_object(db, unmatched, "no-anchor", message)


def _best_anchor_iou(sides: np.ndarray, rpn: RpnSettings) -> np.ndarray:
    """(M,) best IoU of objects of (M, 2) width and height with an anchor centred on them."""
    best = np.zeros(len(sides))
    for anchor in 2 * anchor_shapes(rpn.anchor_sizes, rpn.anchor_ratios)[:, 2:]:
        intersection = np.minimum(sides, anchor).prod(axis=1)
        best = np.maximum(best, intersection / (sides.prod(axis=1) + anchor.prod() - intersection))
    return best


def _log_spaced_text(values: np.ndarray, count: int) -> str:
    """`count` log-spaced numbers that span `values`, without outliers, as a flag's arguments."""
    low, high = np.percentile(values, [0.5, 99.5])
    return " ".join(f"{value:.3g}" for value in np.geomspace(low, high, count))


def _round_up_size(size: float) -> int:
    return min(32 * math.ceil(size / 32), 16384)
