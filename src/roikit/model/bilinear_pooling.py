"""Bilinear pooling. A bin is a fixed-length weighted sum of feature rows: an `embedding_bag`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from roikit import boxes
from roikit.model.features import Features
from roikit.settings.model import HeadSettings

Taps = tuple[Tensor, Tensor]
"""Along one axis, the (R, P, T) cells that each bin reads, and their weights."""


def align(
    features: Features, rois: Tensor, image: Tensor, level: Tensor, settings: HeadSettings
) -> Tensor:
    """RoIAlign's values and gradients, dozens of times faster than torchvision's on a CPU."""
    _, height, width, stride = features.layout[level].unbind(dim=1)
    on_map = rois / stride[:, None] - (0.5 if settings.pool_aligned else 0.0)
    extent = boxes.sides(on_map) if settings.pool_aligned else boxes.sides(on_map).clamp(min=1)

    size, samples = settings.pool_size, settings.pool_samples
    fractions = ((torch.arange(size * samples) + 0.5) / (size * samples)).view(size, samples)
    points = on_map[:, :2, None, None] + extent[:, :, None, None] * fractions
    x, y = _taps(points[:, 0], width, margin=1), _taps(points[:, 1], height, margin=1)
    return _sum(features, image, level, x, y)


def crop(
    features: Features, rois: Tensor, image: Tensor, level: Tensor, settings: HeadSettings
) -> Tensor:
    """Samples on an even grid from an RoI's first pixel to its last, and each bin's largest."""
    _, height, width, stride = features.layout[level].unbind(dim=1)
    on_map = boxes.extend(rois, -1) / stride[:, None]
    size, samples = settings.pool_size, settings.pool_samples
    fractions = torch.linspace(0, 1, size * samples, device=rois.device)[:, None]
    points = on_map[:, :2, None, None] + boxes.sides(on_map)[:, :, None, None] * fractions
    x, y = _taps(points[:, 0], width, margin=0), _taps(points[:, 1], height, margin=0)
    sampled = _sum(features, image, level, x, y)
    return sampled.reshape(-1, size, samples, size, samples, sampled.shape[3]).amax(dim=(2, 4))


def _taps(points: Tensor, length: Tensor, margin: int) -> Taps:
    """Linear interpolation at (R, P, S) points, averaged over S, on maps of (R,) lengths.

    A point more than `margin` off the map reads zero.
    """
    last = (length - 1)[:, None, None].float()
    share = ((points >= -margin) & (points <= last + margin)).float() / points.shape[2]
    points = torch.minimum(points.clamp(min=0), last)
    before = points.floor()
    beyond = points - before
    cells = torch.cat([before, torch.minimum(before + 1, last)], dim=2)
    return cells.long(), torch.cat([(1 - beyond) * share, beyond * share], dim=2)


def _sum(features: Features, image: Tensor, level: Tensor, x: Taps, y: Taps) -> Tensor:
    """(R, P, P, C)."""
    first_row, height, width, _ = features.layout[level].unbind(dim=1)
    row_starts = (first_row + image * height * width)[:, None, None] + y[0] * width[:, None, None]
    rows = row_starts.int()[:, :, None, :, None] + x[0].int()[:, None, :, None, :]
    weights = y[1][:, :, None, :, None] * x[1][:, None, :, None, :]
    weights = weights.to(features.rows.dtype)
    _, size, taps = x[0].shape
    pooled = _RowSum.apply(features.rows, rows.view(-1, taps**2), weights.view(-1, taps**2))
    return pooled.view(-1, size, size, features.rows.shape[1])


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
        every_row = torch.arange(ctx.table_length + 1, dtype=rows.dtype, device=rows.device)
        starts = torch.searchsorted(by_row, every_row)
        bins = order // rows.shape[1]
        sums = F.embedding_bag(
            bins,
            gradient.contiguous(),
            starts,
            per_sample_weights=weights.flatten()[order],
            mode="sum",
            include_last_offset=True,
        )
        return sums, None, None
