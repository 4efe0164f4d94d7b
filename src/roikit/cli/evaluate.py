"""Score a model, or stored results, with the VOC and COCO metrics."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from roikit.cli import flags
from roikit.settings.data import SourceSettings
from roikit.settings.training import ComputeSettings

if TYPE_CHECKING:
    from roikit.datasets import Dataset
    from roikit.detections import Detections
    from roikit.inference import Detector
    from roikit.roidb import RoiDB


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL_OR_RESULTS",
        help="a run folder, a model file, a COCO result file, or VOC result files' folder",
    )
    flags.add_data(parser)
    parser.add_argument("--split", help="by default test, else val, else what the run held back")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--report", metavar="FILE", help="write an HTML page on the errors")
    parser.add_argument("--proposals", metavar="FILE", help="stored ones, in place of the RPN's")
    flags.add_classes(parser)
    flags.add_settings(parser, SourceSettings())
    flags.add_settings(parser, ComputeSettings())


def run(parsed: argparse.Namespace) -> None:
    from roikit.datasets import open_dataset
    from roikit.datasets.results import read_results
    from roikit.metrics.evaluation import score
    from roikit.utils.console import say, warn_about

    dataset = open_dataset(parsed.data, flags.section_from(parsed, SourceSettings()))
    is_results = _is_results(Path(parsed.model))
    split = parsed.split or dataset.split_for("test", "val")
    if split and not parsed.split:
        say(f"Scoring the {split} split")
    if is_results:
        db = dataset.load(split, with_images=False)
        found = read_results(parsed.model, db)
    elif detected := _detected(parsed, dataset, split):
        db, found = detected
    else:
        return

    warn_about(db.warnings)
    evaluation = score(db, found)
    if parsed.report:
        from roikit.metrics.report import write_report

        title = f"{Path(parsed.model).name} on {Path(parsed.data).name}"
        write_report(parsed.report, title, db, found, evaluation)
    print(json.dumps(evaluation.to_dict(), indent=2) if parsed.json else evaluation)


def _detected(
    parsed: argparse.Namespace, dataset: "Dataset", split: str | None
) -> "tuple[RoiDB, list[Detections]] | None":
    """The images to score, and what the model finds. Under torchrun, None but in the leader."""
    from roikit.checks.scan import scan
    from roikit.inference.sharded import ShardedPredictor
    from roikit.metrics.evaluation import detections_for
    from roikit.runtime.process_group import join_process_group

    detector = flags.detector_from(parsed)
    with join_process_group(detector.predictor.compute.device) as group:
        db = scan(dataset.load(split), flags.section_from(parsed, SourceSettings()).skip_bad).db
        db = db if split or dataset.names_its_split else _held_back(db, detector)
        db = db.with_proposals(parsed.proposals) if parsed.proposals else db
        found = detections_for(ShardedPredictor(detector.predictor, group), db)
    return (db, found) if group.is_main else None


def _is_results(path: Path) -> bool:
    from roikit.datasets.discovery.location import existing

    if path.suffix != ".ckpt" and existing(path).is_dir():  # a TensorFlow checkpoint is no file
        is_run = any((path / name).exists() for name in ("model.safetensors", "settings.toml"))
        return not is_run
    return path.suffix.lower() in (".json", ".txt")


def _held_back(db: "RoiDB", detector: "Detector") -> "RoiDB":
    """The images that the detector's run held back, or all if this is another dataset."""
    import numpy as np

    from roikit.roidb.provenance import digests
    from roikit.utils.console import say

    held = np.isin(digests(db.paths), detector.predictor.provenance.held_back)
    if not held.any():
        return db
    say(f"Scoring the {held.sum()} images that the run held back")
    return db[held]
