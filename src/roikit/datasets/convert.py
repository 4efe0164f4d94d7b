"""Writing a clean copy of a dataset in any writable format."""

import itertools
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from roikit import images
from roikit.datasets.dataset import Dataset
from roikit.datasets.discovery.finder import fold_case
from roikit.datasets.discovery.splits import canonical_split
from roikit.datasets.formats import writable_format
from roikit.roidb import RoiDB
from roikit.settings.data import OutputFormat
from roikit.utils.console import track
from roikit.utils.files import as_file_name
from roikit.utils.outputs import atomic_folder

_NO_SPLIT = "other"  # stands for the images that are in no split


def load_splits(dataset: Dataset, split: str | None) -> dict[str, RoiDB]:
    """The RoiDB of `split`, or else of each split. A trainval that adds nothing is left out."""
    if split:
        return {canonical_split(split) or _NO_SPLIT: dataset.load(split)}
    whole, splits = dataset.load(None), {}
    assigned: set[str] = set()
    for name in ("train", "val", "trainval", "test"):
        if dataset.split_for(name) and dataset.read(name).db:
            db = dataset.load(name)
            if name != "trainval" or set(db.paths) != assigned:
                splits[name] = db
            assigned.update(db.paths)
    unassigned = whole[np.array([path not in assigned for path in whole.paths])]
    return splits | {_NO_SPLIT: unassigned} if unassigned else splits


def convert(splits: Mapping[str, RoiDB], out: Path, to: OutputFormat) -> list[str]:
    """Copy the images to `out` and write their labels. Returns notes on what changed."""
    writer = writable_format(to)
    file_names = _unique_file_names(path for db in splits.values() for path in db.paths)
    with atomic_folder(out) as root:
        copies = {}
        for split, db in splits.items():
            subfolder = "" if list(splits) == [_NO_SPLIT] else split
            folder = root / writer.IMAGE_FOLDER.format(split=subfolder)
            folder.mkdir(parents=True, exist_ok=True)
            for path in track(db.paths, "Copying images"):
                shutil.copyfile(path, folder / file_names[path])
            copies[subfolder] = replace(db, paths=tuple(file_names[path] for path in db.paths))
        writer.write_dataset(copies, root)

    first, *others = splits.values()
    whole = sum(others, first)
    lost = writer.count_export_losses(whole[np.unique(whole.paths, return_index=True)[1]])
    notes = [f"{writer.TITLE} cannot hold all: {n} {what}" for what, n in lost.items() if n]
    if renamed := sum(os.path.basename(path) != name for path, name in file_names.items()):
        notes.append(f"{renamed} images are renamed, so that each has a plain name of its own")
    if rotated := sum(images.read_header(path).orientation != 1 for path in file_names):
        notes.append(f"{rotated} images keep their EXIF rotation; boxes are on the upright picture")
    return notes


def _unique_file_names(paths: Iterable[str]) -> dict[str, str]:
    """A safe file name with a distinct stem for each path. None is taken from the annotations."""
    file_names: dict[str, str] = {}
    taken: set[str] = set()
    for path in dict.fromkeys(paths):
        stem, suffix = os.path.splitext(as_file_name(os.path.basename(path)))
        stem = stem.strip() or "image"
        candidates = itertools.chain([stem], (f"{stem}-{count}" for count in itertools.count(2)))
        unique = next(candidate for candidate in candidates if fold_case(candidate) not in taken)
        taken.add(fold_case(unique))
        file_names[path] = unique + suffix
    return file_names
