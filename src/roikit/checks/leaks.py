"""Finding images that leak from one split into another."""

import itertools
from collections.abc import Iterator

import numpy as np

from roikit.checks.findings import SplitMasks
from roikit.checks.related import COPY_SIMILARITY, Relations
from roikit.checks.scan import ScannedDataset
from roikit.errors import Problem


def split_leaks(
    scanned: ScannedDataset, first_copy: np.ndarray, splits: SplitMasks
) -> Iterator[Problem]:
    """Warn of each image that an earlier split holds too: itself, a copy, or the next frame."""
    paths, is_reported = scanned.db.paths, np.zeros(len(scanned.db), bool)
    if len(splits) < 2 or not paths:
        return
    relations = Relations.of(scanned)
    for earlier, later in itertools.combinations(splits, 2):
        if "trainval" in (earlier, later) and "test" not in (earlier, later):
            continue  # it holds train and val by design
        for relation, others in _related_rows(relations, first_copy, splits[earlier]):
            for row in np.flatnonzero(splits[later] & (others >= 0) & ~is_reported):
                other = "" if others[row] == row else f", {relation} {paths[others[row]]}"
                message = f"it is in {later} and also in {earlier}{other}, which inflates scores"
                is_reported[row] = True
                yield Problem("split-leak", paths[row], message, paths[row])


def _related_rows(
    relations: Relations, first_copy: np.ndarray, is_in_split: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Each relation's name, with (N,) each image's related row in the split, or -1."""
    rows = np.flatnonzero(is_in_split)

    def row_by(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
        table = np.full(len(is_in_split) + 1, -1)  # one spare, for the photo after the last
        table[keys] = values
        return table

    yield "as", row_by(first_copy[rows], rows)[first_copy]
    photos, by_photo = relations.photos, row_by(relations.photos[rows], rows)
    yield "as a copy of the photo", by_photo[photos]
    yield "as the next frame", np.where(relations.is_like_next[photos], by_photo[photos + 1], -1)
    follows = relations.is_like_next[photos - 1]
    yield "as the frame before", np.where(follows, by_photo[photos - 1], -1)
    alike = relations.pairs[relations.similarities >= COPY_SIMILARITY]
    images, others = np.concatenate([alike, alike[:, ::-1]]).T
    is_kept = is_in_split[others]
    yield "as the all but identical", row_by(images[is_kept], others[is_kept])[:-1]
