"""Anchor boxes: their shapes, and their places on a feature map."""

from collections.abc import Sequence

import numpy as np

from roikit.errors import SettingsError
from roikit.settings.model import RpnSettings
from roikit.utils.arrays import Array, namespace


def anchor_shapes(sizes: Sequence[float], ratios: Sequence[float]) -> np.ndarray:
    """(A, 4) boxes of area size² about the origin, ratio by ratio. A ratio is height / width."""
    stretch = np.sqrt(np.array(ratios))[:, None]
    widths = (np.array(sizes) / stretch).ravel()
    heights = (np.array(sizes) * stretch).ravel()
    return np.stack([-widths, -heights, widths, heights], axis=1) / 2


def rounded_anchors(cell: int, ratios: Sequence[float], scales: Sequence[float]) -> np.ndarray:
    """(A, 4) anchors of the first cell as the paper's code makes them: rounded, then scaled."""
    ratio = np.array(ratios, np.float64)
    width = np.round(np.sqrt(cell**2 / ratio))
    unscaled = np.stack([width, np.round(width * ratio)], axis=1)
    half = (unscaled[:, None] * np.array(scales)[:, None]).reshape(-1, 2) / 2
    return np.concatenate([-half, half], axis=1) + cell / 2


def level_anchors(settings: RpnSettings, strides: Sequence[int]) -> list[np.ndarray]:
    """For each level, the (A, 4) float32 anchors of its first cell."""
    if settings.base_anchors:
        return [np.array(level, np.float32) for level in settings.base_anchors]
    if len(settings.anchor_sizes) % len(strides):
        raise SettingsError(
            f"{len(settings.anchor_sizes)} anchor_sizes cannot be shared equally "
            f"among this network's {len(strides)} feature levels"
        )
    shares = np.sort(settings.anchor_sizes).reshape(len(strides), -1).tolist()
    levels = [
        rounded_anchors(stride, settings.anchor_ratios, [size / stride for size in sizes])
        if settings.round_anchors
        else anchor_shapes(sizes, settings.anchor_ratios) + stride / 2
        for sizes, stride in zip(shares, strides, strict=True)
    ]
    return [level.astype(np.float32) for level in levels]


def anchor_grid(base: Array, rows: int, columns: int, step: tuple[int, int]) -> Array:
    """(rows · columns · A, 4): the (A, 4) `base` at each cell of a map, `step` (x, y) apart."""
    xp = namespace(base)
    y, x = xp.meshgrid(
        xp.arange(rows, device=base.device) * step[1],
        xp.arange(columns, device=base.device) * step[0],
        indexing="ij",
    )
    return (xp.stack([x, y, x, y], axis=-1).reshape(-1, 1, 4) + base).reshape(-1, 4)
