"""`Detector.predict` in ONNX's operators.

The layers with weights come from PyTorch's exporter. What lies between them depends on the data
in ways that it cannot trace, so that is written out here. Sizes are (height, width).
"""

import numpy as np
import torch
from torch import Tensor, nn

from roikit.boxes import MAX_LOG_GROWTH
from roikit.inference.onnx.graph import Value
from roikit.model.faster_rcnn import FasterRCNN
from roikit.model.pooling import min_roi_size, pooled_strides
from roikit.model.roi_head import MIN_DETECTION_SIZE, UNREFINED_WEIGHT, RoiHead
from roikit.settings.model import HeadSettings, InputSettings, RpnSettings

SCORE_FLOOR = 0.01
_MAX_HALVINGS = 6
_TO_INCLUSIVE = [0.0, 0.0, 1.0, 1.0]  # subtracted from a box, for its first and last pixels
# An RoI off the image, so that the head always has one. Clipping removes its detection.
_DUMMY_ROI = [[-9000.0, -9000.0, -8999.0, -8999.0]]


class _BackboneAndRpn(nn.Module):
    """The backbone and the RPN. It returns each level's map, logits and deltas, in one list."""

    def __init__(self, network: FasterRCNN) -> None:
        super().__init__()
        self.backbone, self.rpn = network.backbone, network.rpn

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.backbone(images)
        return [tensor for level in maps for tensor in (level, *self.rpn(level))]


class _ScoringHead(nn.Module):
    """The RoI head, from (R, C, P, P) features to (R, K) scores and (R, K, 4) deltas."""

    def __init__(self, head: RoiHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        logits, deltas = self.head.forward_pooled(pooled.permute(0, 2, 3, 1))
        return logits.softmax(dim=1)[:, 1:], deltas


def detect(image: Value, network: FasterRCNN) -> tuple[Value, Value, Value]:
    """(N, 4) boxes, (N,) scores and (N,) labels in an (H, W, 3) uint8 image."""
    g, settings, strides = image.graph, network.settings, network.backbone.strides
    original_size = g.Shape(image, end=2)
    size = _fitted_size(original_size, settings.input)
    pixels = _normalise_and_pad(_resize(image, size), settings.input)
    dense = g.add_module(_BackboneAndRpn(network), pixels, torch.zeros(1, 3, 320, 448), [2, 3])
    maps, rpn_logits, rpn_deltas = dense[0::3], dense[1::3], dense[2::3]

    levels = []
    for k, (base_anchors, stride) in enumerate(zip(network.rpn.base_anchors, strides, strict=True)):
        map_size = g.Shape(maps[k], start=2)
        is_spread = settings.rpn.anchor_spacing == "spread"
        step = g.Shape(pixels, start=2) / map_size if is_spread else g.Identity([stride, stride])
        anchors = _anchor_grid(base_anchors, map_size, step)
        levels.append(_propose(anchors, rpn_logits[k], rpn_deltas[k], size, settings.rpn))
    proposals, logits = (g.Concat(*column, axis=0) for column in zip(*levels, strict=True))
    proposals = g.Gather(proposals, _top_k(logits, settings.rpn.test_proposals))

    rois, scores, deltas = _run_head(network, maps, g.Concat(proposals, _DUMMY_ROI, axis=0))
    if settings.head.refine_rois:
        best_deltas = g.GatherND(deltas, g.ArgMax(scores, axis=1), batch_dims=1)
        refined = _clip(_decode(rois, best_deltas, 0), size)
        is_dummy = rois[:1] <= _DUMMY_ROI[0][0]
        second_pass = _run_head(network, maps, g.Where(is_dummy, rois, refined))
        both = zip(second_pass, (rois, scores * UNREFINED_WEIGHT, deltas), strict=True)
        rois, scores, deltas = (g.Concat(*pair, axis=0) for pair in both)
    boxes, scores, labels = _postprocess(rois, scores, deltas, size, settings.head)
    return _clip(boxes * (_extent(original_size) / _extent(size)), original_size), scores, labels


def _run_head(network: FasterRCNN, maps: list[Value], rois: Value) -> tuple[Value, Value, Value]:
    """The (R, 4) RoIs in a new order, with their (R, K) scores and (R, K, 4) deltas."""
    settings = network.settings.head
    rois, pooled = _pool_rois(maps, network.backbone.strides, rois, settings)
    example = torch.zeros(5, network.backbone.channels, settings.pool_size, settings.pool_size)
    scores, deltas = rois.graph.add_module(_ScoringHead(network.head), pooled, example, [0])
    return rois, scores, deltas


def _fitted_size(size: Value, settings: InputSettings) -> Value:
    g, sides = size.graph, size.to(np.float64)
    short = g.Div(np.float64(settings.image_size), g.ReduceMin(sides))
    long = g.Div(np.float64(settings.max_size), g.ReduceMax(sides))
    return g.Max(g.Round(sides * g.Min(short, long)).to(np.int64), 1)


def _resize(image: Value, size: Value) -> Value:
    """The image as (1, 3, h, w) float32, halved first as `images.resize` does."""
    g = image.graph

    def resize_to(pixels: Value, new_size: Value) -> Value:
        return g.Resize(pixels, None, None, g.Concat([1, 3], new_size, axis=0), mode="linear")

    pixels = g.Unsqueeze(g.Transpose(image, perm=(2, 0, 1)), [0]).to(np.float32)
    for _ in range(_MAX_HALVINGS):
        current = g.Shape(pixels, start=2)
        can_halve = g.ReduceMin((current >= size * 2).to(np.int64))
        pixels = resize_to(pixels, current / (can_halve + 1))
    return g.Round(resize_to(pixels, size))


def _normalise_and_pad(pixels: Value, settings: InputSettings) -> Value:
    g = pixels.graph
    mean, std = np.array([settings.pixel_mean, settings.pixel_std], np.float32)[..., None, None]
    padding = g.Mod(g.Neg(g.Shape(pixels, start=2)), settings.pad_to)
    return g.Pad((pixels - mean) / std, g.Concat([0] * 6, padding, axis=0))


def _anchor_grid(base_anchors: np.ndarray, map_size: Value, step: Value) -> Value:
    g = map_size.graph
    y, x = (g.Range(0, g.Gather(map_size, axis), 1) * g.Gather(step, axis) for axis in (0, 1))
    shifts = y.reshape(-1, 1, 1, 1) * [0, 1, 0, 1] + x.reshape(-1, 1, 1) * [1, 0, 1, 0]
    return (shifts.to(np.float32) + base_anchors).reshape(-1, 4)


def _propose(
    anchors: Value, logits: Value, deltas: Value, size: Value, settings: RpnSettings
) -> tuple[Value, Value]:
    """One level's (R, 4) proposals and their (R,) logits."""
    g, logits = anchors.graph, logits.reshape(-1)
    top = _top_k(logits, settings.test_candidates)
    anchors, deltas = g.Gather(anchors, top), g.Gather(deltas.reshape(-1, 4), top)
    boxes = _clip(_decode(anchors, deltas, settings.decode_offset), size)
    # Small boxes get a logit below NMS's score threshold, which drops them.
    logits = g.Where(_min_side(boxes) >= settings.min_proposal_size, g.Gather(logits, top), -1e30)
    limits = settings.test_proposals, settings.rpn_nms_iou, -1e29
    kept = g.NonMaxSuppression(boxes.reshape(1, -1, 4), logits.reshape(1, 1, -1), *limits)
    rows = g.Gather(kept, 2, axis=1)
    return g.Gather(boxes, rows), g.Gather(logits, rows)


def _pool_rois(
    maps: list[Value], strides: list[int], rois: Value, settings: HeadSettings
) -> tuple[Value, Value]:
    """The (R, 4) RoIs in order of their levels, and their (R, C, P, P) features."""
    g, strides = rois.graph, pooled_strides(strides)
    sizes = g.Sqrt(g.ReduceProd(rois[2:] - rois[:2], [1], keepdims=0)).reshape(-1, 1)
    thresholds = [0.0, *map(min_roi_size, strides[1:])]
    level = g.ReduceSum((sizes >= thresholds).to(np.int64), [1], keepdims=0) - 1
    pool = {"align": _roi_align, "max": _roi_pool, "crop": _crop_and_resize}[settings.pooling]
    by_level = [g.Compress(rois, g.Equal(level, index), axis=0) for index in range(len(strides))]
    regions = [_with_margin(level_rois, settings.pool_margin) for level_rois in by_level]
    features = [pool(maps[k], regions[k], stride, settings) for k, stride in enumerate(strides)]
    return g.Concat(*by_level, axis=0), g.Concat(*features, axis=0)


def _roi_align(level: Value, rois: Value, stride: int, settings: HeadSettings) -> Value:
    g, mode = rois.graph, "half_pixel" if settings.pool_aligned else "output_half_pixel"
    size, samples = settings.pool_size, settings.pool_samples
    if settings.align_points == "adaptive":
        rois, samples = rois - _TO_INCLUSIVE, 0
    elif settings.align_points == "corners":  # they are the centres of a grid that is a bin larger
        start, end = rois[:2], rois[2:] + float(stride - 1)
        half_bin = (end - start) / float(2 * size)
        rois, size, samples = g.Concat(start - half_bin, end + half_bin, axis=1), size + 1, 1
    pooled = g.RoiAlign(
        level,
        rois,
        g.Expand(0, g.Shape(rois, end=1)),
        output_height=size,
        output_width=size,
        sampling_ratio=samples,
        spatial_scale=1 / stride,
        coordinate_transformation_mode=mode,
    )
    return g.AveragePool(pooled, kernel_shape=[2, 2]) if size > settings.pool_size else pooled


def _roi_pool(level: Value, rois: Value, stride: int, settings: HeadSettings) -> Value:
    g, shape = rois.graph, [settings.pool_size] * 2
    indexed_rois = g.Pad(rois - _TO_INCLUSIVE, [0, 1, 0, 0])  # a batch index of 0 in front
    return g.MaxRoiPool(level, indexed_rois, pooled_shape=shape, spatial_scale=1 / stride)


def _crop_and_resize(level: Value, rois: Value, stride: int, settings: HeadSettings) -> Value:
    g, size, samples = rois.graph, settings.pool_size, settings.pool_samples
    steps = np.linspace(0, 1, size * samples, dtype=np.float32)
    on_map = g.Unsqueeze((rois - _TO_INCLUSIVE) / float(stride), [1])
    fractions = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    points = g.Unsqueeze(on_map[:2] + (on_map[2:] - on_map[:2]) * fractions, [0])  # (1, R, n², 2)

    last = (g.Gather(g.Shape(level), [3, 2]) - 1).to(np.float32)
    inside = g.ReduceMin(g.And(points >= 0.0, points <= last).to(np.float32), [3], keepdims=0)
    sampled = g.GridSample(level, points / g.Max(last, 1.0) * 2.0 - 1.0, align_corners=1) * inside
    by_roi = g.Transpose(g.Squeeze(sampled, [0]), perm=(1, 0, 2))
    shape = g.Concat(g.Shape(by_roi, end=2), [size, samples, size, samples], axis=0)
    return g.ReduceMax(g.Reshape(by_roi, shape, allowzero=1), [3, 5], keepdims=0)


def _postprocess(
    rois: Value, scores: Value, deltas: Value, size: Value, settings: HeadSettings
) -> tuple[Value, Value, Value]:
    """The final boxes, scores and labels, from (R, 4) RoIs, (R, K) scores and (R, K, 4) deltas."""
    g = rois.graph
    by_class = g.Transpose(deltas, perm=(1, 0, 2))
    boxes = _clip(_decode(rois, by_class, settings.decode_offset), size)
    scores = g.Where(_min_side(boxes) >= MIN_DETECTION_SIZE, g.Transpose(scores), 0.0)
    limits = settings.max_detections, settings.nms_iou, SCORE_FLOOR
    # Each class has separate boxes, so each goes in as one image of a batch.
    kept = g.Gather(g.NonMaxSuppression(boxes, g.Unsqueeze(scores, [1]), *limits), [0, 2], axis=1)
    kept = g.Gather(kept, _top_k(g.GatherND(scores, kept), settings.max_detections))
    return g.GatherND(boxes, kept), g.GatherND(scores, kept), g.Gather(kept, 0, axis=1)


def _top_k(scores: Value, k: int) -> Value:
    """The indices of the `k` highest of (N,) `scores`, best first."""
    g = scores.graph
    return g.outputs(2, "TopK", scores, g.Min(g.Shape(scores), k))[1]


def _decode(boxes: Value, deltas: Value, offset: float) -> Value:
    g, sides = boxes.graph, boxes[2:] - boxes[:2]
    centre = boxes[:2] + sides * 0.5 + deltas[:2] * sides
    half = g.Exp(g.Min(deltas[2:], MAX_LOG_GROWTH)) * sides * 0.5
    return g.Concat(centre - half, centre + half + float(offset), axis=-1)


def _with_margin(boxes: Value, share: float) -> Value:
    if share == 0:
        return boxes
    margin = (boxes[2:] - boxes[:2]) * float(share)
    return boxes.graph.Concat(boxes[:2] - margin, boxes[2:] + margin, axis=-1)


def _extent(size: Value) -> Value:
    """(4,) width, height, width, height."""
    return size.graph.Gather(size, [1, 0, 1, 0]).to(np.float32)


def _clip(boxes: Value, size: Value) -> Value:
    return boxes.graph.Min(boxes.graph.Max(boxes, 0.0), _extent(size))


def _min_side(boxes: Value) -> Value:
    return boxes.graph.ReduceMin(boxes[2:] - boxes[:2], [-1], keepdims=0)
