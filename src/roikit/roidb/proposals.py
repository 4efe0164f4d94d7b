"""One image's stored proposals, each matched to an object once and for all."""

from typing import NamedTuple

import numpy as np

from roikit import boxes
from roikit.targets.match import match


class StoredProposals(NamedTuple):
    """P boxes, best first. In a table they are views of flat, often memory-mapped, columns."""

    boxes: np.ndarray  # (P, 4) float32
    objects: np.ndarray  # (P,) the closest of the image's objects that are not ignored
    overlaps: np.ndarray  # (P,) float32 IoU with it

    @classmethod
    def matched(cls, corners: np.ndarray, objects: np.ndarray) -> "StoredProposals":
        """From (P, 4) float32 `corners` and the (G, 4) objects that are not ignored."""
        closest = match(boxes.iou(objects.astype(np.float32), np.asfortranarray(corners)))
        index_type = np.uint8 if len(objects) <= 256 else np.int32
        corners.flags.writeable = False
        return cls(corners, closest.objects.astype(index_type), closest.overlaps)

    def after(self, objects: np.ndarray) -> "StoredProposals":
        """The (G, 4) objects, which are RoIs too, followed by these proposals."""
        count = len(objects)
        own = (objects.astype(np.float32), np.arange(count), np.ones(count, np.float32))
        return StoredProposals(*map(np.concatenate, zip(StoredProposals(*own), self, strict=True)))


def checked_boxes(array: object) -> np.ndarray:
    """`array` as (P, 4) numbers. The `ValueError` says why it is no list of boxes."""
    corners = np.asarray(array)
    if corners.size == 0:
        return np.empty((0, 4), np.float32)
    if corners.dtype.kind not in "uif" or corners.shape[1:] != (4,):
        raise ValueError(f"expected (n, 4) numbers, not {corners.dtype} of shape {corners.shape}")
    if not np.isfinite(corners).all():
        raise ValueError("a coordinate is not a finite number")
    return corners


def with_area(corners: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A float32 copy of (P, 4) `corners`, less the empty ones, for an image of `size`."""
    x1, y1, x2, y2 = columns = np.array(corners.T, np.float32, order="C")
    thinnest = np.minimum(x2 - x1, y2 - y1)
    if thinnest.min(initial=0) < 0:
        raise ValueError("a box ends before it starts; they must be x1, y1, x2, y2")
    if ((x1 > size[0]) | (y1 > size[1])).sum() > len(corners) / 10:
        raise ValueError(f"many boxes lie outside the image, which is {size[0]}x{size[1]}")
    return columns.T if thinnest.all() else columns.T[thinnest > 0]
