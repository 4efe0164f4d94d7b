"""StoredProposals for a table, from any of their sources."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from roikit.errors import DataError
from roikit.roidb import classic_files, proposal_file
from roikit.roidb.proposals import StoredProposals, checked_boxes, with_area
from roikit.utils.files import StrPath

if TYPE_CHECKING:
    from roikit.roidb.table import RoiDB

CLASSIC_READERS = {
    ".pkl": classic_files.read_rpn,
    ".pickle": classic_files.read_rpn,
    ".mat": classic_files.read_selective_search,
}


def proposals_for(
    db: "RoiDB", source: StrPath | Iterable[ArrayLike]
) -> tuple[StoredProposals, ...]:
    if not isinstance(source, str | os.PathLike):
        return tuple(_matched(db, source, "proposals"))
    reader = CLASSIC_READERS.get(Path(source).suffix.lower())
    if reader is None:
        return tuple(proposal_file.read(source, db))
    edges = (own.astype(np.float32) + classic_files.TO_EDGES for own in reader(source))
    return tuple(_matched(db, edges, source))


def _matched(
    db: "RoiDB", arrays: Iterable[ArrayLike], origin: StrPath
) -> Iterator[StoredProposals]:
    """Arrays are taken one at a time, so a generator never has two copies of them all."""
    count = 0
    for row, array in enumerate(arrays):
        count += 1
        if row >= len(db):
            continue
        try:
            corners = with_area(checked_boxes(array), db.sizes[row].tolist())
        except ValueError as error:
            raise DataError.of("wrong-proposals", origin, f"{db.paths[row]}: {error}") from None
        yield StoredProposals.matched(corners, db.targets_of(row)[0])
    if count != len(db):
        message = f"there are proposals for {count} images, but the dataset has {len(db)}"
        raise DataError.of("wrong-proposals", origin, message)
