"""Flags derived from the settings' dataclasses, so that nothing is declared twice."""

import argparse
from collections.abc import Iterator
from dataclasses import Field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from roikit.settings.flat import flatten, gather
from roikit.settings.options import Section, updated
from roikit.settings.training import ComputeSettings, Settings

if TYPE_CHECKING:
    from roikit.inference import Detector


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="a folder, an annotation file or a classic name"
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a run folder, a model file or a .caffemodel"
    )
    add_classes(parser)


def add_classes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--classes", nargs="+", metavar="NAME", help="a .caffemodel's classes; by default PASCAL's"
    )


def detector_from(parsed: argparse.Namespace) -> "Detector":
    from roikit.inference import Detector

    compute = section_from(parsed, ComputeSettings())
    return Detector.load(parsed.model, compute.device, compute.precision, parsed.classes)


def add_recipe(parser: argparse.ArgumentParser) -> None:
    """All the settings of a run, by flag and by file."""
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings; flags win")
    add_settings(parser, Settings())


def recipe_from(parsed: argparse.Namespace) -> dict[str, Any]:
    return gather(parsed.config, typed_values(parsed, Settings()))


def add_settings(parser: argparse.ArgumentParser, settings: Any) -> None:
    """One flag for each option. A flag that is not typed leaves no value behind."""
    seen = set()
    for title, section in sections(settings):
        group = parser.add_argument_group(title)
        for item in fields(section):
            if "help" in item.metadata and item.name not in seen:
                seen.add(item.name)
                flag = "--" + item.name.replace("_", "-")
                group.add_argument(flag, default=argparse.SUPPRESS, **_shape(item))


def typed_values(parsed: argparse.Namespace, settings: Any) -> dict[str, Any]:
    """The values of those flags, still as text."""
    names = flatten(settings)
    return {name: value for name, value in vars(parsed).items() if name in names}


def section_from(parsed: argparse.Namespace, section: Section) -> Section:
    return updated(section, typed_values(parsed, section))


def sections(settings: Any, title: str | None = None) -> Iterator[tuple[str, Any]]:
    inner = {name: part for name, part in vars(settings).items() if is_dataclass(part)}
    if not inner:
        yield title or type(settings).__name__.removesuffix("Settings").lower(), settings
    for name, part in inner.items():
        yield from sections(part, name)


def share(text: str) -> float:
    """A flag's value from 0 to 1."""
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def count(text: str) -> int:
    """A flag's whole value from 1 up."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def _shape(item: Field[Any]) -> dict[str, Any]:
    shape: dict[str, Any] = {"help": item.metadata["help"]}
    if isinstance(item.default, bool):
        return {**shape, "action": argparse.BooleanOptionalAction}
    if isinstance(item.default, tuple):
        shape |= {"nargs": "+", "action": "extend"}
    literals = [own for own in (item.type, *get_args(item.type)) if get_origin(own) is Literal]
    if literals:
        choices = {str(choice): choice for choice in get_args(literals[0])}
        return {**shape, "type": lambda text: choices.get(text, text), "choices": choices.values()}
    return {**shape, "metavar": item.name.rpartition("_")[2].upper()}
