"""Decoding every image once, so that a bad one is named now and not hours into a run."""

import hashlib
import itertools
from dataclasses import astuple, dataclass, replace

import numpy as np
from PIL import Image

from roikit import images
from roikit.errors import DataError, Problem
from roikit.images import depth
from roikit.roidb import RoiDB
from roikit.roidb.provenance import digest
from roikit.utils import cache
from roikit.utils.console import track
from roikit.utils.files import fingerprint
from roikit.utils.threads import prefetch

THUMBNAIL_SIDE = 16
_MIN_CHUNKS, _MAX_CHUNK_SIZE = 64, 64


@dataclass(frozen=True)
class ScannedDataset:
    """A dataset with a hash and a thumbnail of each image."""

    db: RoiDB
    digests: np.ndarray  # (N,) int64 hash of each image file
    thumbnails: np.ndarray  # (N, 16, 16, 3) uint8

    def take(self, rows: np.ndarray) -> "ScannedDataset":
        return ScannedDataset(self.db[rows], self.digests[rows], self.thumbnails[rows])

    def __add__(self, other: "ScannedDataset") -> "ScannedDataset":
        """Both, without stored proposals, which only one of them may have."""
        db = replace(self.db, proposals=None) + replace(other.db, proposals=None)
        digests = np.concatenate([self.digests, other.digests])
        thumbnails = np.concatenate([self.thumbnails, other.thumbnails])
        return ScannedDataset(db, digests, thumbnails)


def scan(db: RoiDB, skip_bad: bool) -> ScannedDataset:
    """The images that decode. The others raise one `DataError`, or with `skip_bad` are warnings."""
    scanned, errors = scan_with_errors(db)
    if errors and not (skip_bad and scanned.db):
        raise DataError(errors)
    return replace(scanned, db=replace(scanned.db, warnings=scanned.db.warnings + errors))


def scan_with_errors(db: RoiDB) -> tuple[ScannedDataset, tuple[Problem, ...]]:
    """The images that decode, and an error for each that does not. The result is cached."""
    files_hash = hashlib.sha256()
    for path in db.paths:
        files_hash.update(ascii((path, fingerprint(path))).encode())
    key = ("scan", files_hash.hexdigest())
    if (entry := cache.fetch(key)) is None:
        cache.store(key, entry := _decode_all(db))
    (error_rows, warning_rows), arrays = entry
    errors = tuple(Problem(*row) for row in error_rows)
    db = replace(db, warnings=db.warnings + tuple(Problem(*row) for row in warning_rows))
    scanned = ScannedDataset(db, arrays["digests"], arrays["thumbnails"])
    return scanned.take(arrays["good"]) if errors else scanned, errors


def _decode_all(db: RoiDB) -> cache.CacheEntry:
    """A cache entry of the errors and warnings, and each image's digest and thumbnail."""
    good, digests = np.zeros(len(db), bool), np.zeros(len(db), np.int64)
    thumbnails = np.zeros((len(db), THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), np.uint8)
    pixel_range = images.fitted_pixel_range(db.paths)

    def decode(row: int) -> Problem | None:
        path, (width, height) = db.paths[row], db.size_of(row)
        try:
            pixels = images.decode(path, (4 * THUMBNAIL_SIDE,) * 2, pixel_range=None)
            digests[row], thumbnails[row] = digest(path), _thumbnail(pixels, width, height)
            good[row] = True
            return _collapse_warning(path, pixel_range) if pixel_range else None
        except DataError as error:
            return error.problems[0]

    # Handing a thread one small image at a time costs more than decoding it.
    rows, size = range(len(db)), min(len(db) // _MIN_CHUNKS + 1, _MAX_CHUNK_SIZE)
    chunks = [rows[start : start + size] for start in rows[::size]]
    decoded = prefetch(lambda chunk: list(map(decode, chunk)), chunks)
    problems = list(track(itertools.chain.from_iterable(decoded), "Checking images", len(db)))
    errors = [astuple(problem) for row, problem in enumerate(problems) if problem and not good[row]]
    warnings = [astuple(problem) for row, problem in enumerate(problems) if problem and good[row]]
    arrays = {"good": good, "digests": digests, "thumbnails": thumbnails}
    return cache.CacheEntry([errors, warnings], arrays)


def _thumbnail(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """(16, 16, 3) thumbnail of a `width` x `height` image, perhaps decoded at a reduced size."""
    # A reduced JPEG's last row and column lie partly past the image, which would shift it.
    reduction = max(round(width / pixels.shape[1]), 1)
    extent = (0, 0, min(width / reduction, pixels.shape[1]), min(height / reduction, len(pixels)))
    size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR, extent))


def _collapse_warning(path: str, pixel_range: images.PixelRange) -> Problem | None:
    values = images.read_deep_values(path)
    if values is None or not depth.has_collapsed(values, depth.to_8_bits(values, pixel_range)):
        return None
    scale = "{:g} to {:g}".format(*pixel_range)
    message = f"it uses little of the dataset's range, {scale}, so it keeps only a few greys"
    return Problem("dark-16-bit", path, message)
