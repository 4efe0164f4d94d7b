"""Non-maximum suppression within groups, such as classes or feature levels."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision import ops

from roikit import overlaps
from roikit.boxes import area, intersection
from roikit.runtime.cuda_graphs import refuse_capture

_MANY_BOXES = 12_000  # in one group, above which comparing all pairs is too slow
_BLOCK = 1024  # boxes that the dense kernel settles together
_SWEEPS = 32  # the longest chain of boxes that suppress each other in turn; real ones reach 16


def batched_nms(boxes: Tensor, scores: Tensor, iou: float, limit: int) -> Tensor:
    """(B, P) indices into each image's G · N boxes, best first, and padded with -1.

    `boxes` is (B, G, N, 4) and `scores` (B, G, N). A box whose score is -inf is left out.
    Off the CPU, P follows from the shapes alone and the host does not wait.
    """
    if torch.compiler.is_exporting():  # one image, and onnxruntime's pooling needs an RoI
        return F.pad(nms(boxes[0], scores[0], -torch.inf, iou, limit), (0, 1), value=-1)[None]
    if boxes.is_cpu or scores.shape[2] > _MANY_BOXES:
        refuse_capture(boxes, f"NMS of over {_MANY_BOXES:,} candidates")
        kept = [nms(*image, -torch.inf, iou, limit) for image in zip(boxes, scores, strict=True)]
        return pad_sequence(kept, batch_first=True, padding_value=-1)
    return dense_nms(boxes, scores, iou, limit)


@torch.library.custom_op("roikit::nms", mutates_args=())
def nms(boxes: Tensor, scores: Tensor, floor: float, iou: float, limit: int) -> Tensor:
    """At most `limit` indices into one image's (G, N, 4) boxes with (G, N) scores, best first.

    Only scores above `floor` take part. As one operator, it is exported as ONNX's own NMS.
    """
    (rows,) = torch.where(scores.flatten() > floor)
    groups = rows // max(scores.shape[1], 1)
    corners, values = boxes.flatten(0, 1)[rows], scores.flatten()[rows]
    if boxes.is_cpu and len(rows) > _MANY_BOXES and groups.bincount().max() > _MANY_BOXES:
        return rows[overlaps.nms(corners.numpy(), values.numpy(), groups.numpy(), iou)[:limit]]
    kept = ops.batched_nms(corners, values, groups, iou).sort().values  # ties go by index
    return rows[kept[values[kept].argsort(descending=True, stable=True)[:limit]]]


@nms.register_fake
def _(boxes: Tensor, scores: Tensor, floor: float, iou: float, limit: int) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def dense_nms(boxes: Tensor, scores: Tensor, iou: float, limit: int) -> Tensor:
    """The result of `batched_nms`, by matrix products over blocks of boxes, best first."""
    ranked_scores, order = scores.sort(dim=2, descending=True, stable=True)
    blocks = boxes.take_along_dim(order[..., None], dim=2).flatten(0, 1).split(_BLOCK, dim=1)
    has_score = (ranked_scores > -torch.inf).flatten(0, 1).split(_BLOCK, dim=1)
    kept: list[Tensor] = []
    for block, entrants in zip(blocks, has_score, strict=True):
        for earlier, is_kept in zip(blocks, kept, strict=False):
            entrants = entrants & ~_suppressed(is_kept, _conflicts(earlier, block, iou))
        # A box stays if no better box that stays conflicts with it. Each sweep settles one link.
        survivors, conflicts = entrants, _conflicts(block, block, iou).triu_(1)
        for _ in range(_SWEEPS):
            survivors = entrants & ~_suppressed(survivors, conflicts)
        kept.append(survivors)

    by_rank = torch.cat(kept, dim=1).view_as(order)
    is_kept = torch.empty_like(by_rank).scatter_(2, order, by_rank)
    best, indices = scores.where(is_kept, -torch.inf).flatten(1).sort(descending=True, stable=True)
    return indices.where(best > -torch.inf, -1)[:, :limit]


def _conflicts(better: Tensor, worse: Tensor, iou: float) -> Tensor:
    """(M, A, B) ones where (M, A, 4) and (M, B, 4) boxes have an IoU above `iou`, else zeros."""
    # IoU > t is the same as intersection > t / (1 + t) · (the sum of the areas).
    share = iou / (1 + iou)
    least = (share * area(better))[..., None] + (share * area(worse))[:, None]
    is_reduced = better.is_cuda and torch.is_autocast_enabled("cuda")  # or each sweep would cast
    dtype = torch.get_autocast_dtype("cuda") if is_reduced else better.dtype
    return (intersection(better, worse) > least).to(dtype)


def _suppressed(is_kept: Tensor, conflicts: Tensor) -> Tensor:
    """(M, B) mask of the boxes that conflict with a kept one, from (M, A, B) and (M, A) masks."""
    return (is_kept[:, None].to(conflicts.dtype) @ conflicts)[:, 0] > 0
