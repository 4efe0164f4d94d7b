"""Draw minibatches as the network gets them."""

import argparse

from roikit.cli import flags
from roikit.errors import DataError, SettingsError
from roikit.settings.flat import apply
from roikit.settings.training import Settings
from roikit.utils import limits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA --out FILE.png [--split S] [--count N] [training options]"
    flags.add_data(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="a .png or .jpg file")
    parser.add_argument("--split", help="by default train, if there is one, or else all")
    parser.add_argument(
        "--count",
        type=flags.count_up_to(limits.PREVIEW_IMAGES),
        default=8,
        metavar="N",
        help="images to draw",
    )
    flags.add_training_settings(parser)


def run(args: argparse.Namespace) -> None:
    from roikit import images
    from roikit.checks.scan import scan
    from roikit.datasets import open_dataset
    from roikit.datasets.selection import separate_val_split
    from roikit.training.data.preview import draw_batches
    from roikit.training.planning.plan import dry_run
    from roikit.utils import outputs
    from roikit.utils.console import say, warn_about

    if not args.out.lower().endswith((".png", ".jpg", ".jpeg")):
        raise SettingsError(f"--out must end in .png or .jpg, not {args.out}")
    given = flags.read_overrides(args)
    requested = apply(Settings(), given)
    dataset = open_dataset(args.data, requested.source)
    db = dataset.load(args.split or dataset.split_for("train", "trainval"))
    outputs.check_output(args.out, outputs.PICTURE, db.paths)
    warn_about(db.warnings)
    if db.objects.ignored.all():
        raise DataError.of("no-labels", args.data, "these images have no objects to show")
    if requested.run.proposals:
        db = db.with_proposals(requested.run.proposals)
    scanned = scan(db, requested.source.skip_bad)
    settings, db = dry_run(given, scanned, separate_val_split(dataset, db) is not None)
    images.save_drawing(args.out, draw_batches(db, settings, args.count))
    say(f"Green {'RoIs' if db.proposals else 'anchors'} are foreground, and blue ones background")
    print(args.out)
