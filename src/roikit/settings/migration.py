"""Migrating the settings in an earlier release's model, checkpoint or config file."""

from collections.abc import Mapping
from typing import Any

from roikit.utils.console import warn

_RENAMED = {"anchor_claims": "anchors_per_object", "hold_back": "val_fraction"}
# The settings that became constants, with the values that the presets gave them, and still do.
_RETIRED = {"handed_on_proposals": (500, 2000), "rpn_deviation": (0.06, 0.01)}
# The settings that came with each version, at the values that runs had until then.
_ADDED: dict[int, dict[str, Any]] = {
    2: {"refine_rois": False},
    3: {
        "antialias_positions": True,
        "average_weights": False,
        "colour": 0,
        "images_per_minute": 0,
        "mosaic": 0,
        "transformer_rate": 0,
        "zoom": 1,
    },
}


def migrated(values: Mapping[str, Any], version: int) -> dict[str, Any]:
    """The `values` of a file of this version, under today's names and with what they implied."""
    current: dict[str, Any] = {}
    for added_in, old_values in _ADDED.items():
        current |= old_values if version < added_in else {}
    for name, value in values.items():
        if name not in _RETIRED:
            current[_RENAMED.get(name, name)] = value
        elif value not in _RETIRED[name]:
            warn(f"{name} is no longer a setting, so its value {value} is not used")
    return current
