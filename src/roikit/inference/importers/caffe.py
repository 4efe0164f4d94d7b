"""Reads `.caffemodel` files without Caffe, and converts py-faster-rcnn's networks to roikit's."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from torch import Tensor

from roikit.datasets.classic import PASCAL_CLASSES
from roikit.errors import DataError
from roikit.inference.model_file import Model, checked_class_names
from roikit.model.faster_rcnn import FasterRCNN
from roikit.settings.model import ModelSettings
from roikit.settings.presets import model_settings
from roikit.utils import limits
from roikit.utils.files import StrPath, read_bytes

PIXEL_STATS = {"pixel_mean": (122.7717, 115.9465, 102.9801), "pixel_std": (1.0, 1.0, 1.0)}

_ANCHOR_SIZES = {9: (128, 256, 512), 12: (64, 128, 256, 512)}  # PASCAL's nets, and COCO's
_DETECTOR_LAYERS = ("rpn_conv", "rpn_cls_score", "rpn_bbox_pred", "cls_score", "bbox_pred")

# As much of caffe.proto as leads to the weights: each field's number and type, all repeated.
# Files hold their layers in one of three encodings, of which V0 is the oldest.
_MESSAGES = {
    "Net": {"layer": (100, "Layer"), "layers": (2, "V1Layer")},
    "Layer": {"name": (1, "bytes"), "blobs": (7, "Blob")},
    "V1Layer": {"name": (4, "bytes"), "blobs": (6, "Blob"), "layer": (1, "V0Layer")},
    "V0Layer": {"name": (1, "bytes"), "blobs": (50, "Blob")},
    "Shape": {"dim": (1, "int64")},
    "Blob": {
        "num": (1, "int32"),
        "channels": (2, "int32"),
        "height": (3, "int32"),
        "width": (4, "int32"),
        "data": (5, "float"),
        "shape": (7, "Shape"),
        "double_data": (8, "double"),
    },
}


def read_caffemodel(path: StrPath) -> dict[str, list[np.ndarray]]:
    """The float32 blobs of each layer that has any."""
    try:
        net = _net_message_class().FromString(read_bytes(path, limits.CAFFE_FILE_BYTES))
        v0_layers = [layer for wrapper in net.layers for layer in wrapper.layer]
        layers = [layer for layer in (*net.layer, *net.layers, *v0_layers) if layer.blobs]
        blobs = {b"".join(layer.name).decode(): list(map(_array, layer.blobs)) for layer in layers}
    except (DecodeError, ValueError):
        blobs = {}
    if not blobs:
        raise DataError.of("bad-file", path, "not a Caffe weights file, or damaged")
    return blobs


def _array(blob: Any) -> np.ndarray:
    old_shape = [*blob.num, *blob.channels, *blob.height, *blob.width]
    shape = list(blob.shape[0].dim) if blob.shape else old_shape
    values = blob.data or blob.double_data
    if math.prod(shape) != len(values):
        raise ValueError("a blob is not as large as its shape")
    return np.fromiter(values, np.float32, len(values)).reshape(shape)


@cache
def _net_message_class() -> Any:
    """The protobuf message class of a whole file."""
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto")
    descriptor = descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            field = message.field.add(name=key, number=number, label=descriptor.LABEL_REPEATED)
            if kind in _MESSAGES:
                field.type, field.type_name = descriptor.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = descriptor.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Net"))


def read_weights(path: StrPath) -> dict[str, Tensor]:
    """Each layer's weight and bias in PyTorch's shapes, with the first layer taking RGB."""
    state = {}
    for layer, blobs in read_caffemodel(path).items():
        # People rename the last layers to keep Caffe from loading them, as in cls_score_cars.
        name = next(filter(layer.startswith, _DETECTOR_LAYERS), layer)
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
    """The preset whose trunk has these layers."""
    if "conv5_3.bias" in state:
        return "vgg16"
    if "conv5.bias" in state:
        return "zf" if len(state["conv5.bias"]) == 256 else "vgg-m"
    raise DataError.of("bad-file", path, "its layers are not those of ZF, VGG_CNN_M_1024 or VGG16")


def convert(state: Mapping[str, Tensor], classes: Sequence[str] | None, path: StrPath) -> Model:
    """The detector as a model. `classes` may be None for PASCAL's 21 outputs, or an RPN alone."""
    if not is_detector(state):
        problem = "these are a classifier's weights, not a detector's"
        raise DataError.of("bad-file", path, f"{problem}; train from them with --weights")
    default_names: Sequence[str] = classes or ("object",)
    count = len(default_names)
    if "cls_score.bias" in state:
        default_names, count = PASCAL_CLASSES, len(state["cls_score.bias"]) - 1
    classes = classes or (default_names if count == len(default_names) else ())
    names = checked_class_names(classes, count)
    try:
        network = FasterRCNN(_settings(state, path), count, state)
        trained_parts = _load_rpn_and_head(network, state)
    except (KeyError, RuntimeError) as error:
        message = f"its layers differ from those of py-faster-rcnn's networks: {error}"
        raise DataError.of("bad-file", path, message) from None
    return Model(network, names, trained=trained_parts)


def _settings(state: Mapping[str, Tensor], path: StrPath) -> ModelSettings:
    changes: dict[str, Any] = {**PIXEL_STATS, "decode_offset": 1}  # their widths are +1
    if "rpn_cls_score.bias" in state:
        anchors = len(state["rpn_cls_score.bias"]) // 2
        if anchors not in _ANCHOR_SIZES:
            message = f"it has {anchors} anchors at each cell, whose sizes the file does not hold"
            raise DataError.of("bad-file", path, message)
        changes["anchor_sizes"] = _ANCHOR_SIZES[anchors]
        changes["rpn_channels"] = len(state["rpn_conv.bias"])
    return model_settings(preset_of(state, path), changes)


def _load_rpn_and_head(network: FasterRCNN, state: Mapping[str, Tensor]) -> tuple[str, ...]:
    """Load the RPN and the head's predictors, and return which of the two the file has."""
    rpn, head, trained = network.rpn, network.head, []
    if "rpn_cls_score.bias" in state:
        rpn_state = {}
        for kind in ("weight", "bias"):
            # A softmax over two scores is the sigmoid of their difference.
            background, foreground = state[f"rpn_cls_score.{kind}"].squeeze().chunk(2)
            rpn_state[f"objectness.{kind}"] = foreground - background
            rpn_state[f"deltas.{kind}"] = state[f"rpn_bbox_pred.{kind}"].squeeze()
            rpn_state[f"conv.{kind}"] = state[f"rpn_conv.{kind}"]
        rpn.load_state_dict(rpn_state)
        trained.append("rpn")
    if "cls_score.bias" in state:
        head.scores.load_state_dict({k: state[f"cls_score.{k}"] for k in ("weight", "bias")})
        # Caffe snapshots have the target stds folded in, and a box for the background.
        stds = head.stds.flatten()
        weight, bias = state["bbox_pred.weight"][4:], state["bbox_pred.bias"][4:]
        head.deltas.load_state_dict({"weight": weight / stds[:, None], "bias": bias / stds})
        trained.append("head")
    return tuple(trained)
