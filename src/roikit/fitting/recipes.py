"""The recipes of the preset `dino`, as a table. A run takes the first row that it can afford.

On a GPU the transformer is fine-tuned. On a CPU it is frozen: each image's tokens are computed
once and cached, so their cost decides how fine they can be.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from roikit.fitting import geometry
from roikit.fitting.budget import Device, standard_minutes
from roikit.roidb import RoiDB
from roikit.settings.flat import apply
from roikit.settings.training import Settings


class Recipe(NamedTuple):
    """Minutes here are those of `standard_minutes`."""

    small_object: int  # pixels across, once the images are resized
    values: Mapping[str, Any]
    min_minutes: float = 0
    min_objects: int = 0
    max_objects_per_minute: float = math.inf
    min_size: int = 0  # of the images' short side, and of the crops


_FINE_TUNED = {
    "transformer_rate": 0.5,
    "token_stride": 16,
    "middle_tokens": True,
    "cached_views": 0,
    "channels": 128,
    "head_width": 1024,
    "rois_per_image": 192,
    "anchors_per_image": 256,
    "train_candidates": 1000,
    "train_proposals": 300,
    "test_candidates": 2000,
    "batch_size": 8,
    "zoom": 1.6,
    "mosaic": 0.5,
    "colour": 0.3,
    "brightness": 0,
    "optimiser": "adamw",
    "learning_rate": 2e-4,
    "head_rate": 5,
    "warmup_steps": 100,
    "average_weights": True,
}
_TRAINED_TRUNK = {"cached_views": 1, "middle_tokens": True}
_FROZEN_TRUNK = {"cached_views": 1, "frozen_stride": 32, "trunk_stride": 8, "brightness": 0}
_REGULARISED = _FROZEN_TRUNK | {"feature_dropout": 0.2}
_WIDE = {"channels": 128, "head_width": 512}
_WHOLE_IMAGES = {"cached_views": 0, "crop": 0}  # a frozen transformer must see what detection will

RECIPES = {
    "gpu": Recipe(20, _FINE_TUNED, min_size=512),
    "long": Recipe(20, _TRAINED_TRUNK | _WIDE | {"token_stride": 14}, 30, min_objects=1000),
    "medium": Recipe(16, _TRAINED_TRUNK | {"token_stride": 18}, 15, min_objects=400),
    "few": Recipe(20, _REGULARISED | {"token_stride": 14}, 3, max_objects_per_minute=150),
    "few-short": Recipe(13, _REGULARISED | {"token_stride": 18}, max_objects_per_minute=150),
    "short": Recipe(16, _FROZEN_TRUNK | {"token_stride": 18}),
    "coarse": Recipe(13, _FROZEN_TRUNK | {"token_stride": 24, "middle_tokens": True}),
    "whole": Recipe(13, _WHOLE_IMAGES | {"token_stride": 24}, min_minutes=40),
    "brief": Recipe(11, _FROZEN_TRUNK | {"token_stride": 28}),
}

_MIN_IMAGES_PER_MINUTE = 150
_TOKENS_PER_MINUTE = 130_000  # that DINOv2-small computes, with the trunk's maps beside them
_TOKEN_SHARE, _BRIEF_TOKEN_SHARE = 0.42, 0.7  # of the budget, at most
_OVERHEAD_TOKENS = 50  # what reading the weights costs, for each image
_ATTENTION_TOKENS = 1500  # in an image, at which attention costs as much as the rest
_MAX_TOKENS, _MAX_GPU_TOKENS = 1600, 4096  # in an image; a larger one gets a larger token stride
_MAX_VIEWS = 4
_WIDTHS = {"base": 2, "large": 2.7}  # as multiples of a small ViT's
_TOKEN_BYTES, _TRUNK_BYTES_PER_PIXEL = 768, 4


def choose(db: RoiDB, settings: Settings, given: Mapping[str, Any], device: Device) -> str | None:
    """The name of the first recipe that suits the run, or None if it can afford none."""
    if settings.run.recipe:
        return settings.run.recipe
    if device.is_gpu and not given.get("cached_views"):
        return "gpu"
    if given.get("cached_views") == 0 or settings.solver.transformer_rate:
        return "whole"
    minutes, objects = standard_minutes(db, settings, device), (~db.objects.ignored).sum()
    for name, recipe in RECIPES.items():
        has_enough = minutes >= recipe.min_minutes and objects >= recipe.min_objects
        if name == "gpu" or not has_enough or objects > recipe.max_objects_per_minute * minutes:
            continue
        if recipe.values["cached_views"] and settings.augment.moves_objects:
            continue
        planned = apply(settings, values(name, db, settings, given, device))
        if _is_affordable(name, db, planned, device):
            return name
    return None


def cheapest(settings: Settings) -> str:
    """The name of the recipe for a run that insists on a transformer, but can afford none."""
    return "whole" if settings.augment.moves_objects else "brief"


def values(
    name: str, db: RoiDB, settings: Settings, given: Mapping[str, Any], device: Device
) -> dict[str, Any]:
    """A recipe's settings for this dataset and budget, under those that are `given`."""
    recipe = RECIPES[name]
    size = geometry.size_for_small_objects(db, settings, recipe.small_object)
    size = geometry.given_image_size(given) or max(size, recipe.min_size)
    most_tokens = _MAX_GPU_TOKENS if name == "gpu" else _MAX_TOKENS
    least_stride = math.ceil(math.sqrt(geometry.mean_pixels(db, size) / most_tokens))
    chosen = {**recipe.values, "recipe": name, "image_size": size}
    chosen["token_stride"] = max(chosen["token_stride"], least_stride)
    if "trunk_stride" in chosen:
        chosen["trunk_stride"] = max(chosen["trunk_stride"], settings.model.backbone.stride)
    if recipe.values.get("zoom"):  # in place of the jitter of scales, and on crops that fill a GPU
        chosen["scales"] = [size]
        planned = apply(settings, {**chosen, **given})
        planned = apply(planned, geometry.scales(db, planned, settled=chosen) | {**given})
        chosen["crop"] = max(geometry.crop_side(db, planned), min(size, recipe.min_size))
    if recipe.values["cached_views"]:
        chosen |= _cache_plan(name, db, apply(settings, {**chosen, **given}), device)
    return {**chosen, **given}


def _cache_plan(name: str, db: RoiDB, settings: Settings, device: Device) -> dict[str, int]:
    """The number of cached views for each image or, under `brief`, of images for each minute."""
    if name != "brief":
        views = _affordable_views(db, settings, device, _TOKEN_SHARE) // len(db)
        return {"cached_views": min(max(views, 1), _MAX_VIEWS)}
    if not settings.budget.minutes:
        return {}
    images = _affordable_views(db, settings, device, _TOKEN_SHARE) / settings.budget.minutes
    return {"images_per_minute": max(int(images), _MIN_IMAGES_PER_MINUTE)}


def _is_affordable(name: str, db: RoiDB, settings: Settings, device: Device) -> bool:
    if not settings.run.cached_views:  # each step runs the transformer, so minutes must bound it
        return bool(settings.budget.minutes)
    views = min(len(db), settings.image_limit or len(db)) * settings.run.cached_views
    share = _BRIEF_TOKEN_SHARE if name == "brief" else _TOKEN_SHARE
    return views <= _affordable_views(db, settings, device, share)


def _affordable_views(db: RoiDB, settings: Settings, device: Device, share: float) -> int:
    """The number of views whose features fit in this share of the budget, and in the cache."""
    backbone = settings.model.backbone
    width = next((_WIDTHS[word] for word in _WIDTHS if word in backbone.transformer), 1)
    pixels = geometry.mean_pixels(db, settings.model.input.image_size)
    tokens = pixels / backbone.token_stride**2
    cost = (tokens + _OVERHEAD_TOKENS) * width * (width + tokens / _ATTENTION_TOKENS)
    size = tokens * width * _TOKEN_BYTES * (1 + backbone.middle_tokens)
    size += pixels * _TRUNK_BYTES_PER_PIXEL * settings.caches_trunk
    in_time = share * standard_minutes(db, settings, device) * _TOKENS_PER_MINUTE / cost
    return int(min(in_time, settings.process.feature_cache_mb * 2**20 / size))
