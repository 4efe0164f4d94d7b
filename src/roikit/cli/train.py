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


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA... [--split S] [--out RUN] [--minutes M] [options]"
    parser.add_argument(
        "data", nargs="+", metavar="DATA", help="folders, annotation files or classic names"
    )
    parser.add_argument("--split", help="the split to train on; by default train, or every image")
    parser.add_argument("--val", metavar="DATA", help="another dataset to validate on")
    parser.add_argument("--val-split", metavar="SPLIT", help="the split to validate on")
    parser.add_argument("--out", metavar="RUN", help="the run's folder; by default runs/NAME")
    flags.add_recipe(parser)


def run(parsed: argparse.Namespace) -> None:
    given = flags.recipe_from(parsed)
    db, val = _load(parsed, apply(Settings(), given).source)

    from roikit.training.run import Request, run_training

    name = Path(os.path.abspath(parsed.data[0])).stem
    finished = run_training(Request(db, val, given, parsed.out, name), parsed.started)
    if finished.group.is_main:
        print(finished.folder.model)


def _load(parsed: argparse.Namespace, source: SourceSettings) -> tuple["RoiDB", "RoiDB | None"]:
    from roikit.datasets import open_dataset

    datasets = [open_dataset(data, source) for data in parsed.data]
    db = _joined([own.load(parsed.split or _training_split(own)) for own in datasets])
    if parsed.val:
        other = open_dataset(parsed.val, source)
        return db, other.load(parsed.val_split or _split_to_validate_on(other))
    if parsed.val_split:
        having = [own for own in datasets if own.split_for(parsed.val_split)] or datasets
        return db, _joined([own.load(parsed.val_split) for own in having])
    own_splits = [own.load("val") for own in datasets if own.split_for("val")]
    trained = set(map(os.path.realpath, db.paths))
    apart = [val for val in own_splits if trained.isdisjoint(map(os.path.realpath, val.paths))]
    return db, _joined(apart) if apart else None


def _training_split(dataset: "Dataset") -> str | None:
    split = dataset.split_for("train", "trainval")
    if split is None and dataset.split_for("val", "test") and os.path.isdir(dataset.data):
        message = f"it has no training split; choose from {', '.join(dataset.splits)} with --split"
        raise DataError.of("missing-split", dataset.data, message)
    return split


def _split_to_validate_on(dataset: "Dataset") -> str | None:
    split = dataset.split_for("val")
    if split is None and dataset.split_for("train", "trainval"):
        message = (
            f"it has no validation split; choose from {', '.join(dataset.splits)} with --val-split"
        )
        raise DataError.of("missing-split", dataset.data, message)
    return split


def _joined(tables: list["RoiDB"]) -> "RoiDB":
    return functools.reduce(operator.add, tables)
