"""The originals' command lines, with their flags and their output folders."""

import os
from collections.abc import Sequence

from roikit.errors import SettingsError
from roikit.legacy.commands import evaluation, run_script, training

_COMMANDS = {
    "run": run_script.run,
    "train_net": training.train_net,
    "trainval_net": training.trainval_net,
    "train_faster_rcnn_alt_opt": training.train_faster_rcnn_alt_opt,
    "test_net": evaluation.test_net,
    "rpn_generate": evaluation.rpn_generate,
    "eval_recall": evaluation.eval_recall,
    "reval": evaluation.reval,
}


def run_command(script: str, arguments: Sequence[str]) -> None:
    """Run a command by its name, or by its old path such as ./tools/train_net.py."""
    name = os.path.basename(script).removesuffix(".py")
    if name not in _COMMANDS:
        raise SettingsError(f"there is no command {script}; choose from {', '.join(_COMMANDS)}")
    _COMMANDS[name](arguments)
