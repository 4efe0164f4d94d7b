"""Objects that training would struggle to see under given settings, and what would mend it."""

import math
from collections.abc import Iterator

import numpy as np

from roikit import fitting
from roikit.errors import Problem
from roikit.roidb import RoiDB
from roikit.settings.model import ModelSettings
from roikit.targets.anchors import anchor_shapes

LEAST_PIXELS = 8  # the square root of an object's area, once its image is resized
LEAST_ANCHOR_IOU = 0.3
_NOTABLE_SHARE = 0.01


def advice(db: RoiDB, model: ModelSettings) -> Iterator[Problem]:
    sides = fitting.object_sides(db, model.input.image_size, model.input.max_size)
    counted = ~db.objects.ignored
    sizes = np.sqrt(sides.prod(axis=1))
    small = counted & (sizes < LEAST_PIXELS)
    if small.sum() > _NOTABLE_SHARE * counted.sum():
        growth = LEAST_PIXELS / np.percentile(sizes[small], 10)
        size, longest = (
            _up(own * growth) for own in (model.input.image_size, model.input.max_size)
        )
        message = (
            f"{small.sum()} objects come out smaller than {LEAST_PIXELS} pixels at image size "
            f"{model.input.image_size}; try --image-size {size} --max-size {longest} --crop 320"
        )
        yield _at(db, int(np.argmax(small)), "small-objects", message)

    unmatched = counted & ~small & (_best_anchor_iou(sides, model) < LEAST_ANCHOR_IOU)
    if unmatched.sum() > _NOTABLE_SHARE * counted.sum():
        seen = counted & ~small
        spans = [
            (sizes[seen], max(len(model.rpn.anchor_sizes), 3)),
            (sides[seen, 1] / sides[seen, 0], 5),
        ]
        anchor_sizes, ratios = (_spanning(*span) for span in spans)
        message = (
            f"no anchor fits {unmatched.sum()} objects to an IoU of {LEAST_ANCHOR_IOU}; "
            f"try --anchor-sizes {anchor_sizes} --anchor-ratios {ratios}"
        )
        yield _at(db, int(np.argmax(unmatched)), "no-anchor", message)


def _best_anchor_iou(sides: np.ndarray, model: ModelSettings) -> np.ndarray:
    """(M,) for objects of (M, 2) `sides`, had each an anchor at its very centre."""
    best = np.zeros(len(sides))
    for anchor in 2 * anchor_shapes(model.rpn.anchor_sizes, model.rpn.anchor_ratios)[:, 2:]:
        shared = np.minimum(sides, anchor).prod(axis=1)
        best = np.maximum(best, shared / (sides.prod(axis=1) + anchor.prod() - shared))
    return best


def _spanning(values: np.ndarray, count: int) -> str:
    low, high = np.percentile(values, [0.5, 99.5])
    return " ".join(f"{value:.3g}" for value in np.geomspace(low, high, count))


def _up(size: float) -> int:
    return min(32 * math.ceil(size / 32), 16384)


def _at(db: RoiDB, example: int, kind: str, message: str) -> Problem:
    path = db.paths[db.image_of_each_object()[example]]
    return Problem(kind, path, message, path, db.objects.boxes[example].tolist())
