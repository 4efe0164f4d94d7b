"""Zoomed crops and mosaics of a batch's images: where each tile lies, and which objects show.

This is only geometry. `training/augmentation.py` draws the pixels, on the device.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from roikit import boxes
from roikit.batches.stream import MIN_VISIBLE_FRACTION, Batch
from roikit.batches.transform import OBJECT_CROP_PROBABILITY
from roikit.images import Size
from roikit.settings.data import AugmentSettings
from roikit.utils.arrays import Array

TILES = 4  # in reading order, cut from an image and the three after it
_CENTRE_RANGE = (0.25, 0.75)  # of each side, where the tiles meet


class Tiles(NamedTuple):
    """The geometry of B samples. A tile shows the pixel `(point + origin) / scale` of its image."""

    centres: Array  # (B, 2) x, y where the tiles meet; with a single tile, the far corner
    scales: Array  # (B, 4)
    origins: Array  # (B, 4, 2)


def plan_mosaics(
    batch: Batch, size: Size, settings: AugmentSettings, rngs: Sequence[np.random.Generator]
) -> tuple[Tiles, Batch]:
    """The tiles of one sample of `size` for each generator, and the batch with their objects."""
    samples = [_plan_sample(batch, first, size, settings, rng) for first, rng in enumerate(rngs)]
    *geometry, corners, labels, ignored = map(list, zip(*samples, strict=True))
    tiles = Tiles(*(np.array(column, np.float32) for column in geometry))
    return tiles, replace(batch, boxes=corners, labels=labels, ignored=ignored)


def _plan_sample(
    batch: Batch, first: int, size: Size, settings: AugmentSettings, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """A row of `Tiles`, then boxes, labels and ignored flags, from the images from `first` on."""
    num_tiles = TILES if rng.random() < settings.mosaic else 1
    centre = np.array(size, float)
    if num_tiles > 1:
        centre = (centre * rng.uniform(*_CENTRE_RANGE, 2)).round()
    scales, origins = settings.zoom ** rng.uniform(-1, 1, TILES), np.zeros((TILES, 2))

    objects = []
    for tile in range(num_tiles):
        image, is_far = first + tile, np.array([tile % 2, tile // 2], bool)
        start, end = np.where(is_far, centre, 0), np.where(is_far, size, centre)
        zoomed = batch.boxes[image] * scales[tile]
        extent = batch.sizes[image, ::-1] * scales[tile]
        origins[tile] = _window(extent, end - start, zoomed[~batch.ignored[image]], rng) - start
        whole = zoomed - np.tile(origins[tile], 2)
        visible = whole.clip(np.tile(start, 2), np.tile(end, 2))
        is_cut_off = boxes.area(visible) < MIN_VISIBLE_FRACTION * boxes.area(whole)
        columns = visible, batch.labels[image], batch.ignored[image] | is_cut_off
        shows = boxes.area(visible) > 0
        objects.append([column[shows] for column in columns])
    return centre, scales, origins, *map(np.concatenate, zip(*objects, strict=True))


def _window(
    extent: np.ndarray, size: np.ndarray, objects: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The (2,) corner of a window of `size` on an image, usually around one of (G, 4) objects.

    Along a side where the image is the shorter, the window holds all of it.
    """
    low, high = np.minimum(extent - size, 0), np.maximum(extent - size, 0)
    if len(objects) and rng.random() < OBJECT_CROP_PROBABILITY:
        box = objects[rng.integers(len(objects))]
        low, high = np.sort([box[2:] - size, box[:2]], axis=0).clip(low, high)
    return rng.uniform(low, high)
