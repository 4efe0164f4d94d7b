"""Nested settings as one flat mapping, and as a TOML file."""

import tomllib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import tomli_w

from roikit.errors import DataError, SettingsError
from roikit.settings.options import Section, refuse_unknown, updated
from roikit.settings.training import Budget, Settings
from roikit.utils.files import StrPath, read_text, write_text

VERSION = 1


def flatten(settings: Any) -> dict[str, Any]:
    flat = {}
    for item in fields(settings):
        value = getattr(settings, item.name)
        flat.update(flatten(value) if is_dataclass(value) else {item.name: value})
    return flat


def apply(settings: Section, values: Mapping[str, Any]) -> Section:
    """`settings` with each of `values` set in every section that has that name."""
    refuse_unknown(values, flatten(settings))
    return _apply(settings, values)


def overlay(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Both sets of values, `upper` winning. A budget in any unit replaces the lower one."""
    units = flatten(Budget())
    has_budget = any(upper.get(unit) is not None for unit in units)
    kept = {name: value for name, value in lower.items() if not (has_budget and name in units)}
    return {**kept, **upper}


def gather(config: StrPath | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """All that the user chose, checked: the config file's values with `flags` over them."""
    given = overlay(read_config(config) if config else {}, flags)
    checked = flatten(apply(Settings(), given))
    return {name: checked[name] for name in given}


def read_config(path: StrPath) -> dict[str, Any]:
    try:
        written = tomllib.loads(read_text(path))
        values = {name.replace("-", "_"): value for name, value in written.items()}
        if values.pop("version", VERSION) != VERSION:
            raise SettingsError(f"this roikit reads settings of version {VERSION}; upgrade it")
        for name, value in values.items():
            if isinstance(value, dict):
                raise SettingsError(f"settings have no sections; remove the line [{name}]")
        checked = flatten(apply(Settings(), values))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise DataError.of("bad-config", path, f"not valid TOML: {error}") from None
    except SettingsError as error:
        raise DataError.of("bad-config", path, str(error)) from None
    return {name: checked[name] for name in values}


def write_config(path: StrPath, values: Mapping[str, Any]) -> None:
    present = {name: value for name, value in values.items() if value is not None}
    write_text(path, tomli_w.dumps({"version": VERSION, **present}))


def _apply(settings: Section, values: Mapping[str, Any]) -> Section:
    sections = {name: part for name, part in vars(settings).items() if is_dataclass(part)}
    if not sections:
        return updated(settings, values)
    return replace(settings, **{name: _apply(part, values) for name, part in sections.items()})
