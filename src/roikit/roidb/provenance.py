"""A record of a model's training data. Images are identified by content, so they may move."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from roikit.roidb.class_names import Renames
from roikit.utils.files import StrPath, unreadable_error
from roikit.utils.threads import prefetch

DIGEST_FIELDS = {"trained_on": "trained_on", "held_out": "held_back"}  # to their names in files


@dataclass(frozen=True, eq=False)
class Provenance:
    """A model's training data. One that comes from elsewhere has the defaults."""

    trained_on: np.ndarray = field(default_factory=lambda: digests([]))
    held_out: np.ndarray = field(default_factory=lambda: digests([]))
    renames: Renames = field(default_factory=dict)  # from the dataset's classes to the model's
    image_scales: Sequence[float] = ()  # their resize factors: the 5th, 50th and 95th percentiles
    object_sides: Sequence[float] = ()  # the resized objects' long sides: the 50th and 95th

    def facts(self) -> dict[str, Any]:
        """All but the digests, as JSON values."""
        return {name: value for name, value in vars(self).items() if name not in DIGEST_FIELDS}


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
