"""Our own proposal file: keyed by image, and memory-mapped (docs/files.md)."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from roikit.errors import DataError
from roikit.roidb.proposals import StoredProposals
from roikit.utils.archive import map_arrays, read_stamp, save_arrays, stamp
from roikit.utils.arrays import offsets_of
from roikit.utils.files import StrPath, unreadable

if TYPE_CHECKING:
    from roikit.roidb.table import RoiDB

VERSION = 1


def write(path: StrPath, db: "RoiDB", proposals: Sequence[StoredProposals]) -> None:
    columns = map(np.concatenate, zip(*proposals, strict=True))
    arrays = {
        **dict(zip(StoredProposals._fields, columns, strict=True)),
        "offsets": offsets_of([len(own.boxes) for own in proposals]),
        "keys": np.array([_keys(db, row) for row in range(len(db))]),
    }
    save_arrays(path, arrays, stamp("proposals", VERSION, {}))


def verify(path: StrPath) -> None:
    read_stamp(path, "proposals", VERSION)


def read(path: StrPath, db: "RoiDB") -> list[StoredProposals]:
    """For each image of `db`, which may be any selection of those that the file was made for."""
    verify(path)
    arrays = map_arrays(path)
    offsets, stored_keys = arrays["offsets"].tolist(), arrays["keys"].tolist()
    namesakes = defaultdict(list)
    for place, (image, _, _) in enumerate(stored_keys):
        namesakes[image].append(place)

    proposals = []
    for row in range(len(db)):
        image, folder, labels = _keys(db, row)
        if image not in namesakes:
            message = f"it was made for other images; it has no proposals for {db.paths[row]}"
            raise DataError.of("wrong-proposals", path, message)
        place = max(namesakes[image], key=lambda own: stored_keys[own][1] == folder)
        rows = slice(offsets[place], offsets[place + 1])
        own = StoredProposals(*(arrays[name][rows] for name in StoredProposals._fields))
        relabelled = stored_keys[place][2] != labels
        proposals.append(
            StoredProposals.matched(own.boxes, db.targets_of(row)[0]) if relabelled else own
        )
    return proposals


def _keys(db: "RoiDB", row: int) -> tuple[int, int, int]:
    """Which image this is, which folder tells it from namesakes, and how it is labelled."""
    path = db.paths[row]
    folder, name = os.path.split(path)
    try:
        image = f"{name} {db.sizes[row].tolist()} {os.path.getsize(path)}"
    except OSError as error:
        raise unreadable(Path(path), error) from None
    labels = db.targets_of(row)[0].astype("<f4").tobytes()
    return _hash(os.fsencode(image)), _hash(os.fsencode(os.path.basename(folder))), _hash(labels)


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)
