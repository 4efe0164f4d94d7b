"""Named networks with their recipes, as overrides of the default settings."""

from collections.abc import Mapping
from typing import Any

from roikit.errors import SettingsError
from roikit.settings.flat import apply
from roikit.settings.model import ModelSettings
from roikit.settings.training import Settings

_FAST = {
    "trunk": "resnet18.a1_in1k",
    "neck": "merge",
    "trunk_stride": 16,
    "channels": 64,
    "pad_to": 16,
    "anchors_per_image": 64,
    "anchors_per_object": 4,
    "train_candidates": 600,
    "train_proposals": 100,
    "test_candidates": 1000,
    "test_proposals": 300,
    "rois_per_image": 48,
    "foreground_share": 0.5,
    "pool_size": 5,
    "head_width": 256,
    "class_specific_boxes": False,
    "refine_rois": True,
    "batch_size": 4,
    "brightness": 0.15,
    "optimiser": "soap",
    "learning_rate": 1e-3,
    "head_rate": 4,
    "warmup_steps": 10,
}

# `fast` with DINOv2's tokens beside the ResNet's maps. A recipe says how much of that trains.
_DINO = {
    **_FAST,
    "transformer": "dinov2-small",
    "stride": 8,
    "rois_per_image": 72,
    "foreground_share": 0.33,
    "pool_size": 7,
    "pool_samples": 1,
    "pool_margin": 0.15,
    "giou_weight": 2,
    "repeat_crowded": True,
    "learning_rate": 7e-4,
}

_PYRAMID = {"neck": "pyramid", "rois_per_image": 512, "brightness": 0.15}

# What torchvision's Faster R-CNN has, besides the defaults. It rounds its anchors' half sides.
_HALF_SIDES = [
    [(round(size / 2 / ratio**0.5), round(size / 2 * ratio**0.5)) for ratio in (0.5, 1, 2)]
    for size in (32, 64, 128, 256, 512)
]
TORCHVISION_NETWORK = {
    "image_size": 800,
    "max_size": 1333,
    "base_anchors": [[(-x, -y, x, y) for x, y in level] for level in _HALF_SIDES],
    "anchor_spacing": "spread",
    "rois_per_image": 512,
    "pool_aligned": False,
    "box_loss": "smooth-l1",
    "box_loss_beta": 1 / 9,
    "score_floor": 0.05,
}
BASELINE = "r50-fpn-1x"  # nothing of it is fitted to the data
_SCHEDULE_1X = {
    "scales": (800,),
    "batch_size": 16,
    "steps": 90_000,
    "optimiser": "sgd",
    "learning_rate": 0.02,
    "schedule": "steps",
    "drop_steps": (60_000, 80_000),
    "warmup_steps": 1000,
    "weight_decay": 1e-4,
    "bias_decay": True,
    "clip_norm": 0,
}

# The originals' end-to-end recipe for PASCAL VOC.
_CLASSIC = {
    "neck": "none",
    "stride": 16,
    "trunk_stride": 16,
    "max_size": 1000,
    "pad_to": 1,
    "anchor_sizes": (128, 256, 512),
    "anchor_ratios": (0.5, 1, 2),
    "round_anchors": True,
    "anchors_inside_only": True,
    "rpn_channels": 512,
    "train_candidates": 12000,
    "test_candidates": 6000,
    "test_proposals": 300,
    "box_loss": "smooth-l1",
    "nms_iou": 0.3,
    "batch_size": 1,
    "steps": 70_000,
    "optimiser": "caffe-sgd",
    "schedule": "steps",
    "drop_steps": (50_000,),
    "learning_rate": 1e-3,
    "warmup_steps": 0,
    "clip_norm": 0,
}
_CAFFE = {
    **_CLASSIC,
    "min_proposal_size": 16,
    "pooling": "max",
    "head_width": 4096,
    "dropout": 0.5,
    "weight_decay": 5e-4,
    "bias_rate": 2,
    "bias_decay": True,
}
_SMALL_CAFFE = {**_CAFFE, "rpn_channels": 256, "pool_size": 6}
_TENSORFLOW = {
    **_CLASSIC,
    "pooling": "crop",
    "pool_samples": 1,
    "tail": "trunk",
    "rois_per_image": 256,
    "optimiser": "sgd",
    "weight_decay": 1e-4,
}

PRESETS: dict[str, dict[str, Any]] = {
    "fast": _FAST,
    "dino": _DINO,
    "r18-fpn": {**_PYRAMID, "trunk": "resnet18.a1_in1k"},
    "r50-fpn": {**_PYRAMID, "trunk": "resnet50.a1_in1k"},
    BASELINE: {**TORCHVISION_NETWORK, **_SCHEDULE_1X, "trunk": "resnet50.tv_in1k"},
    "zf": {
        **_SMALL_CAFFE,
        "trunk": "zf",
        "frozen_stride": 0,
        "dropout_rescales": False,
        "batch_size": 2,
    },
    "vgg-m": {**_SMALL_CAFFE, "trunk": "vgg-m", "frozen_stride": 2, "second_width": 1024},
    "vgg16": {**_CAFFE, "trunk": "vgg16", "frozen_stride": 2, "batch_size": 2},
    "res50": {**_TENSORFLOW, "trunk": "resnet50.a1_in1k"},
    "res101": {**_TENSORFLOW, "trunk": "resnet101.a1_in1k"},
    "res152": {**_TENSORFLOW, "trunk": "resnet152.a1_in1k"},
    "mobile": {
        **_TENSORFLOW,
        "trunk": "mobilenetv1_100",
        "pixel_mean": (127.5,) * 3,
        "pixel_std": (127.5,) * 3,
        "frozen_stride": 0,
        "frozen_convs": 9,  # five layers, of which all but the first have two
        "pool_samples": 2,
        "trunk_decay": 4e-5,
    },
}


def preset(name: str) -> dict[str, Any]:
    if name not in PRESETS:
        raise SettingsError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    return {"preset": name, **PRESETS[name]}


def model_settings(name: str, overrides: Mapping[str, Any]) -> ModelSettings:
    return apply(Settings(), {**preset(name), **overrides}).model


def closest_preset(model: ModelSettings) -> str:
    """The name of the preset most like this network: by neck, transformer, trunk, then head."""

    def similarity(name: str) -> tuple[bool, ...]:
        other = model_settings(name, {})
        same_trunk = other.backbone.trunk.split(".")[0] == model.backbone.trunk.split(".")[0]
        same_neck = other.backbone.neck == model.backbone.neck
        same_kind = bool(other.backbone.transformer) == bool(model.backbone.transformer)
        return same_neck, same_kind, same_trunk, other.head.tail == model.head.tail, other == model

    return max(PRESETS, key=similarity)
