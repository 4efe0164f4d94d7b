"""The originals' command lines, with their flags and their output folders."""

import os
from collections.abc import Sequence

from roikit.errors import SettingsError
from roikit.legacy.commands import testing, training
from roikit.legacy.commands.parser import Parser
from roikit.legacy.defaults import Flavour
from roikit.legacy.scripts import run_script


def _run(arguments: Sequence[str]) -> None:
    parser = Parser("run", "Run a script of your own under the originals' module names.")
    parser.add_argument("--flavour", choices=list(Flavour), help="by default, told by its imports")
    parser.add_argument("script", metavar="FILE.py")
    parser.add_argument("arguments", nargs="...", help="for the script")
    parsed = parser.read(arguments)
    run_script(parsed.script, parsed.arguments, parsed.flavour)


_COMMANDS = {
    "run": _run,
    "train_net": training.train_net,
    "trainval_net": training.trainval_net,
    "train_faster_rcnn_alt_opt": training.train_faster_rcnn_alt_opt,
    "test_net": testing.test_net,
    "rpn_generate": testing.rpn_generate,
    "eval_recall": testing.eval_recall,
    "reval": testing.reval,
}


def run_command(script: str, arguments: Sequence[str]) -> None:
    """`script` may be written as it used to be, such as ./tools/train_net.py."""
    name = os.path.basename(script).removesuffix(".py")
    if name not in _COMMANDS:
        raise SettingsError(f"there is no command {script}; choose from {', '.join(_COMMANDS)}")
    _COMMANDS[name](arguments)
