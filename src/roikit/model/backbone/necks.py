"""Necks turn a trunk's stages, finest first, into the feature levels that the detector reads."""

import math
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Along one axis: which of a kernel's 3 taps see a doubled pixel, for each of the 4 outputs near it.
_DOUBLED_TAPS = ((0, 0, 1), (0, 1, 1), (1, 1, 0), (1, 0, 0))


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
        self.channels = channels
        self.laterals = nn.ModuleList(nn.Conv2d(width, channels, 1) for width in widths)
        self.outputs = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in widths)

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        skipped = int(_folding_pays(stages, self.channels))
        merged = _top_down(self.laterals[skipped:], stages[skipped:])
        levels = [conv(level) for conv, level in zip(self.outputs[skipped:], merged, strict=True)]
        if skipped:
            levels.insert(0, _folded(self.laterals[0], self.outputs[0], stages[0], merged[0]))
        return [*levels, F.max_pool2d(levels[-1], kernel_size=1, stride=2)]


def _top_down(laterals: Iterable[nn.Module], stages: list[Tensor]) -> list[Tensor]:
    """Each stage, projected, plus all the coarser ones."""
    levels = [lateral(stage) for lateral, stage in zip(laterals, stages, strict=True)]
    for finer in reversed(range(len(levels) - 1)):
        coarser = F.interpolate(levels[finer + 1], size=levels[finer].shape[2:], mode="nearest")
        levels[finer] = levels[finer] + coarser
    return levels


def _folding_pays(stages: list[Tensor], channels: int) -> bool:
    if torch.compiler.is_exporting() or len(stages) < 2:
        return False
    _, width, rows, columns = stages[0].shape
    return width <= channels / 4 and (rows / 2, columns / 2) == stages[1].shape[2:]


def _folded(lateral: Any, output: Any, stage: Tensor, coarser: Tensor) -> Tensor:
    """`output(lateral(stage) + upsampled(coarser))`, without ever making that wide, large sum.

    All of it is linear. So the 3×3 kernel can take in the 1×1 and read the narrow stage itself; and
    over doubled pixels it is a 4×4 kernel of stride 2, with 4 taps for each output in place of 9.
    """
    with torch.autocast(stage.device.type, enabled=False):
        direct = torch.einsum("omyx,mi->oiyx", output.weight, lateral.weight.flatten(1))
        taps = output.weight.new_tensor(_DOUBLED_TAPS)
        by_tap = output.weight.permute(1, 2, 3, 0).flatten(1, 2)
        doubling = (torch.kron(taps, taps) @ by_tap).unflatten(1, (4, 4)).permute(0, 3, 1, 2)
    shifted = coarser + lateral.bias[:, None, None].to(coarser.dtype)
    from_above = F.conv_transpose2d(shifted, doubling, stride=2, padding=1)
    return F.conv2d(stage, direct, output.bias, padding=1).add_(from_above)


def _normed_conv(width: int, channels: int, kernel: int) -> nn.Sequential:
    conv = nn.Conv2d(width, channels, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.GroupNorm(math.gcd(channels, 8), channels))
