"""The functions that scripts import from the originals' tools/, such as train_net.py."""

import os
from collections.abc import Mapping
from typing import Any

from roikit.legacy import config
from roikit.legacy.box_ops import nms as nms
from roikit.legacy.commands import evaluation
from roikit.legacy.commands.evaluation import write_proposals
from roikit.legacy.config import cfg as cfg
from roikit.legacy.config import cfg_from_file as cfg_from_file
from roikit.legacy.config import cfg_from_list as cfg_from_list
from roikit.legacy.config import get_output_dir as get_output_dir
from roikit.legacy.datasets.factory import get_imdb as get_imdb
from roikit.legacy.inference import apply_nms as apply_nms
from roikit.legacy.inference import imdb_proposals as imdb_proposals
from roikit.legacy.inference import test_net as test_net
from roikit.legacy.roidb import combined_roidb as combined_roidb
from roikit.legacy.roidb import get_roidb as get_roidb
from roikit.legacy.roidb import get_training_roidb as get_training_roidb
from roikit.legacy.train.entry_points import train_fast_rcnn as train_fast_rcnn
from roikit.legacy.train.entry_points import train_net as train_net
from roikit.legacy.train.entry_points import train_rpn as train_rpn


def get_solvers(net_name: str) -> tuple[list[str], list[int], str]:
    """The solvers and the iterations of the four alternating stages, and the RPN's prototxt."""
    folder = os.path.join(cfg.MODELS_DIR, net_name, "faster_rcnn_alt_opt")
    names = ("rpn_solver60k80k.pt", "fast_rcnn_solver30k40k.pt")
    solvers = [os.path.join(folder, f"stage{stage}_{name}") for stage in (1, 2) for name in names]
    return solvers, [80000, 40000] * 2, os.path.join(folder, "rpn_test.pt")


def rpn_generate(
    queue: Any = None,
    imdb_name: str = "voc_2007_trainval",
    rpn_model_path: str = "",
    cfg: Mapping[str, Any] | None = None,
    rpn_test_prototxt: str | None = None,
) -> str:
    """Write a snapshot's proposals. The pickle's path is returned, and put on `queue`."""
    from roikit.inference import Detector

    with config.override(config.flattened(cfg)):
        imdb, name = get_imdb(imdb_name), os.path.splitext(os.path.basename(rpn_model_path))[0]
        path = os.path.join(get_output_dir(imdb), f"{name}_proposals.pkl")
        write_proposals(Detector.load(rpn_model_path), imdb, path)
    if queue is not None:
        queue.put({"proposal_path": path})
    return path


def from_dets(imdb_name: str, output_dir: str, args: Any) -> None:
    """Evaluate the detections.pkl in `output_dir`, under reval's parsed flags."""
    flags = (args.comp_mode, args.matlab_eval, args.apply_nms)
    evaluation.evaluate_stored(get_imdb(imdb_name), output_dir, *flags)
