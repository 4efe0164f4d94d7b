"""Nested settings as one flat mapping, and as a TOML file."""

import tomllib
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from typing import Any

import tomli_w

from roikit.errors import DataError, SettingsError
from roikit.settings.migration import migrated, warn_of_retired
from roikit.settings.options import Section, reject_unknown, updated
from roikit.settings.training import Budget, Settings
from roikit.utils.files import StrPath, read_text
from roikit.utils.outputs import write_text

VERSION = 3


def flatten(settings: Any) -> dict[str, Any]:
    """Every setting's value by name, from all nested sections."""
    flat: dict[str, Any] = {}
    for name, value in vars(settings).items():
        flat.update(flatten(value) if is_dataclass(value) else {name: value})
    return flat


def apply(settings: Section, values: Mapping[str, Any]) -> Section:
    """`settings` with each of `values` set in every section that has that name."""
    reject_unknown(values, flatten(settings))
    return _apply(settings, values)


def overlay(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """The merged values, where `upper` overrides `lower`. A budget overrides any other unit."""
    units = flatten(Budget())
    has_budget = any(upper.get(unit) is not None for unit in units)
    kept = {name: value for name, value in lower.items() if not (has_budget and name in units)}
    return {**kept, **upper}


def user_settings(config: StrPath | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The user's validated settings: the config file's values, overridden by `flags`."""
    return _validated(overlay(read_config(config) if config else {}, flags))


def read_config(path: StrPath) -> dict[str, Any]:
    try:
        document = tomllib.loads(read_text(path))
        values = {name.replace("-", "_"): value for name, value in document.items()}
        version = values.pop("version", VERSION)
        if version not in range(1, VERSION + 1):
            raise SettingsError(f"this roikit reads settings up to version {VERSION}; upgrade it")
        for name, value in values.items():
            if isinstance(value, dict):
                raise SettingsError(f"settings have no sections; remove the line [{name}]")
        settings = _validated(migrated(values, version))
        warn_of_retired(values | settings)
        return settings
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise DataError.of("bad-config", path, f"not valid TOML: {error}") from None
    except SettingsError as error:
        raise DataError.of("bad-config", path, str(error)) from None


def write_config(path: StrPath, values: Mapping[str, Any]) -> None:
    present = {name: value for name, value in values.items() if value is not None}
    write_text(path, tomli_w.dumps({"version": VERSION, **present}))


def is_run_config(path: StrPath) -> bool:
    """Whether the file is just as a run's settings are written, with nothing typed into it."""
    try:
        document = tomllib.loads(text := read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError, DataError):
        return False
    return {"version", "pixel_mean"} <= document.keys() and text == tomli_w.dumps(document)


def _validated(values: Mapping[str, Any]) -> dict[str, Any]:
    converted = flatten(apply(Settings(), values))
    return {name: converted[name] for name in values}


def _apply(settings: Section, values: Mapping[str, Any]) -> Section:
    sections = {name: part for name, part in vars(settings).items() if is_dataclass(part)}
    if not sections:
        return updated(settings, values)
    return replace(settings, **{name: _apply(part, values) for name, part in sections.items()})
