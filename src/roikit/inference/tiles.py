"""Detecting small objects in a large image by overlapping tiles."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torchvision.ops import batched_nms

from roikit import boxes
from roikit.detections import Detections
from roikit.images import Size

OVERLAP = 0.25  # of a tile's side, at least
_EDGE = 0.01  # a box this near to a tile's edge, as a share of its side, may be cut by it
_PART_OF = 0.6  # a cut box with this much of it inside a whole one shows the same object


def windows(size: Size, tile: int) -> np.ndarray:
    """(T, 4) boxes: the whole image, for large objects, and then its tiles if it needs any."""
    if max(size) <= tile:
        return np.array([[0, 0, *size]])
    counts = [math.ceil(max(side - tile, 0) / (tile * (1 - OVERLAP))) + 1 for side in size]
    lefts, tops = (
        np.linspace(0, max(side - tile, 0), count).astype(int)
        for side, count in zip(size, counts, strict=True)
    )
    tiles = [(left, top, left + tile, top + tile) for top in tops for left in lefts]
    return boxes.clip(np.array([(0, 0, *size), *tiles]), *size)


def merge(
    found: Sequence[Detections], regions: np.ndarray, tile: int, nms_iou: float
) -> Detections:
    """One image's detections from those in each of its (T, 4) `windows`."""
    if len(found) == 1:
        return found[0]
    window = np.repeat(np.arange(len(found)), [len(own) for own in found])
    region = regions[window]
    corners = np.concatenate([own.boxes for own in found]) + region[:, [0, 1, 0, 1]]
    scores = np.concatenate([own.scores for own in found])
    labels = np.concatenate([own.labels for own in found])
    every = Detections(corners.astype(np.float32), scores, labels)

    at_seam = (np.abs(corners - region) < _EDGE * tile) & (region != regions[0])
    narrow = np.tile(boxes.sides(corners) < (OVERLAP - 2 * _EDGE) * tile, 2)
    # Whatever is narrower than the overlap lies whole in some tile, which sees it best.
    seen_better = np.where(window == 0, narrow.all(axis=1), (at_seam & narrow).any(axis=1))
    cut = at_seam.any(axis=1)
    whole = every[~cut & ~seen_better]
    inside = boxes.coverage(whole.boxes, every.boxes) > _PART_OF
    inside &= (whole.labels[:, None] == labels) & (whole.scores[:, None] > scores / 2)
    kept = every[~seen_better & ~(cut & inside.any(axis=0))]
    columns = map(torch.from_numpy, (kept.boxes, kept.scores, kept.labels))
    return kept[batched_nms(*columns, nms_iou).numpy()]
