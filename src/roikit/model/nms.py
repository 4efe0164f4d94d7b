"""Non-maximum suppression within groups, such as classes or feature levels."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from roikit import overlaps

_MANY_BOXES = 12_000  # in one group, from which a grid beats comparing all pairs on a CPU


def grouped_nms(boxes: Tensor, scores: Tensor, groups: Tensor, iou: float) -> Tensor:
    """The indices that are kept of (N, 4) boxes with (N,) scores and groups, best first."""
    if boxes.is_cpu and len(boxes) >= _MANY_BOXES and groups.bincount().max() >= _MANY_BOXES:
        return torch.from_numpy(overlaps.nms(boxes.numpy(), scores.numpy(), groups.numpy(), iou))
    return batched_nms(boxes, scores, groups, iou)
