"""Choosing a run's preset, settings and initial weights, for `train`, `check` and `preview`."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import nn

from roikit import fitting, images
from roikit.batches.mirror_classes import may_flip
from roikit.checks.scan import ScannedDataset
from roikit.fitting.budget import Device
from roikit.inference.model_file import Model
from roikit.metrics.voc import object_counts
from roikit.model.backbone.pretrained import DownloadError
from roikit.roidb import RoiDB, class_names
from roikit.runtime.compute import Compute
from roikit.settings.flat import apply
from roikit.settings.presets import BASELINE
from roikit.settings.training import Settings
from roikit.training.data.splits import split
from roikit.training.planning.initial_weights import InitialWeights, read_initial_weights
from roikit.training.schedule import Clock
from roikit.utils.console import warn

_BFLOAT16_SPEEDUP = 2
_USEFUL_THREADS = 8  # more gain little on maps as small as a CPU's recipes make


class Plan(NamedTuple):
    settings: Settings
    weights: InitialWeights
    reason: str  # why this preset, if the user left that open


def describe_device(requested: Settings, processes: int = 1) -> Device:
    """The kind of device that the settings name."""
    compute = Compute.choose(requested.compute)
    speed = min(torch.get_num_threads(), _USEFUL_THREADS) / 2
    speed *= _BFLOAT16_SPEEDUP if compute.dtype == torch.bfloat16 else 1
    return Device(compute.device.type == "cuda", speed, processes)


def plan_training(
    db: RoiDB,
    given: Mapping[str, Any],
    device: Device,
    val: RoiDB | None = None,
    download: bool = True,
    clock: Clock | None = None,
    backbone: nn.Module | None = None,
) -> Plan:
    """The plan for training on `db` with the user's `given` settings. Downloads pause `clock`."""
    preset, reason = fitting.choose_preset(db, given, device)

    def read_weights(preset: str) -> InitialWeights:
        with clock.paused() if clock else nullcontext():
            return read_initial_weights(given, preset, download, backbone)

    try:
        weights = read_weights(preset)
    except DownloadError as error:
        if given.get("preset") or preset != "dino":
            raise
        preset, reason = fitting.convolutional_preset(device), "DINOv2 cannot be downloaded"
        weights = read_weights(preset)
        warn(str(error).splitlines()[0])
    # A starting detector's range suits its own images, which may come from another sensor.
    pixel_range = given.get("pixel_range") or images.fitted_pixel_range(db.paths)
    flip = given["flip"] if "flip" in given else preset == BASELINE or may_flip(db)
    values = weights.merge_settings({**given, "pixel_range": pixel_range, "flip": flip})
    is_open = given.get("validations") is None and not given.get("patience")
    if is_open and val and weights.detector and _misses_a_new_class(db, val, weights.detector):
        values["validations"] = 1  # weights from before that class was learnt could score best
    settings = fitting.resolve(db, values, device, len(val or ()))
    is_frozen = settings.model.backbone.transformer and not settings.solver.transformer_rate
    if download and is_frozen and weights.source == "none" and not weights.transformer:
        warn("the transformer is frozen, so with no --transformer-weights it stays random")
    if weights.detector or settings.run.preset != preset:
        reason = ""  # the weights have decided
    return Plan(settings, weights, reason)


def _misses_a_new_class(train: RoiDB, val: RoiDB, start: Model) -> bool:
    """Whether the validation images lack a class that the starting detector has yet to learn."""
    is_new = (class_names.lookup(train.classes, start.classes) < 0) & (object_counts(train) > 0)
    val_counts = object_counts(val.with_classes(train.classes))[: len(is_new)]
    return bool((is_new & (val_counts == 0)).any())


def dry_run(
    given: Mapping[str, Any], train: ScannedDataset, has_val: bool
) -> tuple[Settings, RoiDB]:
    """The settings and the images that a run would use. No trunk is downloaded."""
    if given.get("proposals"):
        given = {"scheme": "fast-rcnn", **given}
    requested = apply(Settings(), given)
    data = split(train, None, () if has_val else train.db.paths, requested)
    data = data.limited_to(requested.run.train_images, requested.run.seed)
    device = describe_device(requested)
    settings = plan_training(data.train.db, given, device, data.scored, download=False).settings
    return settings, data.limited_to(settings.image_limit, settings.run.seed).train.db
