"""Settings computed from the dataset, the budget and the device, so that nobody has to choose."""

from collections.abc import Mapping
from typing import Any

from roikit.fitting import budget, geometry, recipes
from roikit.fitting.budget import Device
from roikit.fitting.geometry import object_sides
from roikit.roidb import RoiDB
from roikit.settings.data import WHOLE_IMAGES
from roikit.settings.flat import apply, overlay
from roikit.settings.presets import BASELINE, preset
from roikit.settings.training import Settings

__all__ = ["choose_preset", "convolutional_preset", "describe", "object_sides", "resolve"]

_TRUNK_OBJECTS = 400  # from which training a ResNet pays


def choose_preset(db: RoiDB, given: Mapping[str, Any], device: Device) -> tuple[str, str]:
    """The preset that should give the best detector and, unless the user chose, the reason."""
    requested = apply(Settings(), given)
    run = requested.run
    if run.preset:
        return run.preset, ""
    if requested.model.backbone.transformer or run.transformer_weights or run.recipe:
        return "dino", ""
    excluding_dino = {
        "these weights": run.weights != "imagenet",
        "this scheme": run.scheme != "end-to-end",
        "a trunk or neck of your choice": any(map(given.get, ("trunk", "neck"))),
        "your backbone": "backbone" in run.custom,
        "your transform": "transform" in run.custom and not device.is_gpu,  # nothing can be cached
    }
    if cause := next(filter(excluding_dino.get, excluding_dino), None):
        return convolutional_preset(device), f"dino is not the default with {cause}"

    # Where `fast` sees every object clearly in its smallest crop, it is not short of steps. Given
    # enough objects, it then learns finer detail than DINOv2's tokens hold.
    has_enough = (~db.objects.ignored).sum() >= _TRUNK_OBJECTS
    is_alike = geometry.fits_smallest_crop(db, apply(Settings(), preset("fast")))
    if has_enough and is_alike and not device.is_gpu:
        reason = "the objects are many and alike in size, so a trained ResNet should do best"
        return "fast", f"{reason}; --preset dino is the other choice"

    given = _without_nones(given)
    if recipes.choose(db, apply(Settings(), overlay(preset("dino"), given)), given, device) is None:
        return "fast", "DINOv2 would be too slow on these images; --preset dino insists on it"
    return "dino", "DINOv2 should learn the most here; --preset fast detects faster"


def convolutional_preset(device: Device) -> str:
    return "r50-fpn" if device.is_gpu else "fast"


def resolve(
    db: RoiDB, given: Mapping[str, Any], device: Device | None = None, num_val_images: int = 0
) -> Settings:
    """A run's final settings: the preset's, then those `given`, and fitted values for the rest."""
    device, given = device or Device(), _without_nones(given)
    if given.get("weights") == "none":  # random weights are not worth freezing
        given = {"frozen_stride": 0, "frozen_convs": 0, **given}
    values = overlay(preset(given.get("preset") or "fast"), given)
    if values["preset"] == BASELINE:  # nothing is fitted, but given sizes replace its own
        values |= {"base_anchors": ()} if given.keys() & {"anchor_sizes", "anchor_ratios"} else {}
        values |= {"scales": (given["image_size"],)} if "image_size" in given else {}
    else:
        values = _fitted_to_data(db, values, given, device)
    settings = apply(Settings(), values | given)
    for_device = budget.validation(settings, device, num_val_images)
    for_device["batch_size"] = max(settings.batches.batch_size, device.processes)
    return apply(settings, for_device | given)


def _fitted_to_data(
    db: RoiDB, values: dict[str, Any], given: Mapping[str, Any], device: Device
) -> dict[str, Any]:
    """`values` with a recipe, a length, and the sizes that suit the objects."""

    def current() -> Settings:
        return apply(Settings(), values)

    # Each rule sees what those before it have settled. Those under `|=` override the preset.
    if current().model.backbone.transformer:
        if current().run.scheme == "fast-rcnn":
            given = {**WHOLE_IMAGES, **given}
        name = recipes.choose(db, current(), given, device) or recipes.cheapest(current())
        values |= recipes.values(name, db, current(), given, device)
    values |= budget.default_length(db, current())
    if size := geometry.given_image_size(values):
        values |= {"image_size": size}
    else:
        values |= geometry.image_size(db, current(), budget.is_short_budget(current(), device))
    values = geometry.scales(db, current(), values) | values
    for rule in (geometry.crop, geometry.stride, geometry.anchors):
        values = rule(db, current()) | values
    for rule in (geometry.head_context, geometry.detection_limits):
        values |= rule(db, current())
    return values


def describe(settings: Settings) -> str:
    """The fitted settings, as a phrase for the user."""
    model, backbone = settings.model, settings.model.backbone
    sizes = " ".join(f"{size:g}" for size in model.rpn.anchor_sizes)
    ratios = " ".join(f"{ratio:g}" for ratio in model.rpn.anchor_ratios)
    parts = [f"image size {model.input.image_size} (at most {model.input.max_size})"]
    parts += [f"crops of {settings.batches.crop}"] if settings.batches.crop else []
    parts += [f"batches of {settings.batches.batch_size}", f"stride {backbone.stride}"]
    parts += ["flips" if settings.batches.flip else "no flips"]
    if backbone.transformer:
        trunk = "frozen" if backbone.is_trunk_frozen else "training"
        parts.insert(0, f"the recipe {settings.run.recipe}")
        parts += [f"token stride {backbone.token_stride}", f"the trunk {trunk}"]
        parts += ["the transformer training"] if settings.solver.transformer_rate else []
    if model.input.pixel_range:
        parts += ["pixel range {:g} to {:g}".format(*model.input.pixel_range)]
    return ", ".join([*parts, f"anchor sizes {sizes}", f"ratios {ratios}"])


def _without_nones(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
