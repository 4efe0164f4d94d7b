"""Running a user's script under the originals' module names."""

import os
import re
import runpy
import sys
import traceback
from collections.abc import Sequence

from roikit.errors import RoikitError
from roikit.legacy.aliases import NO_CAFFE, install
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
_TELLING_IMPORTS = {
    Flavour.TF: rb"^\s*(from|import)\s+(model\.|layer_utils)",
    Flavour.FRTF: rb"^\s*(from|import)\s+rpn_msr",
}


def run_script(path: str, arguments: Sequence[str], flavour: str | None = None) -> None:
    """With no `flavour`, the script's imports tell which original it was written for."""
    source = read_bytes(path)
    told = [own for own, imports in _TELLING_IMPORTS.items() if re.search(imports, source, re.M)]
    install(flavour or (told[0] if told else Flavour.PY))
    sys.argv = [path, *arguments]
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
        frames = traceback.extract_tb(error.__traceback__)
        place = [own for own in frames if os.path.isfile(own.filename) and own.name != "find_spec"]
        modern = _PYTHON_3_NAMES.get(error.name)
        advice = f"{error.name} is Python 2; in Python 3, use {modern}" if modern else NO_CAFFE
        raise RoikitError(f"{place[-1].filename}, line {place[-1].lineno}: {advice}") from None
