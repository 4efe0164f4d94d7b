"""Proposal recall, by IoU threshold and by object size."""

from collections.abc import Sequence

import numpy as np

from roikit import boxes
from roikit.roidb import RoiDB

THRESHOLDS = np.arange(0.5, 0.95 + 1e-5, 0.05)
# Sides of squares, in pixels. An object's area may equal either end.
SIZES = {"all": (0, 1e5), "small": (0, 32), "medium": (32, 96), "large": (96, 1e5)}


def best_overlaps(objects: np.ndarray, proposals: np.ndarray) -> np.ndarray:
    """(G,) IoUs, best first, from greedily matching (G, 4) objects to (P, 4) proposals."""
    iou = boxes.iou(objects, proposals)
    overlaps = np.zeros(len(objects))
    for index in range(min(iou.shape)):
        row, column = np.unravel_index(iou.argmax(), iou.shape)
        overlaps[index] = iou[row, column]
        iou[row, :] = iou[:, column] = -1
    return overlaps


def recalls(overlaps: np.ndarray, thresholds: Sequence[float] | np.ndarray) -> np.ndarray:
    """(T,) fraction of (G,) IoUs that reach each threshold; zeros if there are none."""
    return (overlaps[:, None] >= thresholds).sum(axis=0) / max(len(overlaps), 1)


def in_size_range(areas: np.ndarray, sides: tuple[float, float]) -> np.ndarray:
    """(G,) whether each area lies between those of squares of the two `sides`."""
    return (areas >= sides[0] ** 2) & (areas <= sides[1] ** 2)


def proposal_recall(db: RoiDB, limit: int | None = None) -> dict[str, dict[float, float]]:
    """The recall of each image's first `limit` stored proposals, as `result[size][iou]`.

    The sizes are "all", "small", "medium" and "large", without those that no object has.
    """
    if db.proposals is None:
        raise ValueError("this dataset has no stored proposals; see RoiDB.with_proposals")
    recall = {}
    for size, sides in SIZES.items():
        overlaps = [np.empty(0)]
        for row, proposals in enumerate(db.proposals):
            objects = db.objects_of(row)
            selected = in_size_range(objects.areas, sides) & ~objects.ignored
            overlaps.append(best_overlaps(objects.boxes[selected], proposals.boxes[:limit]))
        if len(all_overlaps := np.concatenate(overlaps)):
            values = recalls(all_overlaps, THRESHOLDS).tolist()
            recall[size] = dict(zip(THRESHOLDS.round(2).tolist(), values, strict=True))
    return recall
