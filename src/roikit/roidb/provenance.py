"""Which images a model has seen. They are identified by content, so a dataset may move."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from roikit.utils.files import StrPath, unreadable_error
from roikit.utils.threads import prefetch


@dataclass(frozen=True, eq=False)
class Provenance:
    """The digests of the images that a model was trained on, and of those held out."""

    trained_on: np.ndarray = field(default_factory=lambda: digests([]))
    held_back: np.ndarray = field(default_factory=lambda: digests([]))


def digest(path: StrPath) -> int:
    """64 bits of a file's SHA-256, as a signed integer."""
    try:
        with open(path, "rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise unreadable_error(path, error) from None
    return int.from_bytes(sha256[:8], "little", signed=True)


def digests(paths: Sequence[StrPath]) -> np.ndarray:
    """(N,) int64 digests of the files, which are read on several threads."""
    return np.fromiter(prefetch(digest, paths), np.int64)
