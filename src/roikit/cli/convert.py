"""Write a clean copy of a dataset, with its boxes as VOC, COCO or YOLO labels."""

import argparse
from pathlib import Path
from typing import get_args

from roikit.cli import flags
from roikit.errors import SettingsError
from roikit.settings.data import Format, SourceSettings


def declare(parser: argparse.ArgumentParser) -> None:
    flags.add_data(parser)
    parser.add_argument("out", metavar="OUT", help="a new or empty folder")
    parser.add_argument("--to", required=True, choices=get_args(Format))
    parser.add_argument("--split", help="by default every image, each in its own split")
    flags.add_settings(parser, SourceSettings())


def run(parsed: argparse.Namespace) -> None:
    from roikit.checks.scan import scan
    from roikit.datasets import convert, open_dataset
    from roikit.utils.console import say, warn, warn_about

    out, source = Path(parsed.out), flags.section_from(parsed, SourceSettings())
    if out.resolve().is_relative_to(Path(parsed.data).resolve()):
        raise SettingsError(
            f"{out} lies inside the dataset, which would then hold each image twice"
        )
    tables = convert.tables_of(open_dataset(parsed.data, source), parsed.split)
    tables = {split: scan(db, source.skip_bad).db for split, db in tables.items()}
    warn_about(list(dict.fromkeys(own for db in tables.values() for own in db.warnings)))
    for loss in convert.convert(tables, out, parsed.to):
        warn(loss)
    say("Only boxes, classes and flags are copied: masks, keypoints and attributes are not")
    print(out)
