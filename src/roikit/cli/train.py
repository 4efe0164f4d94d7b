"""Train a detector on labelled images."""

import argparse
import functools
import operator
import os
from pathlib import Path
from typing import TYPE_CHECKING

from roikit.cli import flags
from roikit.errors import DataError
from roikit.settings.data import SourceSettings
from roikit.settings.flat import apply
from roikit.settings.training import Settings

if TYPE_CHECKING:
    from roikit.datasets import Dataset
    from roikit.roidb import RoiDB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA... [--split S] [--out RUN] [--minutes M] [options]"
    parser.add_argument(
        "data", nargs="+", metavar="DATA", help="folders, annotation files or classic names"
    )
    parser.add_argument("--split", help="the split to train on; by default train, or every image")
    parser.add_argument("--val", metavar="DATA", help="another dataset to validate on")
    parser.add_argument("--val-split", metavar="SPLIT", help="the split to validate on")
    parser.add_argument("--out", metavar="RUN", help="the run's folder; by default runs/NAME")
    flags.add_training_settings(parser)


def run(args: argparse.Namespace) -> None:
    given = flags.read_overrides(args)
    db, val = _load_splits(args, apply(Settings(), given).source)

    from roikit.training.launch import TrainRequest, run_training

    name = Path(os.path.abspath(args.data[0])).stem
    finished = run_training(TrainRequest(db, val, given, args.out, name), args.started)
    if finished.group.is_main:
        print(finished.folder.model)


def _load_splits(
    args: argparse.Namespace, source: SourceSettings
) -> tuple["RoiDB", "RoiDB | None"]:
    """The training images, and the validation images if the flags or the datasets name any."""
    from roikit.datasets import open_dataset

    datasets = [open_dataset(data, source) for data in args.data]
    db = _concatenate([data.load(args.split or _training_split(data)) for data in datasets])
    if args.val:
        other = open_dataset(args.val, source)
        return db, other.load(args.val_split or _validation_split(other))
    if args.val_split:
        with_split = [data for data in datasets if data.split_for(args.val_split)] or datasets
        return db, _concatenate([data.load(args.val_split) for data in with_split])
    return db, separate_val_split(datasets, db)


def separate_val_split(datasets: list["Dataset"], db: "RoiDB") -> "RoiDB | None":
    """The datasets' validation splits, less any that shares an image with `db`."""
    val_splits = [data.load("val") for data in datasets if data.split_for("val")]
    train_paths = set(map(os.path.realpath, db.paths))
    unseen = [val for val in val_splits if train_paths.isdisjoint(map(os.path.realpath, val.paths))]
    return _concatenate(unseen) if unseen else None


def _training_split(dataset: "Dataset") -> str | None:
    split = dataset.split_for("train", "trainval")
    if split is None and dataset.split_for("val", "test") and os.path.isdir(dataset.data):
        raise _missing_split(dataset, "training", "--split")
    return split


def _validation_split(dataset: "Dataset") -> str | None:
    split = dataset.split_for("val")
    if split is None and dataset.split_for("train", "trainval"):
        raise _missing_split(dataset, "validation", "--val-split")
    return split


def _missing_split(dataset: "Dataset", purpose: str, flag: str) -> DataError:
    message = f"it has no {purpose} split; choose from {', '.join(dataset.splits)} with {flag}"
    return DataError.of("missing-split", dataset.data, message)


def _concatenate(tables: list["RoiDB"]) -> "RoiDB":
    return functools.reduce(operator.add, tables)
