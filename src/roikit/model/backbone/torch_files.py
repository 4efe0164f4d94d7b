"""Reading what `torch.save` wrote, in any version since Python 2, without running code from it."""

import argparse
import pickle
import re
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, BinaryIO

import torch

from roikit.utils.files import StrPath

_TENSOR_BUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter")
_EARLY_TENSOR = re.compile(r"torch(?:\.cuda)?\.((?:Float|Double|Half|Long)Tensor)")


def read_torch_file(path: StrPath) -> Any:
    """The file's tensors, plain data and `argparse.Namespace`s. Other objects are left inert."""
    with open(path, "rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"  # as torch tells them apart
    if not is_zip:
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
        # A pickle can set attributes on what it is given, so that is immutable or made for it.
        if early := _EARLY_TENSOR.fullmatch(f"{module}.{name}"):
            return getattr(torch, early[1])
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in _TENSOR_BUILDERS:
            return lambda *args: getattr(torch._utils, name)(*args)
        if (module, name) == ("argparse", "Namespace"):
            return type("Namespace", (argparse.Namespace,), {})
        return type("Inert", (_Inert,), {})

    def __setattr__(self, name: str, value: Any) -> None:
        is_loader = name == "persistent_load"  # torch assigns its own
        super().__setattr__(name, partial(_load_storage, value) if is_loader else value)


def _load_storage(load: Callable[[Any], Any], saved_id: Any) -> Any:
    """A storage, and nothing else: for a module's id, torch may write a file."""
    match saved_id:
        case ("storage", *_) | int() | str():  # the earliest files have only a key
            return load(saved_id)
    raise pickle.UnpicklingError("a persistent id is not a storage's")


def _load(file: BinaryIO, **options: Any) -> Any:
    return _Unpickler(file, **options).load()
