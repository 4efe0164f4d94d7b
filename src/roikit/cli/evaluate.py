"""Score a model, or stored results, with the VOC and COCO metrics."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from roikit.cli import flags
from roikit.settings.data import SourceSettings
from roikit.settings.training import ComputeSettings

if TYPE_CHECKING:
    from roikit.inference import Detector
    from roikit.roidb import RoiDB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL_OR_RESULTS",
        help="a run folder, a model file, a COCO result file, or VOC result files' folder",
    )
    flags.add_data(parser)
    parser.add_argument("--split", help="by default test, else val, else what the run held out")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    parser.add_argument("--report", metavar="FILE", help="write an HTML report on the errors")
    parser.add_argument("--proposals", metavar="FILE", help="use stored proposals, not the RPN's")
    flags.add_classes(parser)
    flags.add_settings(parser, SourceSettings())
    flags.add_settings(parser, ComputeSettings())


def run(args: argparse.Namespace) -> None:
    from roikit.datasets import open_dataset
    from roikit.datasets.results import read_results
    from roikit.metrics.evaluation import check_and_detect, score
    from roikit.utils.console import say, warn_about

    source = flags.read_settings(args, SourceSettings())
    dataset = open_dataset(args.data, source)
    is_results = _is_results(Path(args.model))
    split = args.split or dataset.split_for("test", "val")
    if split and not args.split:
        say(f"Scoring the {split} split")
    if is_results:
        db = dataset.load(split, with_images=False)
        results = read_results(args.model, db)
    else:
        from roikit.checks.scan import scan
        from roikit.inference.sharded import sharded_if_launched

        detector = flags.load_detector(args)
        with sharded_if_launched(detector.backend) as (predictor, is_main):
            db = scan(dataset.load(split), source.skip_bad).db
            db = db if split or dataset.has_implicit_split else _held_out_images(db, detector)
            db = db.with_proposals(args.proposals) if args.proposals else db
            results = check_and_detect(predictor, db)
        if not is_main:
            return

    warn_about(db.warnings)
    evaluation = score(db, results)
    if args.report:
        from roikit.metrics.report import write_report

        title = f"{Path(args.model).name} on {Path(args.data).name}"
        write_report(args.report, title, db, results, evaluation)
    print(json.dumps(evaluation.to_dict(), indent=2) if args.json else evaluation)


def _is_results(path: Path) -> bool:
    """Whether the path holds stored results rather than a model."""
    from roikit.datasets.discovery.location import existing_path

    if path == Path("coco") and not any(path.glob("*_det_*.txt")):  # it may be a dataset's too
        return False
    # A TensorFlow checkpoint is no file.
    if path.suffix != ".ckpt" and existing_path(path).is_dir():
        return not any((path / name).exists() for name in ("model.safetensors", "settings.toml"))
    return path.suffix.lower() in (".json", ".txt")


def _held_out_images(db: "RoiDB", detector: "Detector") -> "RoiDB":
    """The images that the detector's run held out, or all if this is another dataset."""
    import numpy as np

    from roikit.roidb.provenance import digests
    from roikit.utils.console import say

    held_out = np.isin(digests(db.paths), detector.backend.provenance.held_back)
    if not held_out.any():
        return db
    say(f"Scoring the {held_out.sum()} images that the run held out")
    return db[held_out]
