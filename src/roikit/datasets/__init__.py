"""Loading, repairing and converting datasets."""

import os
from typing import Any

from roikit.datasets.classic import ClassicDataset, parse_imdb_names
from roikit.datasets.dataset import Dataset
from roikit.roidb import RoiDB
from roikit.settings.data import SourceSettings
from roikit.settings.options import make_section
from roikit.utils.files import StrPath

__all__ = ["Dataset", "load", "open_dataset"]


def load(data: StrPath, split: str | None = None, **settings: Any) -> RoiDB:
    """The labelled images of a folder, an annotation file or a name like voc_2007_test.

    With no `split`, all of them. `settings` are those under "source" in docs/settings.md, such as
    `format`, `rename` and `skip_bad`. Raises `DataError` with every file that cannot be used.
    """
    return open_dataset(data, make_section(SourceSettings, settings)).load(split)


def open_dataset(data: StrPath, settings: SourceSettings) -> Dataset:
    """The dataset at a path or, if there is no such path, with a py-faster-rcnn imdb name."""
    is_classic = parse_imdb_names(data) and not os.path.exists(data)
    return ClassicDataset(data, settings) if is_classic else Dataset(data, settings)
