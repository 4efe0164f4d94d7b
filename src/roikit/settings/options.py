"""Declaring a setting once: its type and range, its default, and its line of help."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import field, fields, replace
from pathlib import PurePath
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from roikit.errors import SettingsError
from roikit.utils import limits

Section = TypeVar("Section", bound=Any)

Count = Annotated[int, Meta(ge=0, le=2**62)]
PositiveCount = Annotated[int, Meta(ge=1, le=2**31)]
ImageSide = Annotated[int, Meta(ge=16, le=16384)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
PositiveFraction = Annotated[float, Meta(gt=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
NonNegative = Annotated[float, Meta(ge=0, le=1e9)]
NOT_EMPTY = Meta(min_length=1)
BatchSize = Annotated[int, Meta(ge=1, le=limits.BATCH_SIZE)]
Workers = Annotated[int, Meta(ge=0, le=limits.WORKERS)]
PixelRange = tuple[Annotated[float, Meta(ge=-1e30, le=1e30)], ...]


def option(default: Any, help: str) -> Any:
    """A common setting, which --help lists. A plain field has a flag that only the manual lists."""
    return field(default=default, metadata={"help": help})


def internal(default: Any) -> Any:
    """A setting with no flag. Presets, importers and the originals' configs set it."""
    return field(default=default, metadata={"internal": True})


def check_pixel_range(values: PixelRange) -> None:
    if values and not (len(values) == 2 and values[0] < values[1]):
        raise SettingsError(f"pixel_range must be a low and a higher value, not {values}")


def updated(section: Section, values: Mapping[str, Any]) -> Section:
    """`section` with those of `values` that belong to it, each checked against its type."""
    changes = {}
    for setting in fields(section):
        if setting.name in values:
            changes[setting.name] = _convert(setting.name, values[setting.name], setting.type)
    return replace(section, **changes)


def make_section(section_type: type[Section], values: Mapping[str, Any]) -> Section:
    """One section from keyword arguments, all of which must belong to it."""
    reject_unknown(values, [setting.name for setting in fields(section_type)])
    return updated(section_type(), values)


def reject_unknown(names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            similar = difflib.get_close_matches(name, known, n=1)
            hint = f"; did you mean {similar[0]}?" if similar else ""
            raise SettingsError(f"unknown setting {name!r}{hint}")


def _convert(name: str, value: Any, declared_type: Any) -> Any:
    try:
        return msgspec.convert(_to_builtin(value), declared_type, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(f"{name} cannot be {value!r}: {error}") from None


def _to_builtin(value: Any) -> Any:
    """Paths, ranges and numpy values as the built-in types that msgspec accepts."""
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple | range):
        return [_to_builtin(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
