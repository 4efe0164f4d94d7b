"""Flags derived from the settings' dataclasses, so that nothing is declared twice."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import Field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from roikit.settings.flat import flatten, user_settings
from roikit.settings.options import Section, updated
from roikit.settings.training import ComputeSettings, Settings

if TYPE_CHECKING:
    from roikit.inference import Detector


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a folder, annotation file or classic name")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a run, a model or ONNX file, another tool's model, or coco"
    )
    add_classes(parser)


def add_classes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--classes", nargs="+", metavar="NAME", help="for a .caffemodel or .pth, which holds none"
    )


def load_detector(args: argparse.Namespace) -> "Detector":
    from roikit.inference import Detector

    compute = read_settings(args, ComputeSettings())
    return Detector.load(args.model, compute.device, compute.precision, args.classes)


def add_prediction_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say which detections are kept in an image."""
    group = parser.add_argument_group("detections", "Each is the model's own by default.")
    group.add_argument("--min-score", type=fraction, metavar="S", help="the least score")
    group.add_argument("--nms-iou", type=fraction, metavar="IOU", help="the threshold of NMS")
    most_help = "the most in an image"
    group.add_argument("--max-detections", type=positive_int, metavar="N", help=most_help)
    group.add_argument("--only", nargs="+", metavar="CLASS", help="keep only these classes")
    group.add_argument("--tile", type=int, metavar="PX", help="side of tiles; 0 for one pass")


def add_training_settings(parser: argparse.ArgumentParser) -> None:
    """Add a flag for every training setting, and --config."""
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings; flags win")
    parser.epilog = "Any other setting in docs/settings.md is a flag too, with hyphens."
    add_settings(parser, Settings())


def read_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """The training settings that the user gave, by flag or by file."""
    return user_settings(args.config, _given_values(args, Settings()))


def add_settings(parser: argparse.ArgumentParser, settings: Any) -> None:
    """Add a flag for each setting of a dataclass. One that is not given sets nothing."""
    added = set()
    for title, section in _leaf_sections(settings):
        group = parser.add_argument_group(title)
        for setting in fields(section):
            if setting.name not in added and "internal" not in setting.metadata:
                added.add(setting.name)
                flag = "--" + setting.name.replace("_", "-")
                group.add_argument(flag, default=argparse.SUPPRESS, **_argparse_kwargs(setting))


def read_settings(args: argparse.Namespace, defaults: Section) -> Section:
    """A section of settings, with the given flags applied to its `defaults`."""
    return updated(defaults, _given_values(args, defaults))


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def count_up_to(limit: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if positive_int(text) > limit:
            raise argparse.ArgumentTypeError(f"{text} is more than the limit of {limit:,}")
        return int(text)

    return count


def _given_values(args: argparse.Namespace, settings: Any) -> dict[str, Any]:
    """The flags for `settings` that the user gave, by name, still as text."""
    names = flatten(settings)
    return {name: value for name, value in vars(args).items() if name in names}


def _leaf_sections(settings: Any, title: str | None = None) -> Iterator[tuple[str, Any]]:
    """The innermost dataclasses of nested settings, each with its title in the help."""
    children = {name: child for name, child in vars(settings).items() if is_dataclass(child)}
    if not children:
        yield title or type(settings).__name__.removesuffix("Settings").lower(), settings
    for name, child in children.items():
        yield from _leaf_sections(child, name)


def _argparse_kwargs(option: Field[Any]) -> dict[str, Any]:
    """The keywords for `add_argument` that suit an option's type."""
    kwargs: dict[str, Any] = {"help": option.metadata.get("help", argparse.SUPPRESS)}
    if isinstance(option.default, bool):
        return kwargs | {"action": argparse.BooleanOptionalAction}
    if isinstance(option.default, tuple):
        kwargs |= {"nargs": "+", "action": "extend"}
    hints = (option.type, *get_args(option.type))
    if literals := [hint for hint in hints if get_origin(hint) is Literal]:
        choices = {str(choice): choice for choice in get_args(literals[0])}
        return kwargs | {"type": lambda text: choices.get(text, text), "choices": choices.values()}
    return kwargs | {"metavar": option.name.rpartition("_")[2].upper()}
