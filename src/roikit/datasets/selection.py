"""Choosing the images to train on, validate on and score, if the user names no split."""

import functools
import operator
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roikit.datasets import Dataset, open_dataset
from roikit.errors import DataError, RoikitError
from roikit.roidb import RoiDB
from roikit.roidb.provenance import Provenance, digests
from roikit.settings.data import SourceSettings
from roikit.utils.console import say
from roikit.utils.files import StrPath


class TrainingImages(NamedTuple):
    db: RoiDB
    val: RoiDB | None
    unvalidated: Collection[str] = ()  # the paths in `db` whose dataset has no part in `val`


@dataclass(frozen=True)
class TrainingSources:
    """The datasets and splits that the user named."""

    data: Sequence[StrPath]
    split: str | None = None
    val: StrPath | RoiDB | None = None
    val_split: str | None = None

    def load(self, source: SourceSettings) -> TrainingImages:
        """The training images, and the validation images if the user or the datasets name any."""
        datasets = [open_dataset(data, source) for data in self.data]
        parts = [data.load(self.split or _training_split(data)) for data in datasets]
        db = _concatenate(parts)
        if isinstance(self.val, RoiDB):
            return TrainingImages(db, self.val)
        if self.val:
            return TrainingImages(db, load_validation(self.val, source, self.val_split))
        if name := self.val_split:
            with_split = [data for data in datasets if data.split_for(name)] or datasets
            vals = [data.load(name) if data in with_split else None for data in datasets]
        else:
            vals = [separate_val_split(data, db) for data in datasets]
        without = (part for part, val in zip(parts, vals, strict=True) if val is None)
        val = _concatenate(list(filter(None, vals))) if any(vals) else None
        return TrainingImages(db, val, [path for part in without for path in part.paths])


def load_validation(data: StrPath, source: SourceSettings, split: str | None = None) -> RoiDB:
    """The named split of a dataset, else its validation split, else all if it has no splits."""
    dataset = open_dataset(data, source)
    split = split or dataset.split_for("val")
    if split is None and dataset.split_for("train", "trainval"):
        raise _missing_split(dataset, "validation", "--val-split")
    return dataset.load(split)


def separate_val_split(dataset: Dataset, db: RoiDB) -> RoiDB | None:
    """The dataset's validation split, unless it shares a file with `db`."""
    if not dataset.split_for("val"):
        return None
    val, train_paths = dataset.load("val"), set(map(os.path.realpath, db.paths))
    return val if train_paths.isdisjoint(map(os.path.realpath, val.paths)) else None


def scoring_split(dataset: Dataset, prefers_val: bool = False) -> str | None:
    """The test split, else the validation split, if the dataset has either."""
    if split := dataset.split_for(*("val", "test") if prefers_val else ("test", "val")):
        say(f"Scoring the {split} split")
    return split


def unseen_rows(db: RoiDB, split: str | None, models: Sequence[Provenance]) -> np.ndarray:
    """(R,) rows of the images that no model trained on, or all if there are none.

    Of those, it takes the ones that the runs held out, unless `db` is a `split` that they spared.
    """
    if not any(len(model.trained_on) for model in models):
        return np.arange(len(db))
    images = digests(db.paths)
    is_seen = np.isin(images, np.concatenate([model.trained_on for model in models]))
    is_held_out = np.isin(images, np.concatenate([model.held_out for model in models])) & ~is_seen
    if is_held_out.any() and (is_seen.any() or not split):
        runs = "run" if len(models) == 1 else "runs"
        say(f"Scoring the {is_held_out.sum()} images that the {runs} held out")
        return np.flatnonzero(is_held_out)
    if is_seen.any() and not is_seen.all():
        say(f"Leaving out {is_seen.sum()} of {len(db)} images, which were trained on")
        return np.flatnonzero(~is_seen)
    return np.arange(len(db))


def corrected_rows(db: RoiDB) -> np.ndarray:
    """(R,) rows of the images whose labels are not uncorrected pre-labels."""
    if len(db) and db.is_prelabel.all():
        raise RoikitError("these labels are all as a model wrote them; correct some to score on")
    if db.is_prelabel.any():
        say(f"Leaving out {db.is_prelabel.sum()} images whose pre-labels nobody has corrected")
    return np.flatnonzero(~db.is_prelabel)


def with_model_classes(db: RoiDB, models: Sequence[Provenance]) -> RoiDB:
    """`db` with its classes renamed and dropped as for training, unless they already are."""
    renames = {old: new for model in models for old, new in model.renames.items()}
    to_do = {old: new for old, new in renames.items() if old not in db.renames.values()}
    renamed = db.renamed(to_do)
    if (renamed.classes, len(renamed.objects.labels)) != (db.classes, len(db.objects.labels)):
        changes = (f"{old} is {new or 'dropped'}" for old, new in to_do.items())
        say(f"As in training, {', '.join(changes)}")
    return renamed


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
