"""Finding copies of an image, also those that were re-encoded or resized."""

import numpy as np
from scipy.fft import dctn
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from roikit.checks.scan import THUMBNAIL_SIDE, Scanned

# How far the thumbnails of two copies may differ: at any pixel, in grey levels; and on the
# whole, as a share of their contrast, so that two plain images are not taken for one.
_LARGEST_DIFFERENCE = 12
_LARGEST_SHARE_OF_CONTRAST = 0.12

_SEARCH_RADIUS = 3.0  # in grey levels, root mean square
_NEIGHBOURS = 4
_CHUNK = 2048


def groups(scanned: Scanned) -> np.ndarray:
    """(N,) for each image, the first row among its copies: its own, if it has none."""
    _, distinct, same_bytes = np.unique(scanned.digests, return_index=True, return_inverse=True)
    if len(distinct) == 0:
        return same_bytes
    pairs = _likely_pairs(scanned.thumbnails, distinct)
    chunks = np.array_split(pairs, len(pairs) // _CHUNK + 1)
    alike = np.concatenate([own[_are_alike(scanned.thumbnails[distinct[own]])] for own in chunks])
    links = coo_matrix((np.ones(len(alike)), tuple(alike.T)), shape=(len(distinct),) * 2)
    component = connected_components(links, directed=False)[1][same_bytes]
    return np.unique(component, return_index=True)[1][component]


def _likely_pairs(thumbnails: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(P, 2) places in `rows`: each image with its few nearest in the lowest frequencies."""
    chunks = np.array_split(rows, len(rows) // _CHUNK + 1)
    points = np.concatenate([_low_frequencies(thumbnails[own]) for own in chunks])
    distances, nearest = KDTree(points).query(
        points, _NEIGHBOURS + 1, eps=1, distance_upper_bound=2 * _SEARCH_RADIUS
    )
    first, rank = np.nonzero(np.isfinite(distances))
    pairs = np.column_stack([first, nearest[first, rank]])
    return pairs[pairs[:, 0] != pairs[:, 1]]


def _low_frequencies(thumbnails: np.ndarray) -> np.ndarray:
    grey = thumbnails.mean(axis=3, dtype=np.float32)
    return dctn(grey, axes=(1, 2), norm="ortho")[:, :4, :4].reshape(-1, 16) / THUMBNAIL_SIDE


def _are_alike(pairs: np.ndarray) -> np.ndarray:
    """(P, 2, 16, 16, 3) thumbnails -> (P,) bool."""
    first, second = pairs.astype(np.float32).swapaxes(0, 1)
    close = np.abs(first - second).max(axis=(1, 2, 3)) <= _LARGEST_DIFFERENCE
    grey, other = first.mean(axis=3), second.mean(axis=3)
    contrast = grey.std(axis=(1, 2))
    return close & ((grey - other).std(axis=(1, 2)) < _LARGEST_SHARE_OF_CONTRAST * contrast)
