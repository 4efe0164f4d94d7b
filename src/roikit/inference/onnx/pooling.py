"""RoI pooling in ONNX's operators."""

import numpy as np

from roikit.inference.onnx.graph import Value
from roikit.model.pooling import pooled_strides, smallest_side
from roikit.settings.model import HeadSettings

_TO_LAST_PIXELS = [0.0, 0.0, 1.0, 1.0]


def pooled(
    maps: list[Value], strides: list[int], rois: Value, settings: HeadSettings
) -> tuple[Value, Value]:
    """The (R, 4) RoIs in order of their levels, and their (R, C, P, P) features."""
    g, strides = rois.graph, pooled_strides(strides)
    side = g.Sqrt(g.ReduceProd(rois[2:] - rois[:2], [1], keepdims=0))
    starts = [smallest_side(stride) for stride in strides[1:]]
    level = g.ReduceSum((side.reshape(-1, 1) >= [0.0, *starts]).to(np.int64), [1], keepdims=0)
    pool = {"align": _align, "max": _max, "crop": _crop}[settings.pooling]
    parts = []
    for number, stride in enumerate(strides):
        own = g.Compress(rois, g.Equal(level, number + 1), axis=0)
        parts.append((own, pool(maps[number], own, stride, settings)))
    ordered, features = (g.Concat(*column, axis=0) for column in zip(*parts, strict=True))
    return ordered, features


def _align(level: Value, rois: Value, stride: int, settings: HeadSettings) -> Value:
    g, mode = rois.graph, "half_pixel" if settings.pool_aligned else "output_half_pixel"
    return g.RoiAlign(
        level,
        rois,
        g.Expand(0, g.Shape(rois, end=1)),
        output_height=settings.pool_size,
        output_width=settings.pool_size,
        sampling_ratio=settings.pool_samples,
        spatial_scale=1 / stride,
        coordinate_transformation_mode=mode,
    )


def _max(level: Value, rois: Value, stride: int, settings: HeadSettings) -> Value:
    g = rois.graph
    indexed = g.Pad(rois - _TO_LAST_PIXELS, [0, 1, 0, 0])
    return g.MaxRoiPool(
        level, indexed, pooled_shape=[settings.pool_size] * 2, spatial_scale=1 / stride
    )


def _crop(level: Value, rois: Value, stride: int, settings: HeadSettings) -> Value:
    g, size, samples = rois.graph, settings.pool_size, settings.pool_samples
    steps = np.linspace(0, 1, size * samples, dtype=np.float32)
    on_map = g.Unsqueeze((rois - _TO_LAST_PIXELS) / float(stride), [1])
    fractions = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    points = g.Unsqueeze(on_map[:2] + (on_map[2:] - on_map[:2]) * fractions, [0])  # (1, R, n², 2)

    last = (g.Gather(g.Shape(level), [3, 2]) - 1).to(np.float32)
    inside = g.ReduceMin(g.And(points >= 0.0, points <= last).to(np.float32), [3], keepdims=0)
    sampled = g.GridSample(level, points / g.Max(last, 1.0) * 2.0 - 1.0, align_corners=1) * inside
    by_roi = g.Transpose(g.Squeeze(sampled, [0]), perm=(1, 0, 2))
    shape = g.Concat(g.Shape(by_roi, end=2), [size, samples, size, samples], axis=0)
    return g.ReduceMax(g.Reshape(by_roi, shape, allowzero=1), [3, 5], keepdims=0)
