"""Converts torchvision's ResNet-FPN Faster R-CNN to roikit's settings and weights."""

import re
from collections.abc import Mapping, Sequence

from torch import Tensor

from roikit.errors import RoikitError
from roikit.inference.model_file import Model, checked_class_names
from roikit.model.box_heads import TwoMlpHead
from roikit.model.faster_rcnn import FasterRCNN
from roikit.settings.flat import apply
from roikit.settings.model import ModelSettings
from roikit.targets.anchors import anchor_shapes

_TRUNK = "backbone.body."
_ANCHOR_SIZES = (32, 64, 128, 256, 512)
_SETTINGS = {
    "image_size": 800,
    "max_size": 1333,
    "base_anchors": [anchor_shapes([size], [0.5, 1, 2]).round() for size in _ANCHOR_SIZES],
    "anchor_spacing": "spread",
    "rois_per_image": 512,
    "pool_aligned": False,
    "score_floor": 0.05,
}

# torchvision's layer names, and roikit's. The optional parts came with torchvision 0.13.
_LAYERS = {
    r"backbone\.fpn\.inner_blocks\.(\d)(\.0)?": r"backbone.neck.laterals.\1",
    r"backbone\.fpn\.layer_blocks\.(\d)(\.0)?": r"backbone.neck.outputs.\1",
    r"rpn\.head\.conv(\.0\.0)?": "rpn.conv",
    r"rpn\.head\.cls_logits": "rpn.objectness",
    r"rpn\.head\.bbox_pred": "rpn.deltas",
    r"roi_heads\.box_head\.(fc[67])": r"\1",
    r"roi_heads\.box_predictor\.cls_score": "head.scores",
    r"roi_heads\.box_predictor\.bbox_pred": "head.deltas",
}


def count_classes(state: Mapping[str, Tensor]) -> int:
    """The number of classes besides the background, or 0 if this is no Faster R-CNN."""
    return len(state.get("roi_heads.box_predictor.cls_score.bias", [0])) - 1


def convert(state: Mapping[str, Tensor], classes: Sequence[str]) -> Model:
    classes = checked_class_names(classes, count_classes(state) or len(classes))
    try:
        network = _build_network(state, len(classes))
    except (KeyError, RuntimeError) as error:
        raise RoikitError(
            "these are not the weights of torchvision's fasterrcnn_resnet50_fpn, or of the same "
            f"network on another ResNet (v2 and MobileNet differ): {error}"
        ) from None
    return Model(network, classes, min_score=network.settings.head.score_floor)


def _build_network(state: Mapping[str, Tensor], num_classes: int) -> FasterRCNN:
    trunk = {name.removeprefix(_TRUNK): state[name] for name in state if name.startswith(_TRUNK)}
    settings = apply(ModelSettings(), {**_SETTINGS, "trunk": _resnet_name(trunk)})
    network = FasterRCNN(settings, num_classes, trunk)

    renamed = {_rename(name): state[name] for name in state if not name.startswith(_TRUNK)}
    for name in ("rpn.objectness.weight", "rpn.deltas.weight"):
        renamed[name] = renamed[name].flatten(1)
    for name in ("head.deltas.weight", "head.deltas.bias"):
        renamed[name] = renamed[name][4:]  # the background's box is never used
    assert isinstance(network.head.tail, TwoMlpHead)
    network.head.tail.load_channels_first(renamed)

    missing, _ = network.load_state_dict(renamed, strict=False)
    for name in missing:
        if not name.startswith(("backbone.trunk.", "head.tail.", "head.means", "head.stds")):
            raise KeyError(name)
    return network


def _rename(key: str) -> str:
    layer, _, tensor = key.rpartition(".")
    for pattern, template in _LAYERS.items():
        if match := re.fullmatch(pattern, layer):
            return f"{match.expand(template)}.{tensor}"
    raise KeyError(key)


def _resnet_name(trunk: Mapping[str, Tensor]) -> str:
    blocks = {tuple(name.split(".")[:2]) for name in trunk if name.startswith("layer")}
    convs_per_block = 3 if "layer1.0.conv3.weight" in trunk else 2
    return f"resnet{len(blocks) * convs_per_block + 2}"
