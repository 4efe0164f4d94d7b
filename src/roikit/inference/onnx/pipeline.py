"""`Detector.predict` in ONNX's operators.

The layers with weights come from PyTorch's exporter. What lies between them depends on the data
in ways that it cannot trace, so that is written out here. Sizes are (height, width).
"""

import numpy as np
import torch
from torch import Tensor, nn

from roikit.boxes import MAX_LOG_GROWTH
from roikit.inference.onnx.graph import Value
from roikit.inference.onnx.pooling import pooled
from roikit.model.faster_rcnn import FasterRCNN
from roikit.model.roi_head import MIN_DETECTION_SIZE, RoiHead
from roikit.settings.model import HeadSettings, InputSettings, RpnSettings

SCORE_FLOOR = 0.01
_MOST_HALVINGS = 6
# So that the head always has an RoI. Clipping leaves nothing of its detection.
_OUTSIDE = [[-9000.0, -9000.0, -8999.0, -8999.0]]


class _Dense(nn.Module):
    """Each level's map, logits and deltas, in turn."""

    def __init__(self, network: FasterRCNN) -> None:
        super().__init__()
        self.backbone, self.rpn = network.backbone, network.rpn

    def forward(self, images: Tensor) -> list[Tensor]:
        return [own for level in self.backbone(images).maps for own in (level, *self.rpn(level))]


class _PerRoi(nn.Module):
    def __init__(self, head: RoiHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, bins: Tensor) -> tuple[Tensor, Tensor]:
        logits, deltas = self.head.forward_pooled(bins.permute(0, 2, 3, 1))
        return logits.softmax(dim=1)[:, 1:], deltas


def detect(image: Value, network: FasterRCNN) -> tuple[Value, Value, Value]:
    """(N, 4) boxes, (N,) scores and (N,) labels in an (H, W, 3) uint8 image."""
    g, settings, strides = image.graph, network.settings, network.backbone.strides
    own_size = g.Shape(image, end=2)
    size = _fitted(own_size, settings.input)
    pixels = _normalised(_resized(image, size), settings.input)
    dense = g.call(_Dense(network), pixels, torch.zeros(1, 3, 320, 448), free_axes=(2, 3))
    maps, logits, deltas = dense[0::3], dense[1::3], dense[2::3]

    levels = []
    for k, (base, stride) in enumerate(zip(network.rpn.base_anchors, strides, strict=True)):
        cells = g.Shape(maps[k], start=2)
        spread = settings.rpn.anchor_spacing == "spread"
        step = g.Shape(pixels, start=2) / cells if spread else g.Identity([stride, stride])
        anchors = _anchors(base, cells, step)
        levels.append(_proposals(anchors, logits[k], deltas[k], size, settings.rpn))
    found, merits = (g.Concat(*column, axis=0) for column in zip(*levels, strict=True))
    rois = g.Concat(g.Gather(found, _best(merits, settings.rpn.test_proposals)), _OUTSIDE, axis=0)

    rois, bins = pooled(maps, strides, rois, settings.head)
    example = torch.zeros(5, network.backbone.channels, *[settings.head.pool_size] * 2)
    scores, moves = g.call(_PerRoi(network.head), bins, example, free_axes=(0,))
    boxes, scores, labels = _selected(rois, scores, moves, size, settings.head)
    return _clipped(boxes * (_extent(own_size) / _extent(size)), own_size), scores, labels


def _fitted(size: Value, settings: InputSettings) -> Value:
    g, sides = size.graph, size.to(np.float64)
    short = g.Div(np.float64(settings.image_size), g.ReduceMin(sides))
    long = g.Div(np.float64(settings.max_size), g.ReduceMax(sides))
    return g.Max(g.Round(sides * g.Min(short, long)).to(np.int64), 1)


def _resized(image: Value, size: Value) -> Value:
    """(1, 3, h, w) float32, halved first as `images.resize` does."""
    g = image.graph

    def to(pixels: Value, wanted: Value) -> Value:
        return g.Resize(pixels, None, None, g.Concat([1, 3], wanted, axis=0), mode="linear")

    pixels = g.Unsqueeze(g.Transpose(image, perm=(2, 0, 1)), [0]).to(np.float32)
    for _ in range(_MOST_HALVINGS):
        now = g.Shape(pixels, start=2)
        has_room = g.ReduceMin((now >= size * 2).to(np.int64))
        pixels = to(pixels, now / (has_room + 1))
    return g.Round(to(pixels, size))


def _normalised(pixels: Value, settings: InputSettings) -> Value:
    g = pixels.graph
    mean, std = np.array([settings.pixel_mean, settings.pixel_std], np.float32)[..., None, None]
    padding = g.Mod(g.Neg(g.Shape(pixels, start=2)), settings.pad_to)
    return g.Pad((pixels - mean) / std, g.Concat([0] * 6, padding, axis=0))


def _anchors(base: np.ndarray, cells: Value, step: Value) -> Value:
    g = cells.graph
    y, x = (
        (g.Range(0, g.Gather(cells, axis), 1) * g.Gather(step, axis)).to(np.float32)
        for axis in (0, 1)
    )
    down, across = np.array([[0, 1, 0, 1], [1, 0, 1, 0]], np.float32)
    shifts = y.reshape(-1, 1, 1, 1) * down + x.reshape(-1, 1, 1) * across
    return (shifts + base).reshape(-1, 4)


def _proposals(
    anchors: Value, logits: Value, deltas: Value, size: Value, settings: RpnSettings
) -> tuple[Value, Value]:
    """One level's (R, 4) boxes and (R,) logits."""
    g, logits = anchors.graph, logits.reshape(-1)
    best = _best(logits, settings.test_candidates)
    starts, moves = g.Gather(anchors, best), g.Gather(deltas.reshape(-1, 4), best)
    found = _clipped(_decoded(starts, moves, settings.decode_offset), size)
    merits = g.Where(_thinnest(found) >= settings.min_proposal_size, g.Gather(logits, best), -1e30)
    limits = settings.test_proposals, settings.rpn_nms_iou, -1e29
    kept = g.NonMaxSuppression(found.reshape(1, -1, 4), merits.reshape(1, 1, -1), *limits)
    rows = g.Gather(kept, 2, axis=1)
    return g.Gather(found, rows), g.Gather(merits, rows)


def _selected(
    rois: Value, scores: Value, deltas: Value, size: Value, settings: HeadSettings
) -> tuple[Value, Value, Value]:
    """From (R, 4) RoIs, (R, K) scores and (R, K, 4) deltas."""
    g = rois.graph
    by_class = g.Transpose(deltas, perm=(1, 0, 2))
    found = _clipped(_decoded(rois, by_class, settings.decode_offset), size)
    scores = g.Where(_thinnest(found) >= MIN_DETECTION_SIZE, g.Transpose(scores), 0.0)
    limits = settings.max_detections, settings.nms_iou, SCORE_FLOOR
    # Each class has boxes of its own, so each goes in as one image of a batch.
    kept = g.Gather(g.NonMaxSuppression(found, g.Unsqueeze(scores, [1]), *limits), [0, 2], axis=1)
    kept = g.Gather(kept, _best(g.GatherND(scores, kept), settings.max_detections))
    return g.GatherND(found, kept), g.GatherND(scores, kept), g.Gather(kept, 0, axis=1)


def _best(merits: Value, most: int) -> Value:
    """Rows of (N,) `merits`, best first."""
    g = merits.graph
    return g.outputs(2, "TopK", merits, g.Min(g.Shape(merits), most))[1]


def _decoded(boxes: Value, deltas: Value, offset: float) -> Value:
    g, sides = boxes.graph, boxes[2:] - boxes[:2]
    centre = boxes[:2] + sides * 0.5 + deltas[:2] * sides
    half = g.Exp(g.Min(deltas[2:], MAX_LOG_GROWTH)) * sides * 0.5
    return g.Concat(centre - half, centre + half + float(offset), axis=-1)


def _extent(size: Value) -> Value:
    """(4,) width, height, width, height."""
    return size.graph.Gather(size, [1, 0, 1, 0]).to(np.float32)


def _clipped(boxes: Value, size: Value) -> Value:
    return boxes.graph.Min(boxes.graph.Max(boxes, 0.0), _extent(size))


def _thinnest(boxes: Value) -> Value:
    return boxes.graph.ReduceMin(boxes[2:] - boxes[:2], [-1], keepdims=0)
