"""Loading a dataset's stored proposals from arrays, our own file, or an original's file."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from roikit.errors import DataError
from roikit.roidb.classic_files import TO_EDGES, read_rpn, read_selective_search
from roikit.roidb.proposal_file import read_proposals
from roikit.roidb.proposals import LabelledImage, StoredProposals, as_boxes, remove_empty_boxes
from roikit.utils.files import StrPath

CLASSIC_READERS = {".pkl": read_rpn, ".pickle": read_rpn, ".mat": read_selective_search}


def load_proposals(
    source: StrPath | Iterable[ArrayLike], images: Sequence[LabelledImage]
) -> Iterable[StoredProposals]:
    """Each image's proposals, matched to its ground truth."""
    if not isinstance(source, str | os.PathLike):
        return _match_arrays(source, images, "proposals")
    reader = CLASSIC_READERS.get(Path(source).suffix.lower())
    if reader is None:
        return read_proposals(source, images)
    arrays = (inclusive.astype(np.float32) + TO_EDGES for inclusive in reader(source))
    return _match_arrays(arrays, images, source)


def _match_arrays(
    arrays: Iterable[ArrayLike], images: Sequence[LabelledImage], source_name: StrPath
) -> Iterator[StoredProposals]:
    """Checks and matches one array at a time, so a generator's arrays are never all held twice."""
    count = 0
    for count, array in enumerate(arrays, 1):
        if count > len(images):
            continue  # only counted, for the message below
        path, size, gt_boxes = images[count - 1]
        try:
            proposal_boxes = remove_empty_boxes(as_boxes(array), size)
        except ValueError as error:
            raise DataError.of("wrong-proposals", source_name, f"{path}: {error}") from None
        yield StoredProposals.from_boxes(proposal_boxes, gt_boxes)
    if count != len(images):
        message = f"there are proposals for {count} images, but the dataset has {len(images)}"
        raise DataError.of("wrong-proposals", source_name, message)
