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


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL_OR_RESULTS",
        help="a run folder, a model file, a COCO result file, or VOC result files' folder",
    )
    flags.add_data(parser)
    parser.add_argument("--split", help="by default test, else val, else what the run held back")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    flags.add_settings(parser, SourceSettings())
    flags.add_settings(parser, ComputeSettings())


def run(parsed: argparse.Namespace) -> None:
    from roikit.checks.scan import scan
    from roikit.console import say, warn_about
    from roikit.formats import open_dataset
    from roikit.formats.site import existing
    from roikit.metrics import evaluate

    scored = existing(parsed.model)
    source = flags.section_from(parsed, SourceSettings())
    dataset = open_dataset(parsed.data, source)
    split = parsed.split or dataset.split_for("test", "val")
    if split and not parsed.split:
        say(f"Scoring the {split} split")

    if _is_results(scored):
        db = dataset.load(split, with_images=False)
        evaluation = evaluate(scored, db)
    else:
        db = scan(dataset.load(split), source.skip_bad).db
        detector = load_detector(parsed)
        db = db if split or dataset.names_its_split else _held_back(db, detector)
        evaluation = evaluate(detector, db)
    warn_about(db.warnings)
    print(json.dumps(evaluation.to_dict(), indent=2) if parsed.json else evaluation)


def load_detector(parsed: argparse.Namespace) -> "Detector":
    from roikit.inference import Detector

    return Detector.load(parsed.model, **vars(flags.section_from(parsed, ComputeSettings())))


def _is_results(path: Path) -> bool:
    if path.is_dir():
        is_run = any((path / name).exists() for name in ("model.safetensors", "settings.toml"))
        return not is_run
    return path.suffix.lower() in (".json", ".txt")


def _held_back(db: "RoiDB", detector: "Detector") -> "RoiDB":
    """The images that the detector's run held back, or all if this is another dataset."""
    import numpy as np

    from roikit.console import say
    from roikit.provenance import digests

    held = np.isin(digests(db.paths), detector._provenance.held_back)
    if not held.any():
        return db
    say(f"Scoring the {held.sum()} images that the run held back")
    return db[held]
