"""Minibatches drawn as the network gets them, with the anchors or RoIs that it would learn from."""

import numpy as np

from roikit.batches import Batch, Batches
from roikit.settings.model import ModelSettings
from roikit.targets.anchors import anchor_grid, level_anchors
from roikit.targets.sample import sample_anchors
from roikit.utils.rng import Purpose, seeded_rng
from roikit.viz import drawing
from roikit.viz.drawing import GREEN, GREY, Marks

MOST_DRAWN = 24  # of the foreground; half as many of the background, or they would hide the image
_BLUE = (90, 140, 255)


def preview(
    batches: Batches, count: int, classes: tuple[str, ...], model: ModelSettings, seed: int
) -> np.ndarray:
    """(H, W, 3): the first `count` images of the stream."""
    pictures: list[np.ndarray] = []
    for batch in batches:
        for image, page in enumerate(batch.images):
            rng = seeded_rng(seed, Purpose.ROIS, len(pictures))
            foreground, background = _sampled(batch, image, model, rng)
            marks = Marks.plain(background[: MOST_DRAWN // 2], _BLUE)
            marks = marks.under(Marks.plain(foreground[:MOST_DRAWN], GREEN))
            boxes, labels, ignored = batch.boxes[image], batch.labels[image], batch.ignored[image]
            spared = Marks.plain(boxes[ignored], GREY)._replace(texts=["ignored"] * ignored.sum())
            marks = marks.under(spared)
            marks = marks.under(Marks.of_classes(boxes[~ignored], labels[~ignored], classes))
            pictures.append(drawing.draw_boxes(page, marks))
        if len(pictures) >= count:
            break
    return drawing.contact_sheet(pictures[:count], columns=4)


def _sampled(
    batch: Batch, image: int, model: ModelSettings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Foreground and background boxes: the batch's RoIs if it has them, or else anchors."""
    if batch.rois and batch.roi_labels:
        on_object = batch.roi_labels[image] >= 0
        return batch.rois[image][on_object], batch.rois[image][~on_object]
    strides = model.backbone.level_strides
    padded = np.array(batch.images.shape[1:3])
    padded += -padded % model.input.pad_to
    grids = []
    for base, stride in zip(level_anchors(model.rpn, strides), strides, strict=True):
        rows, columns = -(-padded // stride)
        grids.append(anchor_grid(base, rows, columns, (stride, stride)))
    anchors, boxes, ignored = np.concatenate(grids), batch.boxes[image], batch.ignored[image]
    chosen = sample_anchors(
        anchors, boxes[~ignored], boxes[ignored], model.rpn, rng, batch.sizes[image]
    )
    return anchors[chosen.foreground], anchors[chosen.indices[len(chosen.objects) :]]
