"""Overlaps among very many detections, in linear time: only boxes that share a grid cell meet."""

from collections.abc import Iterator

import numpy as np

from roikit import boxes
from roikit.detections import Detections

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]


def overlapping_pairs(detections: Detections, cell: float) -> Iterator[Pairs]:
    """In batches, the rows `first < second` and the shared area of boxes of one class that overlap.

    A pair comes once for each square of side `cell` that both boxes touch.
    """
    rows, cells = _occupied_cells(detections, cell)
    order = np.lexsort((rows, cells))
    rows, cells = rows[order], cells[order]
    # Each entry meets the one `gap` after it, for as long as that is in the same cell.
    entries = np.arange(len(rows))
    for gap in range(1, len(rows)):
        entries = entries[entries + gap < len(rows)]
        entries = entries[cells[entries] == cells[entries + gap]]
        if not len(entries):
            return
        first, second = rows[entries], rows[entries + gap]
        a, b = detections.boxes[first], detections.boxes[second]
        sides = np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])
        meet = (sides > 0).all(axis=1)
        yield first[meet], second[meet], sides[meet].prod(axis=1)


def nms(detections: Detections, iou: float, cell: float) -> np.ndarray:
    """The rows that greedy per-class NMS keeps, best first."""
    order = np.argsort(-detections.scores, kind="stable")
    ranked = detections[order]
    areas, conflicts = boxes.area(ranked.boxes), [np.empty((0, 2), np.int64)]
    for better, worse, shared in overlapping_pairs(ranked, cell):
        is_conflict = shared > iou * (areas[better] + areas[worse] - shared)
        conflicts.append(np.stack([better[is_conflict], worse[is_conflict]], axis=1))
    pairs = np.concatenate(conflicts)
    is_kept = [True] * len(order)
    for better_row, worse_row in zip(*pairs[pairs[:, 0].argsort()].T.tolist(), strict=True):
        if is_kept[better_row]:
            is_kept[worse_row] = False
    return order[np.array(is_kept, bool)]


def _occupied_cells(detections: Detections, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """(M,) rows and (M,) cell numbers, for each cell that a box touches. Classes share no cell."""
    left, top, right, bottom = (detections.boxes // cell).astype(np.int64).T
    widths, counts = right - left + 1, (right - left + 1) * (bottom - top + 1)
    rows = np.repeat(np.arange(len(counts)), counts)
    down, across = np.divmod(np.arange(len(rows)) - (counts.cumsum() - counts)[rows], widths[rows])
    grid_width, grid_height = right.max(initial=0) + 1, bottom.max(initial=0) + 1
    grid_row = detections.labels[rows] * grid_height + top[rows] + down
    return rows, grid_row * grid_width + left[rows] + across
