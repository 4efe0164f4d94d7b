"""Finding duplicate images, including re-encoded and resized copies."""

import numpy as np
from scipy.fft import dctn
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from roikit.checks.scan import THUMBNAIL_SIDE, ScannedDataset

_MAX_PIXEL_DIFFERENCE = 12  # between the thumbnails of two copies, in grey levels
_MAX_RELATIVE_DIFFERENCE = 0.12  # of their contrast, so that two plain images do not match
_SEARCH_RADIUS = 6.0  # in grey levels, root mean square
_NUM_NEIGHBOURS = 4
_CHUNK_SIZE = 2048


def first_copies(scanned: ScannedDataset) -> np.ndarray:
    """(N,) row of each image's first copy, which is the image itself if it has no duplicate."""
    _, unique_rows, file_ids = np.unique(scanned.digests, return_index=True, return_inverse=True)
    if len(unique_rows) == 0:
        return file_ids
    candidates = _candidate_pairs(scanned.thumbnails, unique_rows)
    chunks = [pairs[_match(scanned.thumbnails[unique_rows[pairs]])] for pairs in _split(candidates)]
    edges = np.concatenate(chunks)
    graph = coo_matrix((np.ones(len(edges)), tuple(edges.T)), shape=(len(unique_rows),) * 2)
    component = connected_components(graph, directed=False)[1][file_ids]
    return np.unique(component, return_index=True)[1][component]


def _candidate_pairs(thumbnails: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(P, 2) indices into `rows` that pair each image with its nearest neighbours."""
    points = np.concatenate([_dct_descriptors(thumbnails[chunk]) for chunk in _split(rows)])
    tree = KDTree(points)
    order = tree.indices  # in the tree's own order, each search finds its leaves in the CPU's cache
    distances, neighbours = tree.query(
        points[order], _NUM_NEIGHBOURS + 1, eps=1, distance_upper_bound=_SEARCH_RADIUS
    )
    image, rank = np.nonzero(np.isfinite(distances))
    pairs = np.column_stack([order[image], neighbours[image, rank]])
    return pairs[pairs[:, 0] != pairs[:, 1]]


def _dct_descriptors(thumbnails: np.ndarray) -> np.ndarray:
    """(N, 16) lowest-frequency DCT coefficients of (N, 16, 16, 3) thumbnails."""
    grey = thumbnails.mean(axis=3, dtype=np.float32)
    return dctn(grey, axes=(1, 2), norm="ortho")[:, :4, :4].reshape(-1, 16) / THUMBNAIL_SIDE


def _match(pairs: np.ndarray) -> np.ndarray:
    """(P,) whether each of (P, 2, 16, 16, 3) pairs of thumbnails shows one image twice."""
    first, second = pairs.astype(np.float32).swapaxes(0, 1)
    close = np.abs(first - second).max(axis=(1, 2, 3)) <= _MAX_PIXEL_DIFFERENCE
    contrast = first.mean(axis=3).std(axis=(1, 2))
    difference = (first.mean(axis=3) - second.mean(axis=3)).std(axis=(1, 2))
    return close & (difference < _MAX_RELATIVE_DIFFERENCE * contrast)


def _split(array: np.ndarray) -> list[np.ndarray]:
    return np.array_split(array, len(array) // _CHUNK_SIZE + 1)
