"""Decoding every image once, so that a bad one is named now and not hours into a run."""

import hashlib
from dataclasses import astuple, dataclass, replace

import numpy as np
from PIL import Image

from roikit import images
from roikit.errors import DataError, Problem
from roikit.roidb import RoiDB
from roikit.roidb.provenance import digest
from roikit.utils import cache
from roikit.utils.cache import Cached
from roikit.utils.console import track
from roikit.utils.files import fingerprint
from roikit.utils.threads import prefetch

THUMBNAIL_SIDE = 16
_NEARLY_BLACK = 16  # of 255; twelve bits in a 16-bit file stay below it


@dataclass(frozen=True)
class Scanned:
    db: RoiDB
    digests: np.ndarray  # (N,) int64, of each image file
    thumbnails: np.ndarray  # (N, 16, 16, 3) uint8

    def take(self, rows: np.ndarray) -> "Scanned":
        return Scanned(self.db[rows], self.digests[rows], self.thumbnails[rows])


def scan(db: RoiDB, skip_bad: bool) -> Scanned:
    """The images that decode. The others are raised together or, if skipped, become warnings."""
    scanned, errors = survey(db)
    if errors and not (skip_bad and scanned.db):
        raise DataError(errors)
    return replace(scanned, db=replace(scanned.db, warnings=scanned.db.warnings + errors))


def survey(db: RoiDB) -> tuple[Scanned, tuple[Problem, ...]]:
    """The images that decode, and why the others do not."""
    state = hashlib.sha256()
    for path in db.paths:
        state.update(ascii((path, fingerprint(path))).encode())
    key = ("scan", state.hexdigest())
    if (known := cache.fetch(key)) is None:
        cache.store(key, known := _examined(db))
    errors, warnings = (tuple(Problem(*own) for own in group) for group in known.facts)
    db = replace(db, warnings=db.warnings + warnings)
    every = Scanned(db, known.arrays["digests"], known.arrays["thumbnails"])
    return every.take(known.arrays["good"]) if errors else every, errors


def _examined(db: RoiDB) -> Cached:
    good, digests = np.zeros(len(db), bool), np.zeros(len(db), np.int64)
    thumbnails = np.zeros((len(db), THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), np.uint8)

    def examine(row: int) -> Problem | None:
        path, (width, height) = db.paths[row], db.sizes[row].tolist()
        try:
            pixels = images.decode(path, at_least=(4 * THUMBNAIL_SIDE,) * 2)
            digests[row], thumbnails[row] = digest(path), _thumbnail(pixels, width, height)
            good[row] = True
            return _darkness(path, pixels)
        except DataError as error:
            return error.problems[0]

    errors: list[tuple[str, ...]] = []
    warnings: list[tuple[str, ...]] = []
    outcomes = track(prefetch(examine, range(len(db))), "Checking images", len(db))
    for row, problem in enumerate(outcomes):
        if problem:
            (warnings if good[row] else errors).append(astuple(problem))
    return Cached([errors, warnings], {"good": good, "digests": digests, "thumbnails": thumbnails})


def _thumbnail(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """A reduced JPEG's last row and column lie partly past the picture, which would shift it."""
    reduction = max(round(width / pixels.shape[1]), 1)
    extent = (0, 0, min(width / reduction, pixels.shape[1]), min(height / reduction, len(pixels)))
    size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR, extent))


def _darkness(path: str, pixels: np.ndarray) -> Problem | None:
    if (pixels[::4, ::4] >= _NEARLY_BLACK).mean() > 0.01 or not images.has_16_bits(path):
        return None
    message = "it uses little of its 16-bit range, so it comes out nearly black; rescale it"
    return Problem("dark-16-bit", path, message)
