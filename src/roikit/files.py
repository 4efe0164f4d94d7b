"""Reading users' files within limits, and writing our own: atomic, versioned, free of pickle."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from roikit import limits
from roikit.errors import DataError

StrPath = str | os.PathLike[str]

_DTYPES = {
    "BOOL": "?",
    "U8": "u1",
    "I32": "<i4",
    "I64": "<i8",
    "U64": "<u8",
    "F32": "<f4",
    "F64": "<f8",
}


def read_bytes(path: StrPath, limit: int = limits.LABEL_FILE_BYTES) -> bytes:
    try:
        if os.path.getsize(path) > limit:
            message = f"the file is larger than the limit of {limit // 2**20:,} MB"
            raise DataError.of("too-large", path, message)
        return Path(path).read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None


def read_text(path: StrPath, limit: int = limits.LABEL_FILE_BYTES) -> str:
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise DataError.of("bad-encoding", path, "the text is not UTF-8; save it as UTF-8")
    return text


def unreadable(path: StrPath, error: OSError) -> DataError:
    return DataError.of("unreadable-file", path, f"cannot read it: {error.strerror or error}")


@contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a scratch file that replaces `path` only once it is whole and on disk."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".partial-{uuid.uuid4().hex[:8]}{target.suffix}")
    try:
        scratch.touch()
        usual_mode = scratch.stat().st_mode  # safetensors makes its files private
        yield scratch
        scratch.chmod(usual_mode)
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write {target}: {error}") from None
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: StrPath, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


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
        raise DataError.of("bad-file", path, message)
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
