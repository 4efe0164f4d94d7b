"""roikit's proposal file: keyed by image, and memory-mapped (docs/files.md)."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from roikit.errors import DataError
from roikit.roidb.proposals import LabelledImage, StoredProposals
from roikit.utils import outputs
from roikit.utils.archive import file_metadata, map_arrays, read_metadata, save_arrays
from roikit.utils.arrays import offsets_of
from roikit.utils.files import StrPath, unreadable_error

VERSION = 1


def write_proposals(
    path: StrPath, images: Sequence[LabelledImage], proposals: Sequence[StoredProposals]
) -> None:
    arrays = StoredProposals(*map(np.concatenate, zip(*proposals, strict=True)))._asdict()
    arrays["offsets"] = offsets_of([len(per_image.boxes) for per_image in proposals])
    arrays["keys"] = np.array([_keys(image) for image in images])
    save_arrays(path, arrays, file_metadata("proposals", VERSION, {}), outputs.PROPOSALS)


def read_proposals(path: StrPath, images: Sequence[LabelledImage]) -> Iterator[StoredProposals]:
    """Each image's proposals. `images` may be any selection of those the file was made for."""
    read_metadata(path, "proposals", VERSION)
    arrays = map_arrays(path)
    offsets = arrays["offsets"].tolist()
    image_keys, folder_keys, boxes_keys = arrays["keys"].T.tolist()
    entries_by_key = defaultdict(list)
    for entry, image_key in enumerate(image_keys):
        entries_by_key[image_key].append(entry)

    for image in images:
        image_key, folder_key, boxes_key = _keys(image)
        if image_key not in entries_by_key:
            message = f"it was made for other images; it has no proposals for {image.path}"
            raise DataError.of("wrong-proposals", path, message)
        entry = max(entries_by_key[image_key], key=lambda i: folder_keys[i] == folder_key)
        rows = slice(offsets[entry], offsets[entry + 1])
        stored = StoredProposals(*(arrays[name][rows] for name in StoredProposals._fields))
        relabelled = boxes_keys[entry] != boxes_key
        yield StoredProposals.from_boxes(stored.boxes, image.gt_boxes) if relabelled else stored


def _keys(image: LabelledImage) -> tuple[int, int, int]:
    """Hashes of the image's name and size, of its folder (to break ties), and of its boxes."""
    folder, name = os.path.split(image.path)
    try:
        identity = f"{name} {list(image.size)} {os.path.getsize(image.path)}"
    except OSError as error:
        raise unreadable_error(Path(image.path), error) from None
    folder_name, gt_bytes = os.path.basename(folder), image.gt_boxes.astype("<f4").tobytes()
    return _hash(os.fsencode(identity)), _hash(os.fsencode(folder_name)), _hash(gt_bytes)


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)
