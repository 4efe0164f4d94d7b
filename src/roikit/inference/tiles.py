"""Detecting small objects in a large image by overlapping tiles."""

import math
from collections.abc import Sequence

import numpy as np

from roikit import boxes, overlaps
from roikit.detections import Detections
from roikit.images import Size

_MIN_OVERLAP = 0.25  # of a tile's side
_EDGE_MARGIN = 0.01  # of a tile's side; a box this near to an edge may be truncated by it
_FRAGMENT_COVERAGE = 0.6  # a truncated box with this much inside a whole one is the same object


def windows(size: Size, tile: int) -> np.ndarray:
    """(T, 4) boxes: the whole image, for large objects, and then its tiles if it needs any."""
    if max(size) <= tile:
        return np.array([[0, 0, *size]])
    stride, slack = tile * (1 - _MIN_OVERLAP), [max(side - tile, 0) for side in size]
    lefts, tops = (np.linspace(0, end, math.ceil(end / stride) + 1).astype(int) for end in slack)
    tiles = [(left, top, left + tile, top + tile) for top in tops for left in lefts]
    return boxes.clip(np.array([(0, 0, *size), *tiles]), *size)


def merge(
    results: Sequence[Detections], window_boxes: np.ndarray, tile: int, nms_iou: float
) -> Detections:
    """One image's detections, from those in each of the (T, 4) boxes that `windows` gave."""
    if len(results) == 1:
        return results[0]
    window_index = np.repeat(np.arange(len(results)), [len(result) for result in results])
    window = window_boxes[window_index]
    corners = np.concatenate([result.boxes for result in results]) + window[:, [0, 1, 0, 1]]
    scores = np.concatenate([result.scores for result in results])
    labels = np.concatenate([result.labels for result in results])
    detections = Detections(corners.astype(np.float32), scores, labels)

    at_seam = (np.abs(corners - window) < _EDGE_MARGIN * tile) & (window != window_boxes[0])
    narrow = np.tile(boxes.sides(corners) < (_MIN_OVERLAP - 2 * _EDGE_MARGIN) * tile, 2)
    # Whatever is narrower than the overlap lies whole in some tile, which sees it best.
    redundant = np.where(window_index == 0, narrow.all(axis=1), (at_seam & narrow).any(axis=1))
    detections, truncated = detections[~redundant], at_seam.any(axis=1)[~redundant]
    kept = detections[~_is_fragment(detections, truncated)]
    return kept[overlaps.nms(kept.boxes, kept.scores, kept.labels, nms_iou)]


def _is_fragment(detections: Detections, truncated: np.ndarray) -> np.ndarray:
    """(N,) whether each is a truncated piece of an object that another shows whole."""
    is_fragment = np.zeros(len(detections), bool)
    areas, scores = boxes.area(detections.boxes), detections.scores
    for first, second, shared in overlaps.overlapping_pairs(detections.boxes, detections.labels):
        for whole, piece in ((first, second), (second, first)):
            is_inside = shared > _FRAGMENT_COVERAGE * areas[piece]
            is_credible = ~truncated[whole] & (scores[whole] > scores[piece] / 2)
            is_fragment[piece[truncated[piece] & is_inside & is_credible]] = True
    return is_fragment
