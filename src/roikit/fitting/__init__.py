"""Settings computed from a dataset's boxes and the budget, so that nobody has to choose them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from roikit import boxes
from roikit.roidb import RoiDB
from roikit.settings.flat import apply, flatten, overlay
from roikit.settings.model import ModelSettings
from roikit.settings.presets import preset
from roikit.settings.training import Budget, Settings

SMALL_PERCENTILE, LARGE_PERCENTILE = 5, 95
SCALE_JITTER = (0.8, 0.9, 1.0, 1.1, 1.2)

# By neck: the √area that resizing should give small objects, and the short sides allowed.
_SMALL_OBJECT_PIXELS = {"merge": 20, "pyramid": 32}
_IMAGE_SIZES = {"merge": (224, 1024), "pyramid": (480, 800)}
# Training on crops costs the same at any image size, for as long as objects fit in them.
_MIN_CROP, _LONG_OBJECT_PIXELS = 160, 96
_PYRAMID_TOP_STRIDE = 64
_LIMIT_PER_OBJECT = {"test_candidates": 32, "test_proposals": 4, "max_detections": 2}


def resolve(db: RoiDB, given: Mapping[str, Any]) -> Settings:
    """The preset, then the `given` values, then a fitted value for whatever both leave open."""
    preset_values = preset(given.get("preset") or "fast")
    if given.get("weights") == "none":  # random weights are not worth freezing
        preset_values |= {"frozen_stride": 0, "frozen_convs": 0}
    explicit = overlay(
        preset_values, {name: value for name, value in given.items() if value is not None}
    )
    settings = apply(Settings(), explicit)
    for rule in (_budget, _validation, _image_size, _scales, _crop, _stride, _anchors):
        settings = _fill_in(settings, rule(db, settings, explicit), explicit)
    return _fill_in(
        settings, _detection_limits(db, settings), given
    )  # a preset's limits may be raised


def describe(model: ModelSettings) -> str:
    """The fitted sizes, as a phrase for the user."""
    sizes = " ".join(f"{size:g}" for size in model.rpn.anchor_sizes)
    ratios = " ".join(f"{ratio:g}" for ratio in model.rpn.anchor_ratios)
    return (
        f"image size {model.input.image_size} (at most {model.input.max_size}), "
        f"stride {model.backbone.stride}, anchor sizes {sizes}, ratios {ratios}"
    )


def object_sides(db: RoiDB, short_side: int, max_size: float = math.inf) -> np.ndarray:
    """(M, 2) widths and heights of all objects, once their images are resized."""
    scales = np.minimum(short_side / db.sizes.min(axis=1), max_size / db.sizes.max(axis=1))
    return np.asarray(boxes.sides(db.objects.boxes) * scales[db.object_image_rows(), None])


def _fill_in(settings: Settings, fitted: Mapping[str, Any], fixed: Mapping[str, Any]) -> Settings:
    return apply(settings, {name: fitted[name] for name in fitted if fixed.get(name) is None})


def _non_ignored_sides(db: RoiDB, short_side: int, max_size: float = math.inf) -> np.ndarray:
    return object_sides(db, short_side, max_size)[~db.objects.ignored]


def _size_range(sides: np.ndarray) -> tuple[float, float]:
    sizes = np.sqrt(sides.prod(axis=1))
    small, large = np.percentile(sizes, [SMALL_PERCENTILE, LARGE_PERCENTILE])
    return float(small), float(large)


def _budget(db: RoiDB, settings: Settings, explicit: Mapping[str, Any]) -> dict[str, Any]:
    """The default budget: 12 epochs, but at least 1,000 steps and, for `fast`, at most 3,000."""
    if settings.budget != Budget():
        return {}
    steps = max(12 * len(db) // settings.batches.batch_size, 1000)
    return {"steps": min(steps, 3000) if settings.run.preset == "fast" else steps}


def _image_size(db: RoiDB, settings: Settings, explicit: Mapping[str, Any]) -> dict[str, Any]:
    """The short side at which small objects are visible, or more if crops make that free."""
    if "scales" in explicit:
        return {"image_size": round(float(np.median(settings.batches.scales)))}
    neck = settings.model.backbone.neck
    if neck == "none":
        return {}
    lowest, highest = _IMAGE_SIZES[neck]
    relative_sides = _non_ignored_sides(db, short_side=1)
    size = _SMALL_OBJECT_PIXELS[neck] / _size_range(relative_sides)[0]
    if _trains_on_crops(settings):
        native_size = np.median(db.sizes.min(axis=1))
        size = max(size, min(_LONG_OBJECT_PIXELS / _long_side(relative_sides), native_size))
    return {"image_size": _rounded(min(max(size, lowest), highest), 16)}


def _scales(db: RoiDB, settings: Settings, explicit: Mapping[str, Any]) -> dict[str, Any]:
    size = settings.model.input.image_size
    if settings.model.backbone.neck == "none":
        return {"scales": [size]}
    scales = sorted({_rounded(size * k, 16) for k in SCALE_JITTER})
    elongation = np.percentile(db.sizes.max(axis=1) / db.sizes.min(axis=1), 90)
    largest = max(settings.batches.scales if "scales" in explicit else scales)
    return {"scales": scales, "max_size": _rounded(largest * min(elongation, 4), 16)}


def _crop(db: RoiDB, settings: Settings, explicit: Mapping[str, Any]) -> dict[str, Any]:
    if not _trains_on_crops(settings):
        return {}
    side = max(_rounded(1.05 * _long_side(_input_sides(db, settings)), 16), _MIN_CROP)
    return {"crop": side if side < settings.batches.max_size else 0}


def _trains_on_crops(settings: Settings) -> bool:
    """Whether training uses crops: with a merge neck, but never on stored proposals."""
    return settings.model.backbone.neck == "merge" and settings.run.scheme != "fast-rcnn"


def _long_side(sides: np.ndarray) -> float:
    return float(np.percentile(sides.max(axis=1), LARGE_PERCENTILE))


def _stride(db: RoiDB, settings: Settings, explicit: Mapping[str, Any]) -> dict[str, Any]:
    """A finer map only where small objects would fall between the cells."""
    small, _ = _size_range(_input_sides(db, settings))
    if settings.model.backbone.neck == "pyramid":
        return {"stride": 8 if small >= 64 else 4}
    return {"stride": 8 if small >= 12 else 4}


def _anchors(db: RoiDB, settings: Settings, explicit: Mapping[str, Any]) -> dict[str, Any]:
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


def _detection_limits(db: RoiDB, settings: Settings) -> dict[str, Any]:
    """Limits on proposals and detections, raised until the most crowded image fits."""
    current, max_objects = flatten(settings), int(np.diff(db.offsets).max())
    return {
        name: max(current[name], each * max_objects) for name, each in _LIMIT_PER_OBJECT.items()
    }


def _validation(db: RoiDB, settings: Settings, explicit: Mapping[str, Any]) -> dict[str, Any]:
    """Fewer, smaller validations under a budget in minutes. Early stopping keeps them all."""
    minutes, run = settings.budget.minutes, settings.run
    if not minutes:
        return {}
    times = run.validations if run.patience else min(max(round(minutes), 2), run.validations)
    return {"validations": times, "val_images": min(max(round(16 * minutes), 24), run.val_images)}


def _input_sides(db: RoiDB, settings: Settings) -> np.ndarray:
    return _non_ignored_sides(db, settings.model.input.image_size, settings.model.input.max_size)


def _rounded(value: float, multiple: int) -> int:
    return max(round(value / multiple), 1) * multiple
