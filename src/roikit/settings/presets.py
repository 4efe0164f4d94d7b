"""Named networks with their recipes, as values laid over the defaults."""

from typing import Any

from roikit.errors import SettingsError

_FAST = {
    "trunk": "resnet18.a1_in1k",
    "neck": "merge",
    "trunk_stride": 16,
    "channels": 64,
    "pad_to": 16,
    "train_candidates": 1000,
    "train_proposals": 300,
    "test_candidates": 1000,
    "test_proposals": 300,
    "foreground_share": 0.5,
    "pool_size": 5,
    "head_width": 256,
    "class_specific_boxes": False,
    "learning_rate": 1e-3,
    "warmup_steps": 30,
    "brightness": 0.15,
}

_PYRAMID = {"neck": "pyramid", "rois_per_image": 512, "brightness": 0.15}

PRESETS: dict[str, dict[str, Any]] = {
    "fast": _FAST,
    "r18-fpn": {**_PYRAMID, "trunk": "resnet18.a1_in1k"},
    "r50-fpn": {**_PYRAMID, "trunk": "resnet50.a1_in1k"},
}


def preset(name: str) -> dict[str, Any]:
    if name not in PRESETS:
        raise SettingsError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    return {"preset": name, **PRESETS[name]}
