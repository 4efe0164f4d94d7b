"""Store a model's RPN proposals for a dataset, and report their recall."""

import argparse
import json
from pathlib import Path

from roikit.cli import flags
from roikit.errors import SettingsError
from roikit.settings.data import SourceSettings
from roikit.settings.training import ComputeSettings


def declare(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_data(parser)
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="such as proposals.safetensors"
    )
    parser.add_argument(
        "--split", help="by default every image, so that one file serves all splits"
    )
    parser.add_argument(
        "--count",
        type=flags.count,
        default=2000,
        metavar="N",
        help="the most for one image; by default 2000",
    )
    parser.add_argument("--json", action="store_true", help="print the recall as JSON")
    flags.add_settings(parser, SourceSettings())
    flags.add_settings(parser, ComputeSettings())


def run(parsed: argparse.Namespace) -> None:
    from roikit.checks.scan import scan
    from roikit.datasets import open_dataset
    from roikit.inference.sharded import ShardedPredictor
    from roikit.metrics import proposal_recall
    from roikit.roidb import attach, proposal_file
    from roikit.runtime.process_group import join_process_group
    from roikit.utils.console import warn_about

    out, source = Path(parsed.out), flags.section_from(parsed, SourceSettings())
    if out.suffix.lower() in attach.CLASSIC_READERS:
        raise SettingsError(f"{out.suffix} is read as the originals' format; use .safetensors")
    if out.exists():
        proposal_file.verify(out)  # only earlier proposals are replaced
    db = scan(open_dataset(parsed.data, source).load(parsed.split), source.skip_bad).db
    detector = flags.detector_from(parsed)
    with join_process_group(detector.predictor.compute.device) as group:
        warn_about(db.warnings)
        db = ShardedPredictor(detector.predictor, group).with_proposals(db, parsed.count)
    if group.is_main:
        db.save_proposals(out)
        recall = proposal_recall(db)
        print(json.dumps(recall, indent=2) if parsed.json else _table(recall))


def _table(recall: dict[str, dict[float, float]]) -> str:
    shown = (0.5, 0.7, 0.9)
    lines = ["objects " + "".join(f"  recall at {iou}" for iou in shown) + "   mean"]
    for size, by_iou in recall.items():
        figures = "".join(f"{by_iou[iou]:15.3f}" for iou in shown)
        lines.append(f"{size:<8}{figures}{sum(by_iou.values()) / len(by_iou):7.3f}")
    return "\n".join(lines)
