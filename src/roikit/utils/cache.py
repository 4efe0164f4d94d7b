"""The per-user cache. It only ever saves time: an entry that fails in any way is done without."""

import contextlib
import hashlib
import json
import os
import zlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from roikit.errors import DataError
from roikit.utils.archive import map_arrays, read_stamp, save_arrays, stamp
from roikit.utils.files import fingerprint

VERSION = 1
MOST_ENTRIES = 256


class Cached(NamedTuple):
    facts: Any  # whatever JSON holds
    arrays: Mapping[str, np.ndarray]  # memory-mapped, when fetched


def fetch(key: object) -> Cached | None:
    file = _file(key)
    try:
        expected = read_stamp(file, "cache", VERSION)["checksum"]
        arrays = map_arrays(file)
    except (DataError, OSError, KeyError, ValueError):
        return None
    if _checksum(arrays) != expected:
        return None
    return Cached(json.loads(arrays.pop("facts").tobytes()), arrays)


def store(key: object, entry: Cached) -> None:
    arrays = {**entry.arrays, "facts": np.frombuffer(json.dumps(entry.facts).encode(), np.uint8)}
    file = _file(key)
    with contextlib.suppress(OSError):
        save_arrays(file, arrays, stamp("cache", VERSION, {"checksum": _checksum(arrays)}))
        for old in sorted(file.parent.glob("*.cache"), key=os.path.getmtime)[:-MOST_ENTRIES]:
            old.unlink()


def _file(key: object) -> Path:
    folder = os.environ.get("ROIKIT_CACHE") or platformdirs.user_cache_dir("roikit")
    name = hashlib.sha256(ascii((key, _own_code())).encode()).hexdigest()[:32]
    return Path(folder, f"{name}.cache")


@lru_cache
def _own_code() -> list[tuple[int, ...]]:
    """Part of every key, so that a mended reader is never served its old results."""
    return [fingerprint(file) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]


def _checksum(arrays: Mapping[str, np.ndarray]) -> dict[str, str]:
    return {
        name: f"{array.dtype} {array.shape} {zlib.crc32(np.ascontiguousarray(array).data)}"
        for name, array in arrays.items()
    }
