"""How many objects a set of proposals covers, by IoU and by object size."""

from collections.abc import Sequence

import numpy as np

from roikit import boxes
from roikit.roidb import RoiDB

THRESHOLDS = np.arange(0.5, 0.95 + 1e-5, 0.05)
# Sides of squares, in pixels. An object's area may equal either end.
SIZES = {"all": (0, 1e5), "small": (0, 32), "medium": (32, 96), "large": (96, 1e5)}


def best_overlaps(objects: np.ndarray, proposals: np.ndarray) -> np.ndarray:
    """(G,) IoUs, falling, when (G, 4) objects and (P, 4) proposals pair off closest first."""
    iou = boxes.iou(objects, proposals)
    overlaps = np.zeros(len(objects))
    for turn in range(min(iou.shape)):
        row, column = np.unravel_index(iou.argmax(), iou.shape)
        overlaps[turn] = iou[row, column]
        iou[row, :] = iou[:, column] = -1
    return overlaps


def recalls(overlaps: np.ndarray, thresholds: Sequence[float] | np.ndarray) -> np.ndarray:
    """(T,) share of (G,) overlaps that reach each threshold; zeros if there are none."""
    return (overlaps[:, None] >= thresholds).sum(axis=0) / max(len(overlaps), 1)


def within(areas: np.ndarray, sides: tuple[float, float]) -> np.ndarray:
    return (areas >= sides[0] ** 2) & (areas <= sides[1] ** 2)


def proposal_recall(db: RoiDB, limit: int | None = None) -> dict[str, dict[float, float]]:
    """The recall of each image's first `limit` stored proposals, as `result[size][iou]`.

    The sizes are "all", "small", "medium" and "large", less those that no object has.
    """
    if db.proposals is None:
        raise ValueError("this dataset has no stored proposals; see RoiDB.with_proposals")
    table = {}
    for name, sides in SIZES.items():
        overlaps = [np.empty(0)]
        for row, proposals in enumerate(db.proposals):
            objects = db.objects_of(row)
            counted = within(objects.areas, sides) & ~objects.ignored
            overlaps.append(best_overlaps(objects.boxes[counted], proposals.boxes[:limit]))
        if len(joined := np.concatenate(overlaps)):
            shares = recalls(joined, THRESHOLDS).tolist()
            table[name] = dict(zip(THRESHOLDS.round(2).tolist(), shares, strict=True))
    return table
