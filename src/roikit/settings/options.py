"""Declaring a setting once: its type and range, its default, and its line of help."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import field, fields, replace
from pathlib import PurePath
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from roikit.errors import SettingsError

Section = TypeVar("Section", bound=Any)

Count = Annotated[int, Meta(ge=0, le=2**62)]
PositiveCount = Annotated[int, Meta(ge=1, le=2**31)]
Pixels = Annotated[int, Meta(ge=16, le=16384)]
Share = Annotated[float, Meta(ge=0, le=1)]
PositiveShare = Annotated[float, Meta(gt=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
NonNegative = Annotated[float, Meta(ge=0, le=1e9)]
NOT_EMPTY = Meta(min_length=1)


def option(default: Any, help: str) -> Any:
    """A setting with a flag. Plain fields hold facts that presets and importers fill in."""
    return field(default=default, metadata={"help": help})


def updated(section: Section, values: Mapping[str, Any]) -> Section:
    """`section` with those of `values` that belong to it, each checked against its type."""
    changes = {
        item.name: _checked(item.name, values[item.name], item.type)
        for item in fields(section)
        if item.name in values
    }
    return replace(section, **changes)


def make(section_type: type[Section], values: Mapping[str, Any]) -> Section:
    """One section from keyword arguments, all of which must belong to it."""
    refuse_unknown(values, [item.name for item in fields(section_type)])
    return updated(section_type(), values)


def refuse_unknown(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise SettingsError(f"unknown setting {name!r}{hint}")


def _checked(name: str, value: Any, declared: Any) -> Any:
    try:
        return msgspec.convert(_plain(value), declared, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(f"{name} cannot be {value!r}: {error}") from None


def _plain(value: Any) -> Any:
    """Paths, ranges and numpy values as the built-in types that they stand for."""
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
