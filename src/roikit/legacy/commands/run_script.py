"""Running a user's script under the originals' module names."""

import os
import re
import runpy
import sys
import traceback
from collections.abc import Sequence

from roikit.errors import RoikitError
from roikit.legacy.aliases import NO_CAFFE, install
from roikit.legacy.commands.parser import Parser
from roikit.legacy.defaults import Flavour
from roikit.utils.files import read_bytes

_PYTHON_3_NAMES = {
    "cPickle": "pickle",
    "Queue": "queue",
    "xrange": "range",
    "unicode": "str",
    "raw_input": "input",
    "has_key": "the `in` operator",
    "iteritems": "items",
    "itervalues": "values",
}
_FLAVOUR_IMPORTS = {
    Flavour.TF: rb"^\s*(from|import)\s+(model\.|layer_utils)",
    Flavour.FRTF: rb"^\s*(from|import)\s+rpn_msr",
}


def run(arguments: Sequence[str]) -> None:
    """Run a script of your own under the originals' module names."""
    parser = Parser(run)
    parser.add_argument("--flavour", choices=list(Flavour), help="by default, told by its imports")
    parser.add_argument("script", metavar="FILE.py")
    parser.add_argument("arguments", nargs="...", help="for the script")
    parsed = parser.parse_or_help(arguments)
    path, source = parsed.script, read_bytes(parsed.script)
    matches = (name for name, regex in _FLAVOUR_IMPORTS.items() if re.search(regex, source, re.M))
    install(parsed.flavour or next(matches, Flavour.PY))
    sys.argv = [path, *parsed.arguments]
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    try:
        runpy.run_path(path, run_name="__main__")
    except SyntaxError as error:
        raise RoikitError(
            f"{error.filename}, line {error.lineno}: {error.msg}\n"
            "Scripts must be Python 3: write print(x) for print x, and except E as e for "
            "except E, e. The tools 2to3 and futurize make such changes."
        ) from None
    except (ImportError, NameError, AttributeError) as error:
        if error.name != "caffe" and error.name not in _PYTHON_3_NAMES:
            raise
        frames = reversed(traceback.extract_tb(error.__traceback__))
        frame = next(f for f in frames if os.path.isfile(f.filename) and f.name != "find_spec")
        modern = _PYTHON_3_NAMES.get(error.name)
        advice = f"{error.name} is Python 2; in Python 3, use {modern}" if modern else NO_CAFFE
        raise RoikitError(f"{frame.filename}, line {frame.lineno}: {advice}") from None
