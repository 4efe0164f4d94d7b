"""roikit's array files: safetensors files with a kind and a format version, and no pickle."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from roikit.errors import DataError
from roikit.utils.files import StrPath
from roikit.utils.outputs import Kind, atomic_write

# Windows cannot replace a file while it is mapped, so only large ones are mapped there.
_WINDOWS_READ_BYTES = 2**29
_DTYPES = {
    "BOOL": "?",
    "U8": "u1",
    "I32": "<i4",
    "I64": "<i8",
    "U64": "<u8",
    "F32": "<f4",
    "F64": "<f8",
}


def file_metadata(kind: str, version: int, fields: Mapping[str, Any]) -> dict[str, str]:
    """The safetensors metadata for a roikit file: its kind, version and `fields`, as JSON."""
    return {"roikit": json.dumps({"format": kind, "version": version, **fields})}


def read_metadata(path: StrPath, kind: str, newest_version: int) -> dict[str, Any]:
    """The fields that `file_metadata` stored. Raises unless the file is intact and of this kind."""
    if not os.path.isfile(path):
        raise DataError.of("missing-file", path, f"no such {kind} file")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            fields: dict[str, Any] = json.loads(file.metadata()["roikit"])
        actual_kind, version = fields["format"], int(fields["version"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise DataError.of("bad-file", path, f"not a roikit {kind} file, or damaged") from None
    if actual_kind != kind:
        raise DataError.of("bad-file", path, f"this is a {actual_kind} file, not a {kind} file")
    if version > newest_version:
        message = f"{kind} format {version} is newer than this roikit reads; upgrade roikit"
        raise DataError.of("newer-file", path, message)
    return fields


def save_arrays(
    path: StrPath,
    arrays: Mapping[str, np.ndarray],
    metadata: dict[str, str],
    kind: Kind | None = None,
) -> None:
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    with atomic_write(path, kind) as temporary:
        safetensors.numpy.save_file(contiguous, temporary, metadata)


def map_arrays(path: StrPath) -> dict[str, np.ndarray]:
    """Memory-mapped arrays of a file that `read_metadata` accepts. safetensors would copy them."""
    if sys.platform == "win32" and os.path.getsize(path) < _WINDOWS_READ_BYTES:
        data = np.frombuffer(Path(path).read_bytes(), np.uint8)
    else:
        data = np.asarray(np.memmap(path, np.uint8, mode="r"))
    data_start = 8 + int(data[:8].view("<u8")[0])  # after the header and its length
    header = json.loads(data[8:data_start].tobytes())
    del header["__metadata__"]
    arrays = {}
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        values = data[data_start + begin : data_start + end].view(_DTYPES[entry["dtype"]])
        arrays[name] = values.reshape(entry["shape"])
    return arrays
