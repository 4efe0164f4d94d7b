"""The originals' proposal files: one array for each image, in the order of the split's list.

Their boxes are inclusive: both x2 and y2 are the last pixel inside.
"""

import io
from typing import Any

import numpy as np

from roikit.errors import DataError
from roikit.roidb.pickles import read_pickle
from roikit.roidb.proposals import as_boxes
from roikit.utils import limits
from roikit.utils.files import StrPath, read_bytes

TO_EDGES = np.array([0, 0, 1, 1], np.uint8)  # add it to turn inclusive boxes into pixel edges


def read_rpn(path: StrPath) -> list[np.ndarray]:
    """Each image's (P, 4) boxes from a pickle of RPN proposals, as they were stored."""
    return _as_box_arrays(read_pickle(path), path)


def read_selective_search(path: StrPath, min_size: float = 2) -> list[np.ndarray]:
    """Each image's (P, 4) boxes from a MATLAB file, without duplicates and small boxes."""
    stored = _as_box_arrays(list(read_mat(path).ravel()), path)  # y first, and counted from 1
    inclusive = (np.maximum(boxes[:, [1, 0, 3, 2]], 1) - 1 for boxes in stored)
    return [remove_duplicate_and_small(boxes, min_size) for boxes in inclusive]


def read_mat(path: StrPath) -> np.ndarray:
    """The variable `boxes` of a MATLAB file."""
    from scipy.io import loadmat

    data = io.BytesIO(read_bytes(path, limits.PROPOSAL_FILE_BYTES))
    try:
        return loadmat(data, variable_names=["boxes"])["boxes"]
    except Exception as error:  # scipy has no single error type for a damaged file
        message = f"not a MATLAB file of version 7 or older with a variable `boxes`: {error}"
        raise DataError.of("bad-proposals", path, message) from None


def remove_duplicate_and_small(boxes: np.ndarray, min_size: float) -> np.ndarray:
    """(N, 4) boxes without the duplicates and the small ones."""
    distinct = boxes[unique_boxes(boxes)]
    return distinct[filter_small_boxes(distinct, min_size)]


def unique_boxes(boxes: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """Indices of the distinct boxes. As in the originals, coordinates above 999 can collide."""
    keys = np.round(boxes * float(scale)) @ [1, 1e3, 1e6, 1e9]
    return np.sort(np.unique(keys, return_index=True)[1])


def filter_small_boxes(boxes: np.ndarray, min_size: float) -> np.ndarray:
    """Indices of the boxes that are large enough. As in the originals, height is tested with >."""
    width, height = (boxes[:, 2:4].astype(np.float64) - boxes[:, :2]).T
    return np.flatnonzero((width >= min_size) & (height > min_size))


def _as_box_arrays(stored: Any, path: StrPath) -> list[np.ndarray]:
    try:
        if not isinstance(stored, list | tuple | np.ndarray):
            raise ValueError(f"it holds a {type(stored).__name__}")
        return [as_boxes(boxes) for boxes in stored]
    except ValueError as error:
        message = f"not a list with an array of boxes for each image: {error}"
        raise DataError.of("bad-proposals", path, message) from None
