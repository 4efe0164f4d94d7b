"""Helpers for ragged arrays, and for code that takes numpy or torch without importing torch."""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A numpy array or a torch tensor. Results are of the same kind as the arguments."""


def namespace(array: Array) -> Any:
    """`numpy` or `torch`, whichever `array` belongs to."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def offsets_of(counts: Any) -> np.ndarray:
    """(N + 1,) boundaries of N concatenated segments: segment i is `offsets[i]:offsets[i + 1]`."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def gather_segments(offsets: np.ndarray, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row indices of the selected segments, in that order, and their new offsets."""
    counts = offsets[segments + 1] - offsets[segments]
    new_offsets = offsets_of(counts)
    rows = np.arange(new_offsets[-1]) + np.repeat(offsets[segments] - new_offsets[:-1], counts)
    return rows, new_offsets
