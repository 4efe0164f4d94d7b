"""Migrating the settings in an earlier release's model, checkpoint or config file."""

from collections.abc import Mapping
from typing import Any

from roikit.utils.console import warn

_RENAMED = {"anchor_claims": "anchors_per_object", "hold_back": "val_fraction"}
_RETIRED = ("handed_on_proposals", "rpn_deviation")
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
    return current


def warn_of_retired(config: Mapping[str, Any]) -> None:
    """Warn of each retired setting, unless the config itself shows that its value still applies."""
    in_force = {}
    if "neck" in config:
        in_force["rpn_deviation"] = 0.06 if config["neck"] == "merge" else 0.01
    if "train_proposals" in config:
        in_force["handed_on_proposals"] = max(config["train_proposals"], 500)
    for name in _RETIRED:
        if name in config and config[name] != in_force.get(name):
            warn(f"{name} is no longer a setting, so its value {config[name]} is not used")
