"""Minibatches drawn as the network gets them, with their sampled anchors or RoIs."""

import numpy as np

from roikit.batches import Batch, Batches
from roikit.settings.model import ModelSettings
from roikit.targets.anchors import anchor_grid, level_anchors
from roikit.targets.sample import sample_anchors
from roikit.utils.rng import Purpose, seeded_rng
from roikit.viz import drawing
from roikit.viz.drawing import BLUE, GREEN, GREY, Overlay

_MAX_FOREGROUND, _MAX_BACKGROUND = 24, 12  # more boxes would hide the image


def draw_batches(
    batches: Batches, count: int, classes: tuple[str, ...], model: ModelSettings, seed: int
) -> np.ndarray:
    """(H, W, 3) grid of the first `count` images, with their ground truth and sampled boxes."""
    drawn: list[np.ndarray] = []
    for batch in batches:
        for index, pixels in enumerate(batch.images):
            rng = seeded_rng(seed, Purpose.ROIS, len(drawn))
            foreground, background = _sampled_boxes(batch, index, model, rng)
            boxes, labels, ignored = batch.boxes[index], batch.labels[index], batch.ignored[index]
            overlay = Overlay.uniform(background[:_MAX_BACKGROUND], BLUE).with_on_top(
                Overlay.uniform(foreground[:_MAX_FOREGROUND], GREEN),
                Overlay.uniform(boxes[ignored], GREY, "ignored"),
                Overlay.by_class(boxes[~ignored], labels[~ignored], classes),
            )
            drawn.append(drawing.draw_boxes(pixels, overlay))
        if len(drawn) >= count:
            break
    return drawing.image_grid(drawn[:count], columns=4)


def _sampled_boxes(
    batch: Batch, index: int, model: ModelSettings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One image's (F, 4) foreground and (B, 4) background: RoIs if it has any, else anchors."""
    if batch.rois and batch.roi_labels:
        is_foreground = batch.roi_labels[index] >= 0
        return batch.rois[index][is_foreground], batch.rois[index][~is_foreground]
    strides = model.backbone.level_strides
    padded_size = np.array(batch.images.shape[1:3])
    padded_size += -padded_size % model.input.pad_to
    grids = []
    for cell_anchors, stride in zip(level_anchors(model.rpn, strides), strides, strict=True):
        rows, columns = -(-padded_size // stride)
        grids.append(anchor_grid(cell_anchors, rows, columns, (stride, stride)))
    anchors, boxes, ignored = np.concatenate(grids), batch.boxes[index], batch.ignored[index]
    image_size = batch.sizes[index]
    sample = sample_anchors(anchors, boxes[~ignored], boxes[ignored], model.rpn, rng, image_size)
    return anchors[sample.foreground], anchors[sample.indices[len(sample.objects) :]]
