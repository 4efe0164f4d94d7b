"""The commands that test and evaluate."""

import argparse
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from roikit.errors import DataError
from roikit.legacy import config, inference
from roikit.legacy.commands.parser import Parser, configure, device_of, network_parser
from roikit.legacy.config import Flavour, cfg, get_output_dir
from roikit.legacy.datasets.factory import get_imdb
from roikit.legacy.datasets.imdb import imdb as Imdb
from roikit.legacy.datasets.imdb import write_pickle
from roikit.roidb.pickles import read_pickle
from roikit.utils.console import say, warn

if TYPE_CHECKING:
    from roikit.inference import Detector

_POLL_SECONDS = 10


def test_net(arguments: Sequence[str]) -> None:
    """Detect and evaluate. The flag that names the weights tells which original is meant."""
    parser = _inference_parser(test_net)
    parser.add_argument("--model", help="the weights, in tf-faster-rcnn")
    parser.add_argument("--weights", help="the weights, in Faster-RCNN_TF")
    parser.add_argument("--network", help="not needed: the weights tell it")
    parser.add_argument("--tag", help="a folder of the output, in tf-faster-rcnn")
    parser.add_argument("--comp", action="store_true", help="keep the result files")
    parser.add_argument("--vis", action="store_true", help="write images with the detections drawn")
    parser.add_argument("--num_dets", type=int, help="the most detections in one image")
    parsed = parser.parse_or_help(arguments)
    if not (weights := parsed.model or parsed.weights or parsed.net):
        parser.error("name the weights with --net, --model or --weights")
    flavour = Flavour.TF if parsed.model else Flavour.FRTF if parsed.weights else Flavour.PY
    configure(parsed, flavour)

    imdb = get_imdb(parsed.imdb)
    imdb.competition_mode(parsed.comp)
    net = _load_detector(weights, parsed, imdb)
    if not config.has_rpn("TEST"):
        _load_proposals(imdb, net)
    tag = [parsed.tag or "default"] if flavour == Flavour.TF else []
    net.name = os.path.join(*tag, Path(weights).stem)  # type: ignore[attr-defined]
    default_count = 300 if flavour == Flavour.FRTF else 100
    max_per_image = default_count if parsed.num_dets is None else parsed.num_dets
    inference.test_net(net, imdb, max_per_image, 0.0 if flavour == Flavour.TF else 0.05, parsed.vis)


def rpn_generate(arguments: Sequence[str]) -> None:
    """Write an RPN's proposals as a pickle."""
    parser = _inference_parser(rpn_generate)
    parsed = parser.parse_or_help(arguments)
    if not parsed.net:
        parser.error("name the weights with --net")
    configure(parsed, Flavour.PY)
    imdb, name = get_imdb(parsed.imdb), Path(parsed.net).stem
    net = _load_detector(parsed.net, parsed, imdb)
    path = os.path.join(get_output_dir(imdb, name), f"{name}_rpn_proposals.pkl")
    write_proposals(net, imdb, path)


def write_proposals(net: "Detector", imdb: Imdb, path: str) -> None:
    with config.override({"TEST.RPN_PRE_NMS_TOP_N": -1, "TEST.RPN_POST_NMS_TOP_N": 2000}):
        write_pickle(path, inference.imdb_proposals(net, imdb))
    print(f"Wrote RPN proposals to {path}")


def eval_recall(arguments: Sequence[str]) -> None:
    """Print the recall of stored proposals."""
    parser = Parser(eval_recall, "voc_2007_test")
    parser.add_argument("--method", help="by default selective_search, or rpn with --rpn-file")
    parser.add_argument("--rpn-file", help="a pickle of proposals")
    parsed = parser.parse_or_help(arguments)
    config.reset(Flavour.PY)
    imdb = get_imdb(parsed.imdb)
    method = parsed.method or ("rpn" if parsed.rpn_file else "selective_search")
    imdb.set_proposal_method(method)
    imdb.config["rpn_file"] = parsed.rpn_file
    result = imdb.evaluate_recall()
    print(f"Method: {method}\nAverageRec: {result['ar']:.3f}")
    for threshold, recall in zip(result["thresholds"][::2], result["recalls"][::2], strict=True):
        print(f"Recall@{threshold:.1f}: {recall:.3f}")


def reval(arguments: Sequence[str]) -> None:
    """Evaluate the detections.pkl that test_net left."""
    parser = Parser(reval, "voc_2007_test")
    parser.add_argument("output_dir", help="the folder that holds it")
    parser.add_argument("--matlab", action="store_true", help="accepted; MATLAB is never run")
    parser.add_argument("--comp", action="store_true", help="keep the result files")
    parser.add_argument("--nms", action="store_true", help="apply TEST.NMS first")
    parsed = parser.parse_or_help(arguments)
    config.reset(Flavour.PY)
    imdb, file = get_imdb(parsed.imdb), os.path.join(parsed.output_dir, "detections.pkl")
    imdb.competition_mode(parsed.comp)
    imdb.config["matlab_eval"] = parsed.matlab
    all_boxes = read_pickle(file)
    by_class = all_boxes if isinstance(all_boxes, list) else []
    counts = [len(by_image) for by_image in by_class if isinstance(by_image, list)]
    if counts != [imdb.num_images] * imdb.num_classes:
        message = f"it is not for the classes and images of {imdb.name}"
        raise DataError.of("bad-results", file, message)
    all_boxes = inference.apply_nms(all_boxes, cfg.TEST.NMS) if parsed.nms else all_boxes
    imdb.evaluate_detections(all_boxes, os.path.abspath(parsed.output_dir))


def _inference_parser(command: Callable[..., None]) -> Parser:
    parser = network_parser(command, "voc_2007_test")
    parser.add_argument("--net", help="a snapshot or a .caffemodel")
    parser.add_argument("--def", dest="definition", help="not needed: the weights tell the network")
    parser.add_argument("--wait", default="True", help="False: do not wait for the weights")
    return parser


def _load_detector(weights: str, parsed: argparse.Namespace, imdb: Imdb) -> "Detector":
    from roikit.inference import Detector
    from roikit.model.backbone.pretrained import refuse_tensorflow

    if parsed.definition:
        say("--def is ignored: the weights tell the network, and Caffe graphs are not interpreted")
    # Old shell scripts still ask for a snapshot by its old suffix.
    candidates = [Path(weights), Path(weights).with_suffix(".safetensors")]
    # The originals read any --wait as true, and tf-faster-rcnn never waits.
    waits = parsed.wait.lower() not in ("", "0", "false", "no") and config.flavour != Flavour.TF
    while waits and not any(path.exists() for path in candidates):
        refuse_tensorflow(weights)
        say(f"Waiting for {weights} to exist (--wait False gives up instead)")
        time.sleep(_POLL_SECONDS)
    path = next((path for path in candidates if path.exists()), candidates[0])
    classes = imdb.classes[1:] if path.suffix == ".caffemodel" else None
    return Detector.load(path, device_of(parsed), classes=classes)


def _load_proposals(imdb: Imdb, net: "Detector") -> None:
    """Load the imdb's stored proposals or, if their file is missing, switch to the net's RPN."""
    imdb.set_proposal_method(cfg.TEST.PROPOSAL_METHOD)
    try:
        _ = imdb.roidb
    except DataError as error:
        if "rpn" not in net.predictor.model.trained or error.problems[0].kind != "unreadable-file":
            raise
        warn(f"{error}; using the network's RPN, as TEST.HAS_RPN would")
        cfg.TEST.HAS_RPN = True
