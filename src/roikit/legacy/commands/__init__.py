"""The originals' command lines, with their flags and their output folders."""

import os
import re
from collections.abc import Sequence

from roikit.errors import SettingsError
from roikit.legacy.commands import evaluation, jwyang, run_script, training
from roikit.legacy.commands.advice import advising

_COMMANDS = {
    "run": run_script.run,
    "train_net": training.train_net,
    "trainval_net": training.trainval_net,
    "train_faster_rcnn_alt_opt": training.train_faster_rcnn_alt_opt,
    "test_net": evaluation.test_net,
    "rpn_generate": evaluation.rpn_generate,
    "eval_recall": evaluation.eval_recall,
    "reval": evaluation.reval,
    "convert_net": evaluation.convert_net,
}
_JWYANG_COMMANDS = {"trainval_net": jwyang.trainval_net, "test_net": jwyang.test_net}


def run_command(script: str, arguments: Sequence[str]) -> None:
    """Run a command by its name, or as it was typed: `python ./tools/train_net.py`, or a script."""
    if (variable := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", script, re.DOTALL)) and arguments:
        os.environ[variable[1]] = variable[2]
        return run_command(arguments[0], arguments[1:])
    if re.fullmatch(r"python[\d.]*|bash|sh|env|time|-u", script) and arguments:
        return run_command(arguments[0], arguments[1:])
    if script.endswith(".sh"):
        return run_script.run_shell(script, arguments, _COMMANDS.keys() - {"run"})
    name = os.path.basename(script).removesuffix(".py")
    is_own_script = script.endswith(".py") and os.path.isfile(script)
    if is_own_script and (name == "run" or name not in _COMMANDS):
        name, arguments = "run", [script, *arguments]
    if name not in _COMMANDS:
        raise SettingsError(f"there is no command {script}; choose from {', '.join(_COMMANDS)}")
    is_jwyang = name in _JWYANG_COMMANDS and jwyang.is_meant_by(arguments)
    with advising():
        return (_JWYANG_COMMANDS if is_jwyang else _COMMANDS)[name](arguments)
