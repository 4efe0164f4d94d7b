"""One image's stored proposals, each matched to the ground truth once."""

from typing import NamedTuple, Self

import numpy as np

from roikit.boxes import iou
from roikit.targets.match import match


class LabelledImage(NamedTuple):
    path: str
    size: tuple[int, int]  # width, height
    gt_boxes: np.ndarray  # (G, 4), without the ignored objects


class StoredProposals(NamedTuple):
    """P proposals, best first. In a RoiDB they are often views of memory-mapped columns."""

    boxes: np.ndarray  # (P, 4) float32
    objects: np.ndarray  # (P,) index of the ground-truth box that each overlaps most
    overlaps: np.ndarray  # (P,) float32 IoU with that box

    @classmethod
    def from_boxes(cls, boxes: np.ndarray, gt_boxes: np.ndarray) -> Self:
        """(P, 4) float32 boxes, made read-only and matched to the (G, 4) ground truth."""
        matches = match(iou(gt_boxes.astype(np.float32), np.asfortranarray(boxes)))
        index_type = np.uint8 if len(gt_boxes) <= 256 else np.int32
        boxes.flags.writeable = False
        return cls(boxes, matches.objects.astype(index_type), matches.overlaps)

    def with_ground_truth(self, gt_boxes: np.ndarray) -> "StoredProposals":
        """The (G, 4) ground-truth boxes, each matched to itself, followed by these proposals."""
        count = len(gt_boxes)
        indices, overlaps = np.arange(count), np.ones(count, np.float32)
        ground_truth = StoredProposals(gt_boxes.astype(np.float32), indices, overlaps)
        return StoredProposals(*map(np.concatenate, zip(ground_truth, self, strict=True)))


def as_boxes(array: object) -> np.ndarray:
    """`array` as (P, 4) finite numbers, or a `ValueError` that says why not."""
    boxes = np.asarray(array)
    if boxes.size == 0:
        return np.empty((0, 4), np.float32)
    if boxes.dtype.kind not in "uif" or boxes.shape[1:] != (4,):
        raise ValueError(f"expected (n, 4) numbers, not {boxes.dtype} of shape {boxes.shape}")
    if not np.isfinite(boxes).all():
        raise ValueError("a coordinate is not a finite number")
    return boxes


def remove_empty_boxes(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A float32 copy of the non-empty (P, 4) boxes, once checked against the image's `size`."""
    x1, y1, x2, y2 = columns = np.array(boxes.T, np.float32, order="C")
    short_sides = np.minimum(x2 - x1, y2 - y1)
    if short_sides.min(initial=0) < 0:
        raise ValueError("a box ends before it starts; they must be x1, y1, x2, y2")
    if ((x1 > size[0]) | (y1 > size[1])).sum() > len(boxes) / 10:
        raise ValueError(f"many boxes lie outside the image, which is {size[0]}x{size[1]}")
    return columns.T if short_sides.all() else columns.T[short_sides > 0]
