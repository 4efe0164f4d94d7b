"""List every problem of a dataset, with statistics and advice."""

import argparse
import json
from functools import partial

from roikit.cli import flags
from roikit.settings.flat import apply
from roikit.settings.training import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA [--split S] [--report FILE.html] [--json] [training options]"
    flags.add_data(parser)
    parser.add_argument("--split", help="by default every image")
    parser.add_argument("--report", metavar="FILE", help="write an HTML page with pictures")
    parser.add_argument("--json", action="store_true", help="print every finding as JSON")
    flags.add_training_settings(parser)


def run(args: argparse.Namespace) -> int:
    from roikit.checks.dataset_check import check_dataset
    from roikit.datasets import open_dataset
    from roikit.training.plan import planned_settings

    given = flags.read_overrides(args)
    dataset = open_dataset(args.data, apply(Settings(), given).source)
    result = check_dataset(dataset, args.split, partial(planned_settings, given))
    if args.report:
        from roikit.checks.report import write_report

        write_report(args.report, result)
    print(json.dumps(result.to_dict(), indent=2) if args.json else result)
    return int(bool(result.errors))
