"""Draw minibatches as the network gets them."""

import argparse
from dataclasses import asdict

from roikit.cli import flags
from roikit.errors import DataError, SettingsError
from roikit.settings.flat import apply
from roikit.settings.training import Settings


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA --out FILE.png [--split S] [--count N] [training options]"
    flags.add_data(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="a .png or .jpg file")
    parser.add_argument("--split", help="by default train, or every image")
    parser.add_argument("--count", type=flags.count, default=8, metavar="N", help="by default 8")
    flags.add_recipe(parser)


def run(parsed: argparse.Namespace) -> None:
    from roikit import fitting, images
    from roikit.batches import Batches
    from roikit.checks.preview import preview
    from roikit.datasets import open_dataset
    from roikit.training.initial_weights import read_initial_weights
    from roikit.utils.console import say, warn_about

    if not parsed.out.lower().endswith((".png", ".jpg", ".jpeg")):
        raise SettingsError(f"--out must end in .png or .jpg, unlike {parsed.out}")
    given = flags.recipe_from(parsed)
    requested = apply(Settings(), given)
    dataset = open_dataset(parsed.data, requested.source)
    db = dataset.load(parsed.split or dataset.split_for("train", "trainval"))
    warn_about(db.warnings)
    if db.objects.ignored.all():
        raise DataError.of("no-labels", parsed.data, "these images have no objects to show")
    db = db.with_proposals(requested.run.proposals) if requested.run.proposals else db
    given = read_initial_weights(given, download=False).with_given(given)
    settings = fitting.resolve(db, {**given, "scheme": "fast-rcnn"} if db.proposals else given)
    seed, model = settings.run.seed, settings.model
    batches = Batches(db, seed=seed, **asdict(settings.batches), **asdict(model.rois))
    images.save(parsed.out, preview(batches, parsed.count, db.classes, model, seed))
    say(f"Green {'RoIs' if db.proposals else 'anchors'} learn an object, and blue the background")
    print(parsed.out)
