"""Decoding every image once, so that a bad one is named now and not hours into a run."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from roikit import images
from roikit.console import track
from roikit.errors import DataError, Problem
from roikit.provenance import digest
from roikit.roidb import RoiDB
from roikit.threads import prefetch


class Scanned(NamedTuple):
    db: RoiDB
    digests: np.ndarray  # (N,) int64, of each image file

    def take(self, rows: np.ndarray) -> "Scanned":
        return Scanned(self.db[rows], self.digests[rows])


def scan(db: RoiDB, skip_bad: bool) -> Scanned:
    """The images that decode. The others are raised together or, if skipped, become warnings."""
    outcomes = list(track(prefetch(_examine, db.paths), "Checking images", total=len(db)))
    errors = tuple(own for own in outcomes if isinstance(own, Problem))
    good = [row for row, own in enumerate(outcomes) if not isinstance(own, Problem)]
    if errors and not (skip_bad and good):
        raise DataError(errors)
    kept = replace(db[good], warnings=db.warnings + errors)
    return Scanned(kept, np.array([outcomes[row] for row in good], np.int64))


def _examine(path: str) -> int | Problem:
    try:
        images.decode(path, at_least=(32, 32))
        return digest(path)
    except DataError as error:
        return error.problems[0]
