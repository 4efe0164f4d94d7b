"""Reading pickles of arrays without executing any code that they name."""

import io
import pickle
from typing import Any, BinaryIO

import numpy as np

from roikit.errors import DataError
from roikit.utils import limits
from roikit.utils.files import StrPath, read_bytes


def read_pickle(path: StrPath) -> Any:
    """The contents of a Python 2 or 3 pickle of lists, dicts, scalars, arrays and CSR matrices."""
    return _load(io.BytesIO(read_bytes(path, limits.PROPOSAL_FILE_BYTES)), path)


def read_object_array(path: StrPath) -> Any:
    """The items of a `.npy` file of Python objects, which is a header and then such a pickle."""
    with open(path, "rb") as file:
        try:
            if np.lib.format.read_magic(file) != (1, 0):
                raise ValueError("its version is not 1.0")
            np.lib.format.read_array_header_1_0(file)
        except ValueError as error:
            raise DataError.of("bad-pickle", path, f"not a .npy file of objects: {error}") from None
        return _load(file, path)


def _load(data: BinaryIO, path: StrPath) -> Any:
    try:
        return _build_all(_RestrictedUnpickler(data, encoding="latin1").load())
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise DataError.of("bad-pickle", path, f"not a pickle of arrays: {error}") from None


class _Placeholder:
    """Records a numpy or scipy object's state, which their own loaders would trust unchecked."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def build(self) -> Any:
        raise NotImplementedError


class _Dtype(_Placeholder):
    def build(self) -> np.dtype:
        dtype = np.dtype(str(self.arguments[0]))
        if dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of {dtype}, not of numbers")
        return dtype.newbyteorder(self.state[1])


class _Array(_Placeholder):
    def build(self) -> Any:
        _, shape, dtype, is_fortran, data = self.state
        if isinstance(data, list):  # a ragged array of arrays
            return _build_all(data)
        return _from_bytes(data, dtype, shape, "F" if is_fortran else "C")


class _Buffer(_Placeholder):
    def build(self) -> np.ndarray:
        data, dtype, shape, order, *axes = self.arguments
        if order == "K":  # stored in C order, with a permutation of the axes
            return _from_bytes(data, dtype, shape, "C").transpose(*axes)
        return _from_bytes(data, dtype, shape, order)


class _Scalar(_Placeholder):
    def build(self) -> Any:
        dtype, data = self.arguments
        return _from_bytes(data, dtype, (), "C")[()]


class _CsrMatrix(_Placeholder):
    def build(self) -> Any:
        from scipy.sparse import csr_matrix

        state = _build_all(self.state)
        matrix = csr_matrix((state["data"], state["indices"], state["indptr"]), state["_shape"])
        matrix.check_format()
        return matrix


def _from_bytes(data: Any, dtype: _Dtype, shape: Any, order: Any) -> np.ndarray:
    raw = data.encode("latin1") if isinstance(data, str) else data
    stored = np.frombuffer(raw, dtype.build()).reshape(shape, order=order)
    return stored.astype(stored.dtype.newbyteorder("="))


def _latin1(text: str = "", _encoding: str = "latin1") -> bytes:
    """Bytes, which Python 3 pickles as Latin-1 text in the old protocols."""
    return text.encode("latin1")


_ALLOWED_GLOBALS: dict[str, Any] = {
    "numpy.ndarray": None,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _Scalar,
    "numpy.core.numeric._frombuffer": _Buffer,
    "scipy.sparse.csr.csr_matrix": _CsrMatrix,
    "scipy.sparse._csr.csr_matrix": _CsrMatrix,
    "_codecs.encode": _latin1,
    "__builtin__.bytes": _latin1,
    "__builtin__.object": None,
    "copy_reg._reconstructor": lambda placeholder, _base, _state: placeholder(),
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if full_name not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it asks for {full_name}, which is refused")
        return _ALLOWED_GLOBALS[full_name]


def _build_all(value: Any) -> Any:
    """`value` with every placeholder in it replaced by the real object."""
    if isinstance(value, list | tuple):
        return type(value)(map(_build_all, value))
    if isinstance(value, dict):
        return {key: _build_all(item) for key, item in value.items()}
    return value.build() if isinstance(value, _Placeholder) else value
