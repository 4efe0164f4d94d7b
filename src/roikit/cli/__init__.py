"""The `roikit` command. Each command imports what it needs only when it runs."""

import argparse
import sys
from collections.abc import Sequence

from roikit import __version__
from roikit.cli import (
    check,
    convert,
    demo,
    evaluate,
    export,
    legacy,
    predict,
    preview,
    process,
    propose,
    train,
)
from roikit.errors import RoikitError, SettingsError

COMMANDS = {
    "demo": demo,
    "check": check,
    "preview": preview,
    "convert": convert,
    "train": train,
    "evaluate": evaluate,
    "predict": predict,
    "propose": propose,
    "export": export,
    "legacy": legacy,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 on success, 1 for bad data or a failed run, 2 for bad usage."""
    parsed = _parser().parse_args(arguments)
    parsed.started = process.start_time(whole_process=arguments is None)
    process.keep_freed_memory()
    process.print_any_name()
    try:
        return int(COMMANDS[parsed.command].run(parsed) or 0)
    except (RoikitError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, SettingsError) else 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="roikit", description="From a folder of labelled images to a trained Faster R-CNN."
    )
    parser.add_argument("--version", action="version", version=f"roikit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        # An abbreviation that works today could become ambiguous when a flag is added.
        own = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.declare(own)
    return parser
