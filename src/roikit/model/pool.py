"""RoIAlign. Each bin is a fixed-length weighted sum of feature rows, so `embedding_bag` does it."""

from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from roikit import boxes
from roikit.model.features import Features
from roikit.settings.model import HeadSettings

# The FPN paper's rule: a 224-pixel RoI is pooled at stride 16, and never beyond stride 32.
_CANONICAL_SIZE, _CANONICAL_LOG_STRIDE, _COARSEST_STRIDE = 224, 4, 32


def pool(features: Features, rois: Tensor, image: Tensor, settings: HeadSettings) -> Tensor:
    """(R, P, P, C) features of the (R, 4) `rois`; `image` (R,) is their place in the batch."""
    level = _levels(rois, features.strides)
    if rois.device.type == "cpu":
        return align_by_row_sums(features, rois, image, level, settings)
    return align_by_kernel(features, rois, image, level, settings)


def _levels(rois: Tensor, strides: list[int]) -> Tensor:
    octaves = torch.log2(boxes.area(rois).sqrt() / _CANONICAL_SIZE)
    log_stride = torch.floor(_CANONICAL_LOG_STRIDE + octaves + 1e-6)
    last = max(sum(stride <= _COARSEST_STRIDE for stride in strides) - 1, 0)
    return (log_stride - (strides[0].bit_length() - 1)).clamp(0, last).long()


def align_by_kernel(
    features: Features, rois: Tensor, image: Tensor, level: Tensor, settings: HeadSettings
) -> Tensor:
    """torchvision's operator, level by level: the fast way on a GPU."""
    size, channels = settings.pool_size, features.maps[0].shape[1]
    indexed = torch.cat([image[:, None].to(rois.dtype), rois], dim=1)
    pooled = rois.new_zeros(rois.shape[0], channels, size, size)
    for number, (level_map, stride) in enumerate(zip(features.maps, features.strides, strict=True)):
        here = torch.where(level == number)[0]
        pooled[here] = torchvision.ops.roi_align(
            level_map.float(),
            indexed[here],
            output_size=size,
            spatial_scale=1 / stride,
            sampling_ratio=settings.pool_samples,
            aligned=settings.pool_aligned,
        )
    return pooled.permute(0, 2, 3, 1)


def align_by_row_sums(
    features: Features, rois: Tensor, image: Tensor, level: Tensor, settings: HeadSettings
) -> Tensor:
    """The same values and gradients, dozens of times faster than that operator on a CPU."""
    first_row, height, width, stride = features.layout[level].unbind(dim=1)
    on_map = rois / stride[:, None] - (0.5 if settings.pool_aligned else 0.0)
    extent = boxes.sides(on_map) if settings.pool_aligned else boxes.sides(on_map).clamp(min=1)

    size, samples = settings.pool_size, settings.pool_samples
    fractions = ((torch.arange(size * samples) + 0.5) / (size * samples)).view(size, samples)
    points = on_map[:, :2, None, None] + extent[:, :, None, None] * fractions
    x, x_weights = _taps(points[:, 0], width)
    y, y_weights = _taps(points[:, 1], height)

    row_starts = (first_row + image * height * width)[:, None, None] + y * width[:, None, None]
    rows = row_starts.int()[:, :, None, :, None] + x.int()[:, None, :, None, :]
    weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
    taps = (2 * samples) ** 2
    pooled: Tensor = _RowSum.apply(features.rows, rows.view(-1, taps), weights.view(-1, taps))
    return pooled.view(len(rois), size, size, features.rows.shape[1])


def _taps(points: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    """Linear interpolation along one axis of maps whose (R,) lengths are given.

    For (R, P, S) points, the (R, P, 2S) cells and weights that give each bin's mean.
    """
    last = (length - 1)[:, None, None]
    share = ((points >= -1) & (points <= last + 1)) / points.shape[2]
    points = torch.minimum(points.clamp(min=0), last)
    before = points.long()
    beyond = points - before
    cells = torch.cat([before, torch.minimum(before + 1, last)], dim=2)
    return cells, torch.cat([(1 - beyond) * share, beyond * share], dim=2)


class _RowSum(torch.autograd.Function):
    """`out[i] = Σ_k weights[i, k] · table[rows[i, k]]`, whose gradient is the transposed sum."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weights)
        ctx.table_length = len(table)
        return F.embedding_bag(rows, table.detach(), per_sample_weights=weights, mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        rows, weights = ctx.saved_tensors
        by_row, order = rows.flatten().sort(stable=True)
        starts = torch.searchsorted(by_row, torch.arange(ctx.table_length, dtype=rows.dtype))
        bins = order // rows.shape[1]
        sums = F.embedding_bag(
            bins,
            gradient.contiguous(),
            starts,
            per_sample_weights=weights.flatten()[order],
            mode="sum",
        )
        return sums, None, None
