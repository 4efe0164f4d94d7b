"""Our stored arrays: safetensors files with a kind and a format version, and no pickle."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from roikit.errors import DataError
from roikit.utils.files import StrPath, atomic

_DTYPES = {
    "BOOL": "?",
    "U8": "u1",
    "I32": "<i4",
    "I64": "<i8",
    "U64": "<u8",
    "F32": "<f4",
    "F64": "<f8",
}


def stamp(kind: str, version: int, facts: Mapping[str, Any]) -> dict[str, str]:
    """The safetensors metadata of one of our files: what it is, and `facts` as JSON."""
    return {"roikit": json.dumps({"format": kind, "version": version, **facts})}


def read_stamp(path: StrPath, kind: str, newest_version: int) -> dict[str, Any]:
    """The facts that `stamp` stored, once the file is known to be whole and of this kind."""
    if not os.path.isfile(path):
        raise DataError.of("missing-file", path, f"no such {kind} file")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            facts: dict[str, Any] = json.loads(file.metadata()["roikit"])
        found, version = facts["format"], int(facts["version"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise DataError.of("bad-file", path, f"not a roikit {kind} file, or damaged") from None
    if found != kind:
        raise DataError.of("bad-file", path, f"this is a {found} file, not a {kind} file")
    if version > newest_version:
        message = f"{kind} format {version} is newer than this roikit reads; upgrade roikit"
        raise DataError.of("newer-file", path, message)
    return facts


def save_arrays(path: StrPath, arrays: Mapping[str, np.ndarray], metadata: dict[str, str]) -> None:
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    with atomic(path) as scratch:
        safetensors.numpy.save_file(contiguous, scratch, metadata)


def map_arrays(path: StrPath) -> dict[str, np.ndarray]:
    """Read-only views into a file that `read_stamp` accepted. safetensors itself would copy."""
    data = np.asarray(np.memmap(path, np.uint8, mode="r"))
    start = 8 + int(data[:8].view("<u8")[0])
    header = json.loads(data[8:start].tobytes())
    del header["__metadata__"]
    arrays = {}
    for name, entry in header.items():
        first, last = entry["data_offsets"]
        values = data[start + first : start + last].view(_DTYPES[entry["dtype"]])
        arrays[name] = values.reshape(entry["shape"])
    return arrays
