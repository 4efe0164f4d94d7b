"""Advice for old code that fails on today's Python and libraries."""

import os
import re
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import roikit
from roikit.errors import RoikitError
from roikit.legacy.aliases import NO_CAFFE
from roikit.legacy.checkout import shown

_PYTHON_3_NAMES = {
    "cPickle": "pickle",
    "Queue": "queue",
    "StringIO": "io",
    "cStringIO": "io",
    "xrange": "range",
    "unicode": "str",
    "basestring": "str",
    "long": "int",
    "raw_input": "input",
    "reduce": "functools.reduce",
    "has_key": "the `in` operator",
    "iteritems": "items",
    "iterkeys": "keys",
    "itervalues": "values",
    "izip": "zip",
    "clock": "perf_counter",
}
_NUMPY_NAMES = {
    **{name: name for name in ("bool", "complex", "float", "int", "object", "str")},
    **{old: f"np.{old.lower()}" for old in ("NaN", "NAN", "Inf")},
    "Infinity": "np.inf",
    "NINF": "-np.inf",
    "alltrue": "np.all",
    "asscalar": "the array's item()",
    "cumproduct": "np.cumprod",
    "float_": "np.float64",
    "in1d": "np.isin",
    "int0": "np.intp",
    "product": "np.prod",
    "round_": "np.round",
    "row_stack": "np.vstack",
    "sometrue": "np.any",
    "string_": "np.bytes_",
    "trapz": "np.trapezoid",
    "unicode_": "np.str_",
}
_WHOLE_NUMBERS = (
    "an index, size or count must be a whole number: wrap it in int(), or divide with //"
)
# A pattern of the error's message, one of the line that raised it, and the advice.
_ADVICE = (
    (
        "could not be broadcast|truth value of an",
        r"[=!]=\s*\[\s*\]",
        "NumPy no longer compares an array with []; write len(dets) == 0",
    ),
    ("indices must be integers|only integers, slices|must be of integer", "", _WHOLE_NUMBERS),
    (
        "float.* cannot be interpreted as an integer|expected a sequence of integers",
        "",
        _WHOLE_NUMBERS,
    ),
    ("inhomogeneous shape", "", "for rows of unequal length, use a list, or pass dtype=object"),
    ("Unable to avoid copy", "", "write np.asarray(x) for np.array(x, copy=False)"),
    ("Python integer .* out of bounds", "", "NumPy no longer wraps; use astype(int) first"),
    ("Cannot cast ufunc", "", "NumPy no longer casts in place; write a = a - b for a -= b"),
    ("allow_pickle=False", "", "for a file that you trust, pass allow_pickle=True to np.load"),
    ("required positional argument: 'Loader'", "", "write yaml.safe_load for yaml.load"),
    ("scipy.misc", "", "SciPy no longer reads or resizes images; use cv2.imread and cv2.resize"),
    ("'(dict_\\w+|map|zip|filter)' object is not subs", "", "wrap it in list() before indexing"),
    ("must be str, not bytes|bytes-like|codec can't", "ickle", "open pickles with 'rb' or 'wb'"),
    ("No module named 'voc_eval'", "", "write `from datasets.voc_eval import voc_eval`"),
    ("No module named '(generate_anchors|ds_utils)'", "", "import it by its package's name too"),
    ("No module named 'tensorflow'", "", "roikit replaces TensorFlow: use roikit.Detector.load"),
)


@contextmanager
def advising() -> Iterator[None]:
    """Turn a known failure of a user's old code into a message that says where and what to do."""
    try:
        yield
    except SyntaxError as error:
        raise RoikitError(
            f"{shown(error.filename)}, line {error.lineno}: {error.msg}\n"
            "Scripts must be Python 3: write print(x) for print x, and except E as e for "
            "except E, e. The tools 2to3 and futurize make such changes."
        ) from None
    except Exception as error:
        frames = filter(_is_the_user_s, reversed(traceback.extract_tb(error.__traceback__)))
        frame = next(frames, None)
        if not (frame and (advice := _advice(error, frame.line or ""))):
            raise
        raise RoikitError(f"{shown(frame.filename)}, line {frame.lineno}: {advice}") from None


def _is_the_user_s(frame: traceback.FrameSummary) -> bool:
    libraries = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    is_ours = frame.filename.startswith((os.path.dirname(roikit.__file__), *libraries))
    return os.path.isfile(frame.filename) and not is_ours


def _advice(error: Exception, line: str) -> str | None:
    if isinstance(error, RoikitError):
        return None
    name = getattr(error, "name", None)
    if name == "caffe":
        return NO_CAFFE
    removed = re.search(r"'numpy' has no attribute '(\w+)'|`np\.(\w+)` was removed", str(error))
    if removed := removed or re.search(r"import name '(\w+)' from 'numpy'", str(error)):
        name = removed[removed.lastindex or 1]
        modern = _NUMPY_NAMES.get(name)
        return f"NumPy has removed np.{name}; write {modern}" if modern else str(error)
    if name in _PYTHON_3_NAMES:
        return f"{name} is Python 2; in Python 3, use {_PYTHON_3_NAMES[name]}"
    for message, code, advice in _ADVICE:
        if re.search(message, str(error)) and re.search(code, line):
            return f"{str(error).splitlines()[0].strip()}\n{advice[0].upper()}{advice[1:]}."
    return None
