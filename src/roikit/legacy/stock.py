"""Built-in equivalents of the files that the published commands name, for when they are absent."""

import os
import re
from pathlib import PurePath
from typing import Any

from roikit.errors import DataError
from roikit.legacy.checkout.flavours import Flavour
from roikit.utils.console import warn
from roikit.utils.files import StrPath

_WITH_RPN = {"TRAIN.BG_THRESH_LO": 0.0, "TEST.HAS_RPN": True}
_END_TO_END = {
    **_WITH_RPN,
    "TRAIN.HAS_RPN": True,
    "TRAIN.IMS_PER_BATCH": 1,
    "TRAIN.BBOX_NORMALIZE_TARGETS_PRECOMPUTED": True,
    "TRAIN.PROPOSAL_METHOD": "gt",
}
_CAFFE_EXPERIMENTS: dict[str, dict[str, Any]] = {
    "faster_rcnn_end2end": _END_TO_END,
    "faster_rcnn_alt_opt": _WITH_RPN,
}

_TF_VGG = {**_END_TO_END, "TRAIN.DISPLAY": 20, "TRAIN.BATCH_SIZE": 256}
_TF_OTHER = {**_TF_VGG, "TRAIN.DOUBLE_BIAS": False}
_LARGE = {"TRAIN.SCALES": [800], "TEST.SCALES": [800], "TEST.RPN_POST_NMS_TOP_N": 1000}
_TF_EXPERIMENTS: dict[str, dict[str, Any]] = {
    name: {**values, "TRAIN.SNAPSHOT_PREFIX": f"{name.removesuffix('-lg')}_faster_rcnn"}
    for name, values in {
        "vgg16": _TF_VGG,
        **dict.fromkeys(("res50", "res101", "mobile"), _TF_OTHER),
        "res101-lg": {
            **_TF_OTHER,
            **_LARGE,
            **dict.fromkeys(("TRAIN.MAX_SIZE", "TEST.MAX_SIZE"), 1333),
            "ANCHOR_SCALES": [2, 4, 8, 16, 32],
        },
    }.items()
}

_ALIGNED = {"POOLING_MODE": "align", "CROP_RESIZE_WITH_MAX_POOL": False}
_JWYANG_RESNET = {**_TF_OTHER, "TRAIN.WEIGHT_DECAY": 1e-4}
_JWYANG_RES101 = {**_JWYANG_RESNET, **_ALIGNED, "TRAIN.BATCH_SIZE": 128}
_JWYANG_EXPERIMENTS: dict[str, dict[str, Any]] = {
    "vgg16": {**_END_TO_END, **_ALIGNED, "TRAIN.BATCH_SIZE": 256},
    "res50": _JWYANG_RESNET,
    "res101": _JWYANG_RES101,
    "res101_ls": {**_JWYANG_RES101, **_LARGE, "TEST.MAX_SIZE": 1200, "EXP_DIR": "res101"},
}

_SOLVER_PATH = re.compile(
    r"(?P<folder>(?:.*/)?(?P<net>ZF|VGG_CNN_M_1024|VGG16)/"
    r"(?P<scheme>fast_rcnn|faster_rcnn_end2end|faster_rcnn_alt_opt))/"
    r"(?:solver\.prototxt|(?P<stage>stage[12]_(?P<kind>rpn|fast_rcnn))_solver(?:60k80k|30k40k)\.pt)"
)
_SOLVER = """
    train_net: "{net_file}"  snapshot_prefix: "{prefix}"  display: 20  iter_size: {iter_size}
    base_lr: 0.001  lr_policy: "step"  gamma: 0.1  stepsize: {stepsize}
    momentum: 0.9  weight_decay: 0.0005
"""
_STEPSIZES = {"faster_rcnn": (50000, 350000), "fast_rcnn": (30000, 200000), "rpn": (60000, 60000)}

_IMAGENET_WEIGHTS = re.compile(
    r"imagenet_models/(?P<caffe>\w+)\.v2\.caffemodel$|VGG_imagenet\.npy$"
    r"|imagenet_weights/\w+\.(ckpt|pth)$|pretrained_model/\w+_caffe\.pth$"
)


def experiment(path: StrPath, flavour: Flavour) -> dict[str, Any] | None:
    """The values in the flavour's published `.yml` file at this path, if it has one."""
    file = PurePath(path)
    known = _TF_EXPERIMENTS if flavour.follows_tf else _CAFFE_EXPERIMENTS
    values = (_JWYANG_EXPERIMENTS if flavour == Flavour.JWYANG else known).get(file.stem)
    is_stock = values and file.parent.name == "cfgs" and file.suffix == ".yml"
    return {"EXP_DIR": file.stem, **values} if values and is_stock else None


def solver(path: StrPath) -> str | None:
    """The text of py-faster-rcnn's solver at such a path, if it has one."""
    match = _SOLVER_PATH.fullmatch(PurePath(path).as_posix())
    if not match or bool(match["stage"]) != (match["scheme"] == "faster_rcnn_alt_opt"):
        return None
    kind = match["kind"] or match["scheme"].removesuffix("_end2end")
    net_name = f"{match['stage']}_train.pt" if match["stage"] else "train.prototxt"
    return _SOLVER.format(
        net_file=f"{match['folder']}/{net_name}",
        prefix=f"{match['net'].lower()}_{kind}",
        iter_size=2 if kind == "faster_rcnn" and match["net"] != "VGG_CNN_M_1024" else 1,
        stepsize=_STEPSIZES[kind][match["folder"].split("/")[-3:-2] == ["coco"]],
    )


def initial_weights(path: str) -> str:
    """`path`, or "imagenet" for timm's if it names stock ImageNet weights that cannot be read."""
    match = _IMAGENET_WEIGHTS.search(PurePath(path).as_posix())
    is_tensorflow = path.endswith(".ckpt")
    if not match or (os.path.exists(path) and not is_tensorflow):
        return path
    if match["caffe"] not in (None, "VGG16"):
        message = (
            f"no such file, and timm has no ImageNet weights for {match['caffe']}. Train VGG16 "
            "instead, or leave --weights out to start from random ones"
        )
        raise DataError.of("missing-file", path, message)
    cause = "TensorFlow checkpoints cannot be read" if is_tensorflow else "there is no such file"
    warn(f"{path}: {cause}, so timm's ImageNet weights for the same network stand in")
    return "imagenet"
