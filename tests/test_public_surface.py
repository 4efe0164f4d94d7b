"""Programs written against a release keep working: nothing in `public_surface.txt` may go.

That file only ever grows. `python tests/test_public_surface.py` prints today's surface, from which
to copy the lines of whatever a release makes public.
"""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
from pathlib import Path
from unittest import mock

import roikit
import roikit.legacy
from roikit.cli import main
from roikit.errors import Problem
from roikit.legacy import aliases
from roikit.metrics.evaluation import ClassScore
from roikit.settings.flat import flatten
from roikit.settings.presets import PRESETS
from roikit.settings.training import Settings

RELEASED = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
FLAVOURS = (
    "py-faster-rcnn",
    "tf-faster-rcnn",
    "Faster-RCNN_TF",
    "faster-rcnn.pytorch",
    "pytorch-faster-rcnn",
)
LEGACY_COMMANDS = (
    *("run", "train_net", "trainval_net", "train_faster_rcnn_alt_opt"),
    *("test_net", "rpn_generate", "eval_recall", "reval", "convert_net"),
)


def arguments_of(name, function):
    """A line for each argument, with its position and its default."""
    parameters = inspect.signature(function).parameters.values()
    for position, parameter in enumerate(parameters):
        place = position if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else "keyword"
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"{name}({place}: {parameter.name}{default})"


def members_of(name, value):
    """Lines for a function and its arguments, or for a class and each of its members."""
    yield name
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from arguments_of(name, value)
    elif inspect.isclass(value):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1])
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))
        for member_name, member in inspect.getmembers(value):
            if member_name != "__class__" and not hasattr(Exception(), member_name):
                yield from members_of(f"{name}.{member_name}", member)
        if inspect.isfunction(value.__init__):
            yield from arguments_of(name, value.__init__)


def python_surface():
    for package in (roikit, roikit.legacy):
        for name in package.__all__:
            yield from members_of(f"{package.__name__}.{name}", getattr(package, name))
    for result_type in (Problem, ClassScore):
        yield from members_of(result_type.__name__, result_type)


def parser_of(*command):
    """The parser that the command builds, caught as it starts to parse."""
    parse_args, parsers = argparse.ArgumentParser.parse_args, []

    def catch(parser, arguments):
        parsers.append(parser)
        if len(parsers) > len(command) / 2:
            raise SystemExit
        return parse_args(parser, arguments)

    with mock.patch("argparse.ArgumentParser.parse_args", catch), contextlib.suppress(SystemExit):
        main([*command, "word"])
    return parsers[-1]


def flags_of(command, parser):
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        for flag in action.option_strings or [f"argument {positionals.index(action)}"]:
            yield f"{command} {flag}"
            yield from (f"{command} {flag} {choice}" for choice in action.choices or ())


def command_surface():
    (commands,) = parser_of()._subparsers._group_actions
    for name, parser in commands.choices.items():
        yield from flags_of(f"roikit {name}", parser)
    for name in LEGACY_COMMANDS:
        yield from flags_of(f"roikit legacy {name}", parser_of("legacy", name))


def settings_surface():
    yield from (f"setting {name}" for name in flatten(Settings()))
    yield from (f"preset {name}" for name in PRESETS)


def legacy_surface():
    for flavour in FLAVOURS:
        roikit.legacy.install(flavour)
        for package, modules in aliases.packages_of(flavour).items():
            for module_name in (f"{package}.{module}" for module in modules):
                yield f"{flavour} {module_name}"
                for name, value in vars(importlib.import_module(module_name)).items():
                    yield f"{flavour} {module_name}.{name}"
                    if getattr(value, "__module__", "").startswith("roikit."):
                        yield from members_of(f"legacy {name}", value)
    roikit.legacy.install(FLAVOURS[0])
    aliases.uninstall()


def surface():
    return {*python_surface(), *command_surface(), *settings_surface(), *legacy_surface()}


def test_nothing_that_was_released_has_gone():
    assert len(RELEASED) > 1000
    assert sorted(set(RELEASED) - surface()) == []


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
