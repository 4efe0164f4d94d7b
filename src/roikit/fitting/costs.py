"""Rough costs in GFLOP, which let a recipe be fitted to a budget before anything has run."""

import math
from typing import NamedTuple

import numpy as np

from roikit.roidb import RoiDB
from roikit.settings.model import BackboneSettings, ModelSettings
from roikit.settings.training import Settings

PREPARATION_SHARE = 0.42  # of the budget, at most, for cached features
STARTUP_SECONDS = 12  # to import torch, check the images and save the model
NOMINAL_STEP_GFLOP = 25  # what a step counts as, so that a budget in steps ignores the machine
NOMINAL_GPU_STEP_GFLOP = 400

# ResNet-18's cost for each pixel, up to each stride.
_TRUNK_FLOP = {0: 0, 2: 5e3, 4: 28e3, 8: 45e3, 16: 61e3, 32: 77e3}
# The neck, RPN and head in training, for each crop and each pixel, with Python's overhead.
_HEAD_GFLOP, _HEAD_FLOP = 1.5, 25e3
_ATTENTION_SLOWNESS = 1.5  # beside the matrix products around it
_VIT_SIZES = {"small": (384, 12), "base": (768, 12), "large": (1024, 24), "so400m": (1152, 27)}
_VIT_SIZES |= {"huge": (1280, 32), "giant": (1536, 40)}  # width and depth


class Device(NamedTuple):
    is_gpu: bool = False
    gflops: float = 150.0  # per second; it counts only under a budget in minutes


def budget_gflop(db: RoiDB, settings: Settings, device: Device) -> float:
    """All the arithmetic that the run's budget pays for."""
    budget = settings.budget
    if budget.minutes:
        return max(60 * budget.minutes - STARTUP_SECONDS, 1) * device.gflops
    step = NOMINAL_GPU_STEP_GFLOP if device.is_gpu else NOMINAL_STEP_GFLOP
    return steps(len(db), settings) * step


def steps(num_images: int, settings: Settings) -> float:
    """The length of a run whose budget is in steps or epochs."""
    budget = settings.budget
    return budget.steps or (budget.epochs or 0) * num_images / settings.batches.batch_size


def mean_pixels(db: RoiDB, short_side: float, max_size: float = math.inf) -> float:
    """The mean area of the images once they are resized."""
    scales = np.minimum(short_side / db.sizes.min(axis=1), max_size / db.sizes.max(axis=1))
    return float(np.mean(db.sizes.prod(axis=1) * scales**2))


def cached_view(db: RoiDB, settings: Settings) -> tuple[float, float]:
    """The GFLOP and the bytes of one image's cached features."""
    backbone, pixels = settings.model.backbone, _input_pixels(db, settings.model)
    width = _vit_size(backbone)[0] * (1 + backbone.middle_tokens)
    trunk_values = sum(16 / stride for stride in backbone.stage_strides)  # for each pixel
    size = 2 * pixels * (width / backbone.token_stride**2 + trunk_values)
    return _forward_gflop(pixels, backbone), size


def detection_gflop(db: RoiDB, model: ModelSettings) -> float:
    """Detecting in one of the dataset's images."""
    return _forward_gflop(_input_pixels(db, model), model.backbone) + 3 * _HEAD_GFLOP


def step_gflop(db: RoiDB, settings: Settings) -> float:
    """One training step. A layer's backward pass costs twice its forward one."""
    backbone, batches = settings.model.backbone, settings.batches
    pixels = min(_input_pixels(db, settings.model), batches.crop**2 or math.inf)
    frozen = max(stride for stride in _TRUNK_FLOP if stride <= backbone.frozen_stride)
    whole = _TRUNK_FLOP[backbone.trunk_stride]
    trunk = pixels * (whole + 2 * max(whole - _TRUNK_FLOP[frozen], 0)) / 1e9
    head = _HEAD_GFLOP + pixels * _HEAD_FLOP / 1e9
    if not settings.run.cached_views:
        return batches.batch_size * (_transformer_gflop(pixels, backbone) + trunk + head)
    return batches.batch_size * (head if backbone.is_trunk_frozen else trunk + head)


def validation_in_steps(val: RoiDB, settings: Settings) -> float:
    """How many training steps take as long as one validation."""
    if settings.model.backbone.neck != "merge":  # whole images, so about a step for each batch
        return len(val) / settings.batches.batch_size
    return len(val) * detection_gflop(val, settings.model) / step_gflop(val, settings)


def _input_pixels(db: RoiDB, model: ModelSettings) -> float:
    return mean_pixels(db, model.input.image_size, model.input.max_size)


def _forward_gflop(pixels: float, backbone: BackboneSettings) -> float:
    return pixels * _TRUNK_FLOP[backbone.trunk_stride] / 1e9 + _transformer_gflop(pixels, backbone)


def _transformer_gflop(pixels: float, backbone: BackboneSettings) -> float:
    width, depth = _vit_size(backbone)
    tokens = pixels / backbone.token_stride**2
    return depth * (24 * tokens * width**2 + 4 * tokens**2 * width * _ATTENTION_SLOWNESS) / 1e9


def _vit_size(backbone: BackboneSettings) -> tuple[int, int]:
    """The transformer's width and depth, going by its name."""
    if not backbone.transformer:
        return 0, 0
    named = [size for word, size in _VIT_SIZES.items() if word in backbone.transformer]
    return named[0] if named else _VIT_SIZES["small"]
