"""Turning a step's plan into arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roikit.batches.image_cache import Pixels
from roikit.batches.transform import View
from roikit.images import Size
from roikit.roidb import RoiDB

LEAST_VISIBLE = 0.7  # an object with less than this share inside a crop is ignored


class Slot(NamedTuple):
    """One image of a step."""

    position: int  # in the stream; it keys every random draw for this image
    row: int
    view: View


@dataclass(frozen=True, eq=False)
class Batch:
    """B images. Lists have one entry for each, and boxes are in the resized image's pixels."""

    images: np.ndarray  # (B, H, W, 3) uint8 RGB, padded with zeros at the right and bottom
    indices: np.ndarray  # (B,) rows of the RoiDB
    sizes: np.ndarray  # (B, 2) height and width before padding
    scales: np.ndarray  # (B, 2) resize factors of the height and the width
    flipped: np.ndarray  # (B,) bool: mirrored left to right
    boxes: list[np.ndarray]  # (G, 4) float32
    labels: list[np.ndarray]  # (G,) int64 indices into the RoiDB's classes
    ignored: list[np.ndarray]  # (G,) bool: neither object nor background
    # With stored proposals only:
    rois: list[np.ndarray] | None = None  # (S, 4) float32, foreground first
    roi_labels: list[np.ndarray] | None = None  # (S,) as `labels`, and -1 for background
    roi_targets: list[np.ndarray] | None = None  # (S, 4) normalised deltas; zeros for background


def padded_size(slots: Sequence[Slot]) -> Size:
    widths, heights = zip(*(slot.view.size for slot in slots), strict=True)
    return max(widths), max(heights)


def build(db: RoiDB, pixels: Pixels, slots: Sequence[Slot], padded: Size) -> Batch:
    canvas = np.empty((len(slots), padded[1], padded[0], 3), np.uint8)
    boxes, labels, ignored = [], [], []
    for (_, row, view), page in zip(slots, canvas, strict=True):
        view.paint(pixels[row], page)
        objects = db.objects_of(row)
        inside, visible = view.cut(view.move(objects.boxes))
        boxes.append(inside[visible > 0])
        labels.append(objects.labels[visible > 0])
        ignored.append((objects.ignored | (visible < LEAST_VISIBLE))[visible > 0])
    return Batch(
        images=canvas,
        indices=np.array([slot.row for slot in slots]),
        sizes=np.array([slot.view.size[::-1] for slot in slots]),
        scales=np.array([slot.view.scale[::-1] for slot in slots]),
        flipped=np.array([slot.view.turn.mirror for slot in slots]),
        boxes=boxes,
        labels=labels,
        ignored=ignored,
    )
