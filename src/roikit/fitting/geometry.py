"""Image sizes, crops, strides and anchors that suit a dataset's objects."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from roikit import boxes
from roikit.roidb import RoiDB
from roikit.settings.flat import flatten
from roikit.settings.training import Settings

SMALL_PERCENTILE, LARGE_PERCENTILE = 5, 95
SCALE_JITTER = (0.8, 0.9, 1.0, 1.1, 1.2)
WIDE_SCALE_JITTER = (0.68, 0.79, 0.9, 1.0, 1.14, 1.32, 1.5)  # with dropout, against overfitting

# By neck: the √area that resizing should give small objects, and the short sides allowed.
_SMALL_OBJECT_PIXELS = {"merge": 20, "pyramid": 32}
_IMAGE_SIZES = {"merge": (224, 1024), "pyramid": (480, 800)}
_LARGEST_IMAGE_SIZE = 3072  # on crops, where small objects would otherwise vanish
_BARELY_VISIBLE_PIXELS = 13  # what a short budget may shrink small objects to
# Training on crops costs the same at any image size, for as long as objects fit in them.
_MIN_CROP, _LONG_OBJECT_PIXELS = 160, 96
_CROP_ROOM = 1.05  # a crop's side, as a multiple of a long object's
_PYRAMID_TOP_STRIDE = 64
_AMPLE_CELLS = 8  # across an object, from which one pass over its own RoI places it well
_LIMIT_PER_OBJECT = {"test_candidates": 32, "test_proposals": 4, "max_detections": 2}


def image_scales(db: RoiDB, short_side: int, max_size: float = math.inf) -> np.ndarray:
    """(N,) factors by which the images are resized."""
    shortest, longest = db.sizes.min(axis=1), db.sizes.max(axis=1)
    return np.asarray(np.minimum(short_side / shortest, max_size / longest))


def object_sides(db: RoiDB, short_side: int, max_size: float = math.inf) -> np.ndarray:
    """(M, 2) widths and heights of all objects, once their images are resized."""
    scales = image_scales(db, short_side, max_size)
    return np.asarray(boxes.sides(db.objects.boxes) * scales[db.object_image_rows(), None])


def mean_pixels(db: RoiDB, short_side: int) -> float:
    """The mean area of the images once they are resized."""
    return float(np.mean(short_side**2 * db.sizes.max(axis=1) / db.sizes.min(axis=1)))


def size_for_small_objects(db: RoiDB, settings: Settings, pixels: float) -> int:
    """The short side at which small objects are at least `pixels` across."""
    relative_sides = _non_ignored_sides(db, short_side=1)
    small = _size_range(relative_sides)[0]
    size, (least, most) = pixels / small, _IMAGE_SIZES[settings.model.backbone.neck]
    if _trains_on_crops(settings):  # then detail is free, while long objects fit the least crop
        native_size = np.median(db.sizes.min(axis=1))
        size = max(size, min(_LONG_OBJECT_PIXELS / _long_side(relative_sides), native_size))
        visible = int(min(_BARELY_VISIBLE_PIXELS / small, native_size, _LARGEST_IMAGE_SIZE))
        most = max(most, visible)
    return rounded(np.clip(size, least, most))


def given_image_size(given: Mapping[str, Any]) -> int | None:
    """The short side that these values name, or that their scales imply."""
    return given.get("image_size") or (
        round(np.median(given["scales"])) if "scales" in given else None
    )


def image_size(db: RoiDB, settings: Settings, is_short_budget: bool) -> dict[str, Any]:
    """The short side at which small objects are clear. A short budget may take less."""
    neck = settings.model.backbone.neck
    if neck == "none":
        return {}
    size = size_for_small_objects(db, settings, _SMALL_OBJECT_PIXELS[neck])
    if is_short_budget and _trains_on_crops(settings) and not fits_smallest_crop(db, settings):
        fitting = rounded(_MIN_CROP / _CROP_ROOM / _long_side(_non_ignored_sides(db, short_side=1)))
        size = min(size, max(fitting, size_for_small_objects(db, settings, _BARELY_VISIBLE_PIXELS)))
    return {"image_size": size}


def scales(db: RoiDB, settings: Settings, settled: Collection[str]) -> dict[str, Any]:
    """Training scales around the image size, and a `max_size` that limits few images."""
    size = settings.model.input.image_size
    if settings.model.backbone.neck == "none":
        return {"scales": [size]}
    factors = WIDE_SCALE_JITTER if settings.model.backbone.feature_dropout else SCALE_JITTER
    jittered = sorted({rounded(size * factor) for factor in factors})
    elongation = np.percentile(db.sizes.max(axis=1) / db.sizes.min(axis=1), 90)
    largest = max(settings.batches.scales if "scales" in settled else jittered)
    return {"scales": jittered, "max_size": rounded(largest * min(elongation, 4))}


def crop(db: RoiDB, settings: Settings) -> dict[str, Any]:
    """A crop that holds the large objects, or none if that is the whole image."""
    if not _trains_on_crops(settings):
        return {}
    side = max(crop_side(db, settings), _MIN_CROP)
    return {"crop": side if side < settings.batches.max_size else 0}


def crop_side(db: RoiDB, settings: Settings) -> int:
    """The side of a square that holds the large objects."""
    return rounded(_CROP_ROOM * _long_side(_input_sides(db, settings)))


def fits_smallest_crop(db: RoiDB, settings: Settings) -> bool:
    """Whether large objects fit in the smallest crop, at a size where small ones are clear."""
    size = size_for_small_objects(db, settings, _SMALL_OBJECT_PIXELS["merge"])
    return rounded(_CROP_ROOM * _long_side(_non_ignored_sides(db, size))) <= _MIN_CROP


def stride(db: RoiDB, settings: Settings) -> dict[str, Any]:
    """The feature stride: 8, or 4 if small objects would fall between the cells."""
    small, _ = _size_range(_input_sides(db, settings))
    if settings.model.backbone.neck == "pyramid":
        return {"stride": 8 if small >= 64 else 4}
    return {"stride": 8 if small >= 12 else 4}


def anchors(db: RoiDB, settings: Settings) -> dict[str, Any]:
    """Sizes and ratios that span all but the most extreme objects."""
    sides = _input_sides(db, settings)
    small, large = _size_range(sides)
    small, large = max(small / 1.1, 4), max(large * 1.1, 8)  # room for the scale jitter
    backbone = settings.model.backbone
    if backbone.neck == "pyramid":
        count = round(math.log2(_PYRAMID_TOP_STRIDE / backbone.stride)) + 1
    else:
        count = min(max(math.ceil(math.log2(large / small)) + 1, 3), 6)
    wide, median, tall = np.percentile(sides[:, 1] / sides[:, 0], [10, 50, 90])
    ratios = np.clip([min(wide, median / 1.4), median, max(tall, median * 1.4)], 0.05, 20)
    return {
        "anchor_sizes": np.geomspace(small, large, count).round(1),
        "anchor_ratios": ratios.round(2),
    }


def head_context(db: RoiDB, settings: Settings) -> dict[str, Any]:
    """Settings that turn off `pool_margin` and `refine_rois` where they would lower accuracy."""
    backbone = settings.model.backbone
    small, _ = _size_range(_input_sides(db, settings))
    if small >= _AMPLE_CELLS * backbone.stride:  # both would only merge neighbours
        return {"pool_margin": 0.0, "refine_rois": False}
    if backbone.neck == "merge" and not backbone.transformer and fits_smallest_crop(db, settings):
        return {"refine_rois": False}  # objects alike in size are placed well in one pass
    return {}


def detection_limits(db: RoiDB, settings: Settings) -> dict[str, Any]:
    """Limits on proposals and detections, raised until the most crowded image fits."""
    current, max_objects = flatten(settings), int(np.diff(db.offsets).max())
    return {
        name: max(current[name], per_object * max_objects)
        for name, per_object in _LIMIT_PER_OBJECT.items()
    }


def rounded(pixels: float) -> int:
    """The nearest positive multiple of 16."""
    return max(round(pixels / 16), 1) * 16


def _trains_on_crops(settings: Settings) -> bool:
    """Whether training uses crops: with a merge neck, but never on stored proposals."""
    return settings.model.backbone.neck == "merge" and settings.run.scheme != "fast-rcnn"


def _non_ignored_sides(db: RoiDB, short_side: int, max_size: float = math.inf) -> np.ndarray:
    return object_sides(db, short_side, max_size)[~db.objects.ignored]


def _input_sides(db: RoiDB, settings: Settings) -> np.ndarray:
    return _non_ignored_sides(db, settings.model.input.image_size, settings.model.input.max_size)


def _size_range(sides: np.ndarray) -> tuple[float, float]:
    """The √area of small objects, and of large ones."""
    sizes = np.sqrt(sides.prod(axis=1))
    small, large = np.percentile(sizes, [SMALL_PERCENTILE, LARGE_PERCENTILE])
    return float(small), float(large)


def _long_side(sides: np.ndarray) -> float:
    return float(np.percentile(sides.max(axis=1), LARGE_PERCENTILE))
