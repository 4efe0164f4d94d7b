"""Score or compare models, or stored results, by AP, precision, recall and counts."""

import argparse
import json
import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from roikit.cli import flags
from roikit.errors import SettingsError
from roikit.settings.data import SourceSettings
from roikit.settings.training import ComputeSettings

if TYPE_CHECKING:
    from roikit.detections import Detections
    from roikit.inference import Detector
    from roikit.metrics import Evaluation
    from roikit.roidb import RoiDB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        nargs="+",
        metavar="MODEL_OR_RESULTS",
        help="a run, a model file, a COCO result file or VOC results' folder; several to compare",
    )
    flags.add_data(parser)
    parser.add_argument("--split", help="by default test, else val, else what the run held out")
    parser.add_argument(
        "--min-score",
        type=flags.fraction,
        metavar="S",
        help="the threshold of precision, recall and counts; by default the model's own",
    )
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    parser.add_argument("--report", metavar="FILE", help="write an HTML report with plots")
    parser.add_argument("--proposals", metavar="FILE", help="use stored proposals, not the RPN's")
    flags.add_classes(parser)
    group = parser.add_argument_group("choosing a threshold")
    for measure in ("precision", "recall"):
        target_help = f"take the threshold that gives this {measure}"
        group.add_argument(
            f"--target-{measure}", type=flags.fraction, metavar="P", help=target_help
        )
    group.add_argument("--per-class", action="store_true", help="take one for each class")
    group.add_argument("--save", action="store_true", help="store it, or --min-score, in the model")
    flags.add_settings(parser, SourceSettings())
    flags.add_settings(parser, ComputeSettings())


def run(args: argparse.Namespace) -> None:
    from roikit.metrics import comparison
    from roikit.utils import outputs
    from roikit.utils.console import warn_about

    _check_threshold_flags(args)
    if args.report:
        outputs.check_output(args.report, outputs.REPORT)
    names = list(dict.fromkeys(args.models))
    detectors = {
        name: flags.load_detector(argparse.Namespace(**vars(args), model=name))
        for name in names
        if not _is_results(Path(name))
    }
    if (detected := _detect(args, names, detectors)) is None:
        return
    db, results, subject = detected
    warn_about(db.warnings)
    evaluations = {
        name: _score(args, name, detectors.get(name), db, results[name]) for name in names
    }

    name, is_comparison = names[0], len(args.models) > 1
    if args.report:
        from roikit.metrics import report

        if is_comparison:
            report.write_comparison(args.report, subject, evaluations)
        else:
            report.write_report(args.report, Path(name).name, subject, evaluations[name])
    if args.json:
        rows = [{"model": model, **one.to_dict()} for model, one in evaluations.items()]
        for row, one in list(zip(rows, evaluations.values(), strict=True))[1:]:
            differences = one.compare(evaluations[name]).items()
            row["difference"] = {figure: vars(difference) for figure, difference in differences}
        print(json.dumps(rows if is_comparison else evaluations[name].to_dict(), indent=2))
    else:
        print(comparison.describe(evaluations) if is_comparison else evaluations[name])


def _has_target(args: argparse.Namespace) -> bool:
    return args.target_precision is not None or args.target_recall is not None


def _check_threshold_flags(args: argparse.Namespace) -> None:
    choices = (args.min_score, args.target_precision, args.target_recall)
    if (count := sum(choice is not None for choice in choices)) > 1 or (args.save and not count):
        raise SettingsError("give one of --min-score, --target-precision and --target-recall")
    if args.per_class and not _has_target(args):
        raise SettingsError("--per-class needs --target-precision or --target-recall")
    for name in args.models if args.save else ():
        if not (file := _model_file(name)).is_file() or file.suffix not in (
            ".safetensors",
            ".onnx",
        ):
            raise SettingsError(f"--save needs a run, a model file or an export, not {name}")


def _model_file(name: str) -> Path:
    return Path(name, "model.safetensors") if os.path.isdir(name) else Path(name)


def _score(
    args: argparse.Namespace,
    name: str,
    detector: "Detector | None",
    db: "RoiDB",
    results: list["Detections"],
) -> "Evaluation":
    """The scores at the threshold that the flags choose, which --save gives to the model."""
    from roikit.metrics import threshold_targets, voc
    from roikit.metrics.evaluation import score
    from roikit.metrics.scoring import threshold_of
    from roikit.utils.console import say

    threshold = args.min_score
    if _has_target(args):
        targets = args.target_precision, args.target_recall, args.per_class
        threshold = threshold_targets.threshold_for(db, voc.match_dataset(db, results), *targets)
    if detector and args.save:
        detector.min_score = threshold
        detector.save(_model_file(name))
        say(f"The threshold is saved in {_model_file(name)}")
    return score(db, results, threshold_of(detector, db, threshold) if detector else threshold)


def _detect(
    args: argparse.Namespace, names: list[str], detectors: dict[str, "Detector"]
) -> tuple["RoiDB", dict[str, list["Detections"]], str] | None:
    """The images to score, each model's detections, and words for them; None in other processes."""
    from roikit.checks.scan import scan
    from roikit.datasets import open_dataset, selection
    from roikit.datasets.results import read_results
    from roikit.inference.sharded import sharded_if_launched
    from roikit.metrics.scoring import check_and_detect
    from roikit.utils.console import say

    with ExitStack() as stack:
        sharded = {
            name: stack.enter_context(sharded_if_launched(detector.backend))
            for name, detector in detectors.items()
        }
        source = flags.read_settings(args, SourceSettings())
        dataset = open_dataset(args.data, source)
        # A threshold is chosen on the validation split, so that the test split stays unbiased.
        split = args.split or selection.scoring_split(dataset, prefers_val=_has_target(args))
        db = dataset.load(split, with_images=bool(detectors))
        db = scan(db, source.skip_bad).db if detectors else db
        provenances = [detector.backend.provenance for detector in detectors.values()]
        db = selection.with_model_classes(db, provenances)
        results = {name: read_results(name, db) for name in names if name not in detectors}
        rows = selection.corrected_rows(db)
        if not args.split and not dataset.has_implicit_split:
            rows = rows[selection.unseen_rows(db[rows], split, provenances)]
        subject = f"the {split} split of " * bool(split) + Path(os.path.abspath(args.data)).name
        subject = f"the unseen part of {subject}" if len(rows) < len(db) else subject
        db, results = db[rows], {name: [one[row] for row in rows] for name, one in results.items()}
        db = db.with_proposals(args.proposals) if args.proposals and detectors else db
        for name, (predictor, _) in sharded.items():
            if len(names) > 1:
                say(f"Detecting with {name}")
            results[name] = check_and_detect(predictor, db)
    return (db, results, subject) if all(is_main for _, is_main in sharded.values()) else None


def _is_results(path: Path) -> bool:
    """Whether the path holds stored results rather than a model."""
    from roikit.datasets.discovery.location import existing_path

    if path == Path("coco") and not any(path.glob("*_det_*.txt")):  # it may be a dataset's too
        return False
    # A TensorFlow checkpoint is no file.
    if path.suffix != ".ckpt" and existing_path(path).is_dir():
        return not any((path / name).exists() for name in ("model.safetensors", "settings.toml"))
    return path.suffix.lower() in (".json", ".txt")
