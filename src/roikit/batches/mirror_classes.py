"""Finding classes that a flip would turn into each other, such as left and right arrows."""

from contextlib import suppress

import cv2
import numpy as np

from roikit import boxes, images
from roikit.errors import DataError
from roikit.roidb import RoiDB
from roikit.utils.console import say
from roikit.utils.rng import Purpose, seeded_rng
from roikit.utils.threads import prefetch

_OBJECTS_PER_CLASS, _MAX_OBJECTS = 40, 2000
_CROP_SIDE, _CELLS, _ORIENTATIONS = 32, 4, 8
_MIN_SIDE = 8  # pixels, below which an object has no shape to tell
_TOLERANCE = 0.05  # of similarity: a mirrored object must fit the other class about as well
_MIN_SHARE, _MIN_DEVIATIONS = 0.2, 3  # of the pair's objects; and from chance, in a sign test


def may_flip(db: RoiDB) -> bool:
    """Whether flips leave the labels right. If not, it says why."""
    if pair := mirror_classes(db):
        say("Images are not flipped, as a mirrored {} looks like a {}".format(*map(repr, pair)))
    return pair is None


def mirror_classes(db: RoiDB) -> tuple[str, str] | None:
    """Two classes that are each other's mirror image, if the objects show any.

    Each of a sample of objects is given the class of its nearest neighbour, as it is and mirrored.
    Where direction means nothing, mirroring puts as many of them right as it puts wrong.
    """
    if len(np.unique(db.objects.labels)) < 2:
        return None
    crops, labels = _crops(db, _sample(db))
    if not len(crops):
        return None
    plain, mirrored = _gradient_histograms(crops), _gradient_histograms(crops[:, :, ::-1])
    plain_guess, plain_fit = _nearest(plain, plain, labels)
    mirrored_guess, mirrored_fit = _nearest(mirrored, plain, labels)
    fits_as_well = mirrored_fit > plain_fit - _TOLERANCE
    is_broken = (plain_guess == labels) & (mirrored_guess != labels) & fits_as_well
    is_fixed = (plain_guess != labels) & (mirrored_guess == labels)

    confused_with = np.where(is_broken, mirrored_guess, plain_guess)
    pairs = np.sort(np.column_stack([labels, confused_with]), axis=1)
    harm = {}
    for first, second in np.unique(pairs[is_broken], axis=0):
        of_pair = (pairs == (first, second)).all(axis=1)
        broken, fixed = (is_broken & of_pair).sum(), (is_fixed & of_pair).sum()
        share = (broken - fixed) / np.isin(labels, (first, second)).sum()
        if share >= _MIN_SHARE and broken - fixed >= _MIN_DEVIATIONS * np.sqrt(broken + fixed):
            harm[db.classes[first], db.classes[second]] = share
    return max(harm, key=harm.__getitem__, default=None)


def _sample(db: RoiDB) -> np.ndarray:
    """(M,) rows of objects, as many of each class. They share images, so that few are decoded."""
    is_usable = ~db.objects.ignored & (boxes.sides(db.objects.boxes).min(axis=1) >= _MIN_SIDE)
    image_ranks = seeded_rng(0, Purpose.SAMPLE).permutation(len(db))[db.object_image_rows()]
    order = np.lexsort([image_ranks, db.objects.labels])
    order = order[is_usable[order]]
    labels = db.objects.labels[order]
    places = np.arange(len(order)) - np.searchsorted(labels, labels)
    first_of_each = np.argsort(places, kind="stable")[:_MAX_OBJECTS]
    return np.sort(order[first_of_each[places[first_of_each] < _OBJECTS_PER_CLASS]])


def _crops(db: RoiDB, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(M, 32, 32) grey crops of those objects, and their (M,) labels."""
    image_rows = db.object_image_rows()[objects]

    def crops_of(row: int) -> list[tuple[np.ndarray, int]]:
        with suppress(DataError):  # whatever reads the image for training reports it
            grey = cv2.cvtColor(db[row].image(pixel_range=None), cv2.COLOR_RGB2GRAY)
            chosen = db.objects.take(objects[image_rows == row])
            pieces = (grey[y1:y2, x1:x2] for x1, y1, x2, y2 in chosen.boxes.round().astype(int))
            resized = (images.resize(piece, (_CROP_SIDE, _CROP_SIDE)) for piece in pieces)
            return list(zip(resized, chosen.labels, strict=True))
        return []

    found = [pair for pairs in prefetch(crops_of, np.unique(image_rows)) for pair in pairs]
    crops = np.array([crop for crop, _ in found], np.float32).reshape(-1, _CROP_SIDE, _CROP_SIDE)
    return crops, np.array([label for _, label in found], int)


def _gradient_histograms(crops: np.ndarray) -> np.ndarray:
    """(M, 128) unit vectors of how much each cell's edges run in each direction, as in HOG."""
    dy, dx = np.gradient(crops, axis=(1, 2))
    angles = np.arctan2(dy, dx)[..., None] - np.arange(_ORIENTATIONS) * np.pi / _ORIENTATIONS
    votes = np.hypot(dy, dx)[..., None] * ((np.cos(angles) ** 2) ** 2) ** 2  # faster than ** 8
    side = _CROP_SIDE // _CELLS
    cells = votes.reshape(-1, _CELLS, side, _CELLS, side, _ORIENTATIONS).sum(axis=(2, 4))
    histograms = np.sqrt(cells.reshape(-1, _CELLS**2 * _ORIENTATIONS))
    return np.asarray(histograms / np.linalg.norm(histograms, axis=1, keepdims=True).clip(min=1))


def _nearest(
    queries: np.ndarray, gallery: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(M,) label of each query's most similar other object, and (M,) that similarity."""
    similarities = queries @ gallery.T
    np.fill_diagonal(similarities, -1)
    return labels[similarities.argmax(axis=1)], similarities.max(axis=1)
