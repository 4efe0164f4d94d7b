"""Reading pickles of arrays without running anything that they ask for."""

import io
import pickle
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from roikit.errors import DataError
from roikit.utils import limits
from roikit.utils.files import StrPath, read_bytes


def read_pickle(path: StrPath) -> Any:
    """Lists, dicts, numbers, text, numeric arrays and sparse rows, from Python 2 or 3."""
    data = io.BytesIO(read_bytes(path, limits.PROPOSAL_FILE_BYTES))
    try:
        return _settled(_Unpickler(data, encoding="latin1").load())
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise DataError.of("bad-pickle", path, f"not a pickle of arrays: {error}") from None


class _Pending(ABC):
    """Stands for a numpy or scipy object. Their own loaders trust the state that they are given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    @abstractmethod
    def build(self) -> Any: ...


class _Dtype(_Pending):
    def build(self) -> np.dtype:
        dtype = np.dtype(str(self.arguments[0]))
        if dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of {dtype}, not of numbers")
        return dtype.newbyteorder(self.state[1])


class _Array(_Pending):
    def build(self) -> Any:
        _, shape, dtype, is_fortran, data = self.state
        if isinstance(data, list):  # a ragged array of arrays
            return _settled(data)
        return _from_bytes(data, dtype, shape, "F" if is_fortran else "C")


class _Buffer(_Pending):
    def build(self) -> np.ndarray:
        data, dtype, shape, order, *axes = self.arguments
        if order == "K":
            return _from_bytes(data, dtype, shape, "C").transpose(*axes)
        return _from_bytes(data, dtype, shape, order)


class _Scalar(_Pending):
    def build(self) -> Any:
        dtype, data = self.arguments
        return _from_bytes(data, dtype, (), "C")[()]


class _SparseRows(_Pending):
    def build(self) -> Any:
        from scipy.sparse import csr_matrix

        state = _settled(self.state)
        matrix = csr_matrix((state["data"], state["indices"], state["indptr"]), state["_shape"])
        matrix.check_format()
        return matrix


def _from_bytes(data: Any, dtype: _Dtype, shape: Any, order: Any) -> np.ndarray:
    raw = data.encode("latin1") if isinstance(data, str) else data
    stored = np.frombuffer(raw, dtype.build()).reshape(shape, order=order)
    return stored.astype(stored.dtype.newbyteorder("="))


def _latin1(text: str = "", _encoding: str = "latin1") -> bytes:
    """How Python 3 spells bytes in the old protocols."""
    return text.encode("latin1")


_ALLOWED: dict[str, Any] = {
    "numpy.ndarray": None,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _Scalar,
    "numpy.core.numeric._frombuffer": _Buffer,
    "scipy.sparse.csr.csr_matrix": _SparseRows,
    "scipy.sparse._csr.csr_matrix": _SparseRows,
    "_codecs.encode": _latin1,
    "__builtin__.bytes": _latin1,
    "__builtin__.object": None,
    "copy_reg._reconstructor": lambda pending, _base, _state: pending(),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if wanted not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {wanted}, which is refused")
        return _ALLOWED[wanted]


def _settled(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_settled, value))
    if isinstance(value, dict):
        return {key: _settled(item) for key, item in value.items()}
    return value.build() if isinstance(value, _Pending) else value
