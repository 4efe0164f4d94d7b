"""From what the user calls a dataset, a path or a classic name, to that dataset."""

import functools
import operator
import os
from dataclasses import replace
from typing import Any

from roikit.datasets import classic
from roikit.datasets.assemble import Reading
from roikit.datasets.dataset import Dataset
from roikit.roidb import RoiDB
from roikit.settings.data import SourceSettings
from roikit.settings.options import make
from roikit.utils.files import StrPath


def load(data: StrPath, split: str | None = None, **settings: Any) -> RoiDB:
    """The labelled images of a folder, an annotation file or a classic name.

    With no `split`, all of them. `settings` are those under "source" in docs/settings.md, such as
    `format`, `rename` and `skip_bad`. Raises `DataError` with every file that cannot be used.
    """
    return open_dataset(data, make(SourceSettings, settings)).load(split)


def open_dataset(data: StrPath, settings: SourceSettings) -> Dataset:
    is_classic = classic.parse(os.fspath(data)) and not os.path.exists(data)
    return _ClassicDataset(data, settings) if is_classic else Dataset(data, settings)


class _ClassicDataset(Dataset):
    """Each name holds its own split. Asking for another takes it from the same devkit."""

    names_its_split = True

    @functools.cached_property
    def splits(self) -> list[str]:
        return []

    def read(self, split: str | None, with_images: bool = True) -> Reading:
        names = [
            replace(name, split=split or name.split) for name in classic.parse(os.fspath(self.data))
        ]
        readings = [self._read_one(name, with_images) for name in names]
        db = functools.reduce(operator.add, (reading.db for reading in readings))
        if all(name.family == "voc" for name in names):
            db = db.with_classes(classic.voc_classes(db.classes))
        return Reading(db, tuple(error for reading in readings for error in reading.errors))

    def _read_one(self, name: classic.ClassicName, with_images: bool) -> Reading:
        folder = self._settings.data_dir
        if name.family == "coco":
            images = self._settings.images or str(name.coco_images(folder))
            settings = replace(
                self._settings, format="coco", images=images if with_images else None
            )
            return Dataset(name.labels(folder), settings).read(None, with_images)
        devkit = Dataset(name.labels(folder), replace(self._settings, format="voc"))
        db, errors = devkit.read(name.split, with_images)
        if name.keeps_difficult:
            db = replace(db, objects=db.objects._replace(difficult=db.objects.difficult & False))
        return Reading(db, errors)
