"""Anchor boxes: their shapes, and their grid over a feature map."""

from collections.abc import Sequence

import numpy as np

from roikit.errors import SettingsError
from roikit.settings.model import RpnSettings
from roikit.utils.arrays import Array, namespace


def anchor_shapes(sizes: Sequence[float], ratios: Sequence[float]) -> np.ndarray:
    """(A, 4) boxes of area size² centred on the origin, ordered by ratio (height / width)."""
    sqrt_ratios = np.sqrt(np.array(ratios))[:, None]
    widths = (np.array(sizes) / sqrt_ratios).ravel()
    heights = (np.array(sizes) * sqrt_ratios).ravel()
    return np.stack([-widths, -heights, widths, heights], axis=1) / 2


def rounded_anchors(stride: int, ratios: Sequence[float], scales: Sequence[float]) -> np.ndarray:
    """(A, 4) anchors of the first cell as the paper's code makes them: rounded, then scaled."""
    widths = np.round(np.sqrt(stride**2 / np.array(ratios, np.float64)))
    unscaled = np.stack([widths, np.round(widths * ratios)], axis=1)
    half_sides = (unscaled[:, None] * np.array(scales)[:, None]).reshape(-1, 2) / 2
    return np.concatenate([-half_sides, half_sides], axis=1) + stride / 2


def level_anchors(settings: RpnSettings, strides: Sequence[int]) -> list[np.ndarray]:
    """For each level, the (A, 4) float32 anchors of its first cell."""
    if settings.base_anchors:
        return [np.array(level, np.float32) for level in settings.base_anchors]
    if len(settings.anchor_sizes) % len(strides):
        raise SettingsError(
            f"{len(settings.anchor_sizes)} anchor_sizes cannot be shared equally "
            f"among this network's {len(strides)} feature levels"
        )
    sizes_per_level = np.sort(settings.anchor_sizes).reshape(len(strides), -1)
    levels = []
    for sizes, stride in zip(sizes_per_level, strides, strict=True):
        if settings.round_anchors:
            levels.append(rounded_anchors(stride, settings.anchor_ratios, sizes / stride))
        else:
            levels.append(anchor_shapes(sizes.tolist(), settings.anchor_ratios) + stride / 2)
    return [anchors.astype(np.float32) for anchors in levels]


def anchor_grid(base: Array, rows: int, columns: int, step: tuple[int, int]) -> Array:
    """(rows · columns · A, 4) anchors: the (A, 4) `base` at each cell, `step` (x, y) apart."""
    xp = namespace(base)
    y, x = xp.meshgrid(
        xp.arange(rows, device=base.device) * step[1],
        xp.arange(columns, device=base.device) * step[0],
        indexing="ij",
    )
    return (xp.stack([x, y, x, y], axis=-1).reshape(-1, 1, 4) + base).reshape(-1, 4)
