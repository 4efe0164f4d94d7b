"""Minibatches drawn as the network gets them, with their sampled anchors or RoIs."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from roikit.batches.user_transform import TransformFunction
from roikit.checks.scan import scan
from roikit.errors import SettingsError
from roikit.model.rpn import sample_anchors
from roikit.roidb import RoiDB
from roikit.settings.flat import user_settings
from roikit.settings.model import ModelSettings
from roikit.settings.training import Settings
from roikit.targets.anchors import anchor_grid, level_anchors
from roikit.training.data.loader import DeviceBatch, DeviceLoader
from roikit.training.planning.plan import dry_run
from roikit.training.planning.request import Custom
from roikit.utils import limits
from roikit.viz import drawing
from roikit.viz.drawing import BLUE, GREEN, GREY, Overlay

_MAX_FOREGROUND, _MAX_BACKGROUND = 24, 12  # more boxes would hide the image


def preview(
    db: RoiDB, count: int = 8, *, transform: TransformFunction | None = None, **settings: Any
) -> Image.Image:
    """A picture of the first `count` samples that `roikit.train` takes with these arguments."""
    if not 1 <= count <= limits.PREVIEW_IMAGES:
        raise SettingsError(f"count must be from 1 to {limits.PREVIEW_IMAGES}, not {count}")
    given = Custom(transform).settings(user_settings(None, settings))
    planned, db = dry_run(given, scan(db, skip_bad=given.get("skip_bad", False)), has_val=False)
    return Image.fromarray(draw_batches(db, planned, count, transform))


def draw_batches(
    db: RoiDB, settings: Settings, count: int, transform: TransformFunction | None = None
) -> np.ndarray:
    """(H, W, 3) grid of the first `count` samples, with their ground truth and sampled boxes."""
    loader = DeviceLoader(db, settings, torch.device("cpu"), transform=transform)
    pictures = (
        picture
        for step in itertools.count()
        for picture in _pictures(loader[step], db.classes, settings.model)
    )
    return drawing.image_grid(list(itertools.islice(pictures, count)), columns=4)


def _pictures(
    batch: DeviceBatch, classes: tuple[str, ...], model: ModelSettings
) -> Iterator[np.ndarray]:
    sampled, is_foreground, valid = (column.numpy() for column in _sampled_boxes(batch, model))
    boxes, labels, is_object, is_ignored, _ = (column.numpy() for column in batch.truth)
    for index, pixels in enumerate(batch.images.to(torch.uint8).numpy()):
        foreground = sampled[index, is_foreground[index]]
        background = sampled[index, valid[index] & ~is_foreground[index]]
        objects = index, is_object[index]
        overlay = Overlay.uniform(background[:_MAX_BACKGROUND], BLUE).with_on_top(
            Overlay.uniform(foreground[:_MAX_FOREGROUND], GREEN),
            Overlay.uniform(boxes[index, is_ignored[index]], GREY, "ignored"),
            Overlay.by_class(boxes[objects], labels[objects], classes),
        )
        yield drawing.draw_boxes(np.ascontiguousarray(pixels), overlay)


def _sampled_boxes(batch: DeviceBatch, model: ModelSettings) -> tuple[Tensor, Tensor, Tensor]:
    """(B, S, 4) stored RoIs or else anchors, and (B, S) masks: foreground, and valid."""
    if stored := batch.stored_rois:
        return stored.rois, stored.labels >= 0, stored.valid
    strides = model.backbone.level_strides
    padded_size = np.array(batch.images.shape[1:3])
    padded_size += -padded_size % model.input.pad_to
    grids = []
    for cell_anchors, stride in zip(level_anchors(model.rpn, strides), strides, strict=True):
        rows, columns = -(-padded_size // stride)
        grids.append(anchor_grid(cell_anchors, rows, columns, (stride, stride)))
    anchors = torch.from_numpy(np.concatenate(grids)).float()
    sampled = sample_anchors(anchors, batch.truth, batch.image_sizes, model.rpn)
    return anchors[sampled.indices], sampled.is_foreground, sampled.valid
