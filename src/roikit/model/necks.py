"""Necks turn a trunk's stages, finest first, into the feature levels that the detector reads."""

import math

import torch.nn.functional as F
from torch import Tensor, nn


class Merge(nn.Module):
    """All stages summed into one map at the finest stride."""

    def __init__(self, widths: list[int], channels: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(_normed_conv(width, channels, 1) for width in widths)
        self.output = _normed_conv(channels, channels, 3)

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        merged = _top_down(self.laterals, stages)[0]
        return [F.relu(self.output(merged))]


class Pyramid(nn.Module):
    """A feature pyramid (Lin et al., 2017), with one subsampled level on top."""

    def __init__(self, widths: list[int], channels: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(width, channels, 1) for width in widths)
        self.outputs = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in widths)

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        merged = _top_down(self.laterals, stages)
        levels = [output(level) for output, level in zip(self.outputs, merged, strict=True)]
        return [*levels, F.max_pool2d(levels[-1], kernel_size=1, stride=2)]


def _top_down(laterals: nn.ModuleList, stages: list[Tensor]) -> list[Tensor]:
    """Each stage, projected, plus all the coarser ones."""
    levels = [lateral(stage) for lateral, stage in zip(laterals, stages, strict=True)]
    for finer in reversed(range(len(levels) - 1)):
        coarser = F.interpolate(levels[finer + 1], size=levels[finer].shape[2:], mode="nearest")
        levels[finer] = levels[finer] + coarser
    return levels


def _normed_conv(width: int, channels: int, kernel: int) -> nn.Sequential:
    conv = nn.Conv2d(width, channels, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.GroupNorm(math.gcd(channels, 8), channels))
