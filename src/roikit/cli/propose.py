"""Store a model's RPN proposals for a dataset, and report their recall."""

import argparse
import json
from pathlib import Path

from roikit.cli import flags
from roikit.errors import SettingsError
from roikit.settings.data import SourceSettings
from roikit.settings.training import ComputeSettings
from roikit.utils import limits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_data(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="a .safetensors file")
    parser.add_argument("--split", help="by default every image, so one file serves all splits")
    count_help = "per image; by default 2000"
    parser.add_argument(
        "--count",
        type=flags.count_up_to(limits.PROPOSALS_PER_IMAGE),
        default=2000,
        metavar="N",
        help=count_help,
    )
    parser.add_argument("--json", action="store_true", help="print the recall as JSON")
    flags.add_settings(parser, SourceSettings())
    flags.add_settings(parser, ComputeSettings())


def run(args: argparse.Namespace) -> None:
    from roikit.checks.scan import scan
    from roikit.datasets import open_dataset
    from roikit.inference.sharded import ShardedPredictor
    from roikit.metrics import proposal_recall
    from roikit.roidb import proposal_sources
    from roikit.runtime.process_group import join_process_group
    from roikit.utils import outputs
    from roikit.utils.console import warn_about

    out, source = Path(args.out), flags.read_settings(args, SourceSettings())
    if out.suffix.lower() in proposal_sources.CLASSIC_READERS:
        raise SettingsError(f"{out.suffix} is read as the originals' format; use .safetensors")
    outputs.check_output(out, outputs.PROPOSALS)
    db = scan(open_dataset(args.data, source).load(args.split), source.skip_bad).db
    detector = flags.load_detector(args)
    with join_process_group(detector.predictor.compute.device) as group:
        warn_about(db.warnings)
        db = ShardedPredictor(detector.predictor, group).with_proposals(db, args.count)
    if group.is_main:
        db.save_proposals(out)
        recall = proposal_recall(db)
        print(json.dumps(recall, indent=2) if args.json else _format_recall(recall))


def _format_recall(recall: dict[str, dict[float, float]]) -> str:
    ious = (0.5, 0.7, 0.9)
    lines = ["objects " + "".join(f"  recall at {iou}" for iou in ious) + "   mean"]
    for size, by_iou in recall.items():
        columns = "".join(f"{by_iou[iou]:15.3f}" for iou in ious)
        lines.append(f"{size:<8}{columns}{sum(by_iou.values()) / len(by_iou):7.3f}")
    return "\n".join(lines)
