"""Which images to train on, validate on and score, where the user names only the dataset."""

import functools
import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from roikit.datasets import Dataset, open_dataset
from roikit.errors import DataError
from roikit.roidb import RoiDB
from roikit.roidb.provenance import Provenance, digests
from roikit.settings.data import SourceSettings
from roikit.utils.console import say
from roikit.utils.files import StrPath


@dataclass(frozen=True)
class TrainingSources:
    """The datasets and splits that the user named."""

    data: Sequence[StrPath]
    split: str | None = None
    val: StrPath | RoiDB | None = None
    val_split: str | None = None

    def load(self, source: SourceSettings) -> tuple[RoiDB, RoiDB | None]:
        """The training images, and the validation images if the user or the datasets name any."""
        datasets = [open_dataset(data, source) for data in self.data]
        db = _concatenate([data.load(self.split or _training_split(data)) for data in datasets])
        if isinstance(self.val, RoiDB):
            return db, self.val
        if self.val:
            return db, load_validation(self.val, source, self.val_split)
        if self.val_split:
            with_split = [data for data in datasets if data.split_for(self.val_split)] or datasets
            return db, _concatenate([data.load(self.val_split) for data in with_split])
        return db, separate_val_split(datasets, db)


def load_validation(data: StrPath, source: SourceSettings, split: str | None = None) -> RoiDB:
    """The named split of a dataset, else its validation split, else all if it has no splits."""
    dataset = open_dataset(data, source)
    split = split or dataset.split_for("val")
    if split is None and dataset.split_for("train", "trainval"):
        raise _missing_split(dataset, "validation", "--val-split")
    return dataset.load(split)


def separate_val_split(datasets: Sequence[Dataset], db: RoiDB) -> RoiDB | None:
    """The datasets' validation splits, less any that shares an image with `db`."""
    val_splits = [data.load("val") for data in datasets if data.split_for("val")]
    train_paths = set(map(os.path.realpath, db.paths))
    unseen = [val for val in val_splits if train_paths.isdisjoint(map(os.path.realpath, val.paths))]
    return _concatenate(unseen) if unseen else None


def scoring_split(dataset: Dataset) -> str | None:
    """The test split, else the validation split, if the dataset has either."""
    if split := dataset.split_for("test", "val"):
        say(f"Scoring the {split} split")
    return split


def rows_to_score(db: RoiDB, split: str | None, models: Sequence[Provenance]) -> np.ndarray:
    """(R,) rows of the images that some model's run held out and none trained on, or else all.

    A `split` that no model trained on is scored whole.
    """
    if not any(len(model.held_back) for model in models):
        return np.arange(len(db))
    images = digests(db.paths)
    is_seen = np.isin(images, np.concatenate([model.trained_on for model in models]))
    is_held_out = np.isin(images, np.concatenate([model.held_back for model in models])) & ~is_seen
    if not is_held_out.any() or (split and not is_seen.any()):
        return np.arange(len(db))
    runs = "run" if len(models) == 1 else "runs"
    say(f"Scoring the {is_held_out.sum()} images that the {runs} held out")
    return np.flatnonzero(is_held_out)


def _training_split(dataset: Dataset) -> str | None:
    split = dataset.split_for("train", "trainval")
    if split is None and dataset.split_for("val", "test") and os.path.isdir(dataset.data):
        raise _missing_split(dataset, "training", "--split")
    return split


def _missing_split(dataset: Dataset, purpose: str, flag: str) -> DataError:
    message = f"it has no {purpose} split; choose from {', '.join(dataset.splits)} with {flag}"
    return DataError.of("missing-split", dataset.data, message)


def _concatenate(tables: list[RoiDB]) -> RoiDB:
    return functools.reduce(operator.add, tables)
