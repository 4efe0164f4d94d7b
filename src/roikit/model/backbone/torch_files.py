"""Reading what `torch.save` wrote, in any version since Python 2, without running code from it."""

import argparse
import pickle
import re
import zipfile
from collections import OrderedDict
from types import SimpleNamespace
from typing import Any, BinaryIO

import torch

from roikit.utils.files import StrPath

_TENSOR_BUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter")
_ALLOWED = {
    "argparse.Namespace": argparse.Namespace,
    "collections.OrderedDict": OrderedDict,
    **{f"torch._utils.{name}": getattr(torch._utils, name) for name in _TENSOR_BUILDERS},
}
_EARLY_TENSOR = re.compile(r"torch(?:\.cuda)?\.((?:Float|Double|Half|Long)Tensor)")


def read_torch_file(path: StrPath) -> Any:
    """The file's tensors, plain data and `argparse.Namespace`s. Other objects are left inert."""
    if not zipfile.is_zipfile(path):
        # torch's own restricted loader cannot read Python 2's integers, as in an optimiser's state.
        module = SimpleNamespace(__name__="restricted", Unpickler=_Unpickler, load=_load)
        return torch.load(path, "cpu", module, weights_only=False, encoding="latin1")
    with torch.serialization.safe_globals([argparse.Namespace]):
        others = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_Inert, name) for name in others]):
            return torch.load(path, "cpu", weights_only=True)


class _Inert:
    """Stands in for an object saved beside the weights, such as a path, and does nothing."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass

    def __setitem__(self, _key: Any, _value: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    """Imports nothing. torch resolves the storages' types before this is asked."""

    def find_class(self, module: str, name: str) -> Any:
        if early := _EARLY_TENSOR.fullmatch(f"{module}.{name}"):
            return getattr(torch, early[1])
        return _ALLOWED.get(f"{module}.{name}", _Inert)


def _load(file: BinaryIO, **options: Any) -> Any:
    return _Unpickler(file, **options).load()
