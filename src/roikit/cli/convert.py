"""Write a clean copy of a dataset, as VOC, COCO, YOLO, LabelMe or Label Studio labels."""

import argparse
from pathlib import Path
from typing import get_args

from roikit.cli import flags
from roikit.errors import SettingsError
from roikit.settings.data import OutputFormat, SourceSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_data(parser)
    parser.add_argument("out", metavar="OUT", help="a new or empty folder")
    parser.add_argument("--to", required=True, choices=get_args(OutputFormat))
    parser.add_argument("--split", help="by default every image, each in its own split")
    flags.add_settings(parser, SourceSettings())


def run(args: argparse.Namespace) -> None:
    from roikit.checks.scan import scan
    from roikit.datasets import convert, open_dataset
    from roikit.utils.console import say, warn, warn_about

    out, source = Path(args.out), flags.read_settings(args, SourceSettings())
    if out.resolve().is_relative_to(Path(args.data).resolve()):
        raise SettingsError(f"{out} lies inside the dataset, which would hold each image twice")
    splits = convert.load_splits(open_dataset(args.data, source), args.split)
    splits = {split: scan(db, source.skip_bad).db for split, db in splits.items()}
    warnings = [warning for db in splits.values() for warning in db.warnings]
    warn_about(list(dict.fromkeys(warnings)))
    for message in convert.convert(splits, out, args.to):
        warn(message)
    say("Only boxes, classes and flags are copied: masks, keypoints and attributes are not")
    print(out)
