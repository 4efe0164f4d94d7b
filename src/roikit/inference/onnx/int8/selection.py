"""Choosing the images that calibrate an int8 export, and those that score it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from roikit.checks.scan import scan
from roikit.datasets import Dataset
from roikit.datasets.selection import corrected_rows, with_model_classes
from roikit.errors import DataError
from roikit.inference.sources import files_in
from roikit.roidb import RoiDB
from roikit.roidb.provenance import Provenance, digests
from roikit.utils.console import warn, warn_about

CALIBRATION_IMAGES = 32
MAX_SCORED_IMAGES = 500  # each is detected in twice, on a CPU


class Selection(NamedTuple):
    calibration: list[str]  # paths
    scored: RoiDB | None  # None where there are no labels


def select_images(dataset: Dataset, split: str | None, provenance: Provenance) -> Selection:
    """Images to score, as `roikit evaluate` would choose them, and others to calibrate on."""
    try:
        db = dataset.load(None)
    except DataError as error:
        is_unlabelled = {problem.kind for problem in error.problems} == {"no-labels"}
        if split or not (is_unlabelled and Path(dataset.data).is_dir()):
            raise
        warn(f"{error}\nThe images serve to calibrate, but no AP can be given.")
        paths = [str(file) for file in files_in(Path(dataset.data))]
        return Selection([paths[row] for row in _spread(len(paths), CALIBRATION_IMAGES)], None)

    if split := split or dataset.split_for("test", "val"):
        scored = dataset.load(split)
    else:
        scored = db[np.isin(digests(db.paths), provenance.held_out)] or db
    scored = with_model_classes(scored[corrected_rows(scored)], [provenance])
    others = db[~np.isin(db.paths, scored.paths)]
    if not others:
        rows = _spread(len(scored), min(CALIBRATION_IMAGES, (len(scored) + 1) // 2))
        others, scored = scored[rows], scored[np.delete(np.arange(len(scored)), rows)]
        if not len(scored.objects.labels):
            warn("there are too few labelled images to score on others than those that calibrate")
            scored = others

    others = others[_spread(len(others), CALIBRATION_IMAGES)]
    scored = scored[_spread(len(scored), MAX_SCORED_IMAGES)]
    others, scored = (scan(part, dataset.settings.skip_bad).db for part in (others, scored))
    warn_about([*dict.fromkeys(others.warnings + scored.warnings)])
    return Selection(list(others.paths), scored)


def _spread(length: int, count: int) -> np.ndarray:
    """At most `count` rows, evenly spaced, since neighbouring files tend to be alike."""
    count = min(count, length)
    return np.arange(count) * length // count
