"""py-faster-rcnn's networks, as settings and weights of our own."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from roikit.datasets.classic import PASCAL_CLASSES
from roikit.errors import DataError
from roikit.inference.importers.caffemodel import read_caffemodel
from roikit.inference.model_file import Model, checked_class_names
from roikit.model.faster_rcnn import FasterRCNN
from roikit.settings.model import ModelSettings
from roikit.settings.presets import model_settings
from roikit.utils.files import StrPath

PIXELS = {"pixel_mean": (122.7717, 115.9465, 102.9801), "pixel_std": (1.0, 1.0, 1.0)}

_ANCHOR_SIZES = {9: (128, 256, 512), 12: (64, 128, 256, 512)}  # PASCAL's nets, and COCO's
_DETECTOR_LAYERS = ("rpn_conv", "rpn_cls_score", "rpn_bbox_pred", "cls_score", "bbox_pred")


def read_weights(path: StrPath) -> dict[str, Tensor]:
    """Each layer's weight and bias in PyTorch's shapes, with the first layer taking RGB."""
    state = {}
    for layer, blobs in read_caffemodel(path).items():
        # People rename the last layers to keep Caffe from loading them, as in cls_score_cars.
        name = next((own for own in _DETECTOR_LAYERS if layer.startswith(own)), layer)
        if len(blobs) == 2:
            weight, bias = map(torch.from_numpy, blobs)
            is_matrix = weight.ndim < 4 or len(weight) != bias.numel()  # old files say (1, 1, m, n)
            weight = weight.reshape(bias.numel(), -1) if is_matrix else weight
            state[f"{name}.weight"] = weight.flip(1) if name in ("conv1", "conv1_1") else weight
            state[f"{name}.bias"] = bias.flatten()
    return state


def is_detector(state: Mapping[str, Tensor]) -> bool:
    return "cls_score.bias" in state or "rpn_cls_score.bias" in state


def preset_of(state: Mapping[str, Tensor], path: StrPath) -> str:
    if "conv5_3.bias" in state:
        return "vgg16"
    if "conv5.bias" in state:
        return "zf" if len(state["conv5.bias"]) == 256 else "vgg-m"
    raise DataError.of("bad-file", path, "its layers are not those of ZF, VGG_CNN_M_1024 or VGG16")


def convert(state: Mapping[str, Tensor], classes: Sequence[str] | None, path: StrPath) -> Model:
    """`classes` may be left out if the network has PASCAL's 21 outputs."""
    if not is_detector(state):
        message = (
            "these are a classifier's weights, not a detector's; train from them with --weights"
        )
        raise DataError.of("bad-file", path, message)
    count = len(state["cls_score.bias"]) - 1 if "cls_score.bias" in state else len(classes or "_")
    usual = PASCAL_CLASSES if "cls_score.bias" in state else ("object",)
    names = checked_class_names(classes or (usual if count == len(usual) else ()), count)
    try:
        network = FasterRCNN(_settings(state, path), count, state)
        trained = _adopt(network, state)
    except (KeyError, RuntimeError) as error:
        message = f"its layers differ from those of py-faster-rcnn's networks: {error}"
        raise DataError.of("bad-file", path, message) from None
    return Model(network, names, trained=trained)


def _settings(state: Mapping[str, Tensor], path: StrPath) -> ModelSettings:
    facts: dict[str, Any] = {**PIXELS, "decode_offset": 1}
    if "rpn_cls_score.bias" in state:
        anchors = len(state["rpn_cls_score.bias"]) // 2
        if anchors not in _ANCHOR_SIZES:
            message = f"it has {anchors} anchors at each place, whose sizes the file does not hold"
            raise DataError.of("bad-file", path, message)
        facts |= {
            "anchor_sizes": _ANCHOR_SIZES[anchors],
            "rpn_channels": len(state["rpn_conv.bias"]),
        }
    return model_settings(preset_of(state, path), facts)


def _adopt(network: FasterRCNN, state: Mapping[str, Tensor]) -> tuple[str, ...]:
    """Load the RPN and the head's outputs, and say which of the two the file has."""
    rpn, head, trained = network.rpn, network.head, []
    if "rpn_cls_score.bias" in state:
        own = {}
        for kind in ("weight", "bias"):
            # A softmax over two scores is the sigmoid of their difference.
            background, foreground = state[f"rpn_cls_score.{kind}"].squeeze().chunk(2)
            own[f"objectness.{kind}"] = foreground - background
            own[f"deltas.{kind}"] = state[f"rpn_bbox_pred.{kind}"].squeeze()
            own[f"conv.{kind}"] = state[f"rpn_conv.{kind}"]
        rpn.load_state_dict(own)
        trained.append("rpn")
    if "cls_score.bias" in state:
        head.scores.load_state_dict({k: state[f"cls_score.{k}"] for k in ("weight", "bias")})
        # Their snapshots have the deviations folded in, and a box for the background.
        stds = head.stds.flatten()
        weight, bias = state["bbox_pred.weight"][4:], state["bbox_pred.bias"][4:]
        head.deltas.load_state_dict({"weight": weight / stds[:, None], "bias": bias / stds})
        trained.append("head")
    return tuple(trained)
