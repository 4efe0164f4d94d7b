"""Train a detector on labelled images."""

import argparse
import os
from pathlib import Path

from roikit.cli import flags
from roikit.settings.flat import apply
from roikit.settings.training import Settings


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
    from roikit.datasets.selection import TrainingSources

    given = flags.read_overrides(args)
    sources = TrainingSources(args.data, args.split, args.val, args.val_split)
    images = sources.load(apply(Settings(), given).source)

    from roikit.training.launch import run_training
    from roikit.training.planning.request import TrainRequest

    name = Path(os.path.abspath(args.data[0])).stem
    request = TrainRequest(images, given, args.out, name, sources=sources)
    finished = run_training(request, args.started)
    if finished.group.is_main:
        print(finished.folder.model)
