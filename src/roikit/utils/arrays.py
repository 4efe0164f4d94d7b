"""What lets one function serve numpy arrays and torch tensors, without importing torch."""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A numpy array or a torch tensor. Results are of the same kind as the arguments."""


def namespace(array: Array) -> Any:
    """The module whose functions work on `array`."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def offsets_of(counts: Any) -> np.ndarray:
    """(N + 1,) boundaries of N runs laid end to end: run i is `offsets[i]:offsets[i + 1]`."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def gather_runs(offsets: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that make up the chosen runs, in that order, and the offsets among those rows."""
    counts = offsets[runs + 1] - offsets[runs]
    new_offsets = offsets_of(counts)
    rows = np.arange(new_offsets[-1]) + np.repeat(offsets[runs] - new_offsets[:-1], counts)
    return rows, new_offsets
