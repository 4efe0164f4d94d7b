"""Which images a model has seen. They are known by content, so moving a dataset hides nothing."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from roikit.utils.files import StrPath, unreadable
from roikit.utils.threads import prefetch


def _no_digests() -> np.ndarray:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Provenance:
    trained_on: np.ndarray = field(default_factory=_no_digests)
    held_back: np.ndarray = field(default_factory=_no_digests)


def digest(path: StrPath) -> int:
    """64 bits of a file's SHA-256, as a signed integer."""
    try:
        with open(path, "rb") as file:
            whole = hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise unreadable(path, error) from None
    return int.from_bytes(whole[:8], "little", signed=True)


def digests(paths: Sequence[StrPath]) -> np.ndarray:
    """(N,) int64."""
    return np.fromiter(prefetch(digest, paths), np.int64)
