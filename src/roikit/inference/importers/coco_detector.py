"""torchvision's published Faster R-CNN, trained on COCO, under the name `coco`."""

import os
from pathlib import Path

import torch
from torch import Tensor
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from roikit.errors import RoikitError
from roikit.inference.importers import torchvision_fpn
from roikit.inference.model_file import FILE_NAME, Model
from roikit.utils.files import StrPath

WEIGHTS = FasterRCNN_ResNet50_FPN_Weights.COCO_V1
_PREDICTOR = "roi_heads.box_predictor"
_TRUNK_EPSILON = 1e-5


def is_meant_by(name: StrPath) -> bool:
    """Whether `name` is "coco", and no model file or run of the user's has that name."""
    return os.fspath(name) == "coco" and not (
        Path(name).is_file() or Path(name, FILE_NAME).exists()
    )


def load() -> Model:
    """The detector with COCO's 80 classes. torchvision downloads it once, and caches it."""
    try:
        state = dict(WEIGHTS.get_state_dict(check_hash=True, weights_only=True))
    except (OSError, RuntimeError) as error:
        cache = Path(torch.hub.get_dir(), "checkpoints")
        message = f"cannot get torchvision's COCO detector: {error}"
        raise RoikitError(f"{message}\nOffline, put {WEIGHTS.url} in {cache}") from None

    categories = WEIGHTS.meta["categories"]
    used = [label for label, name in enumerate(categories) if name != "N/A"]
    for name in [name for name in state if name.startswith(_PREDICTOR)]:
        state[name] = state[name].unflatten(0, (len(categories), -1))[used].flatten(0, 1)
    _undo_epsilon(state)
    model = torchvision_fpn.convert(state, [categories[label] for label in used[1:]])
    model.min_score = Model.min_score
    return model


def _undo_epsilon(state: dict[str, Tensor]) -> None:
    """Rewrite batch norms that were trained with an epsilon of 0, for a trunk that adds one."""
    for name in [name for name in state if name.endswith(".running_var")]:
        weight = name.replace("running_var", "weight")
        state[weight] = state[weight] * state[name].rsqrt()
        state[name] = torch.full_like(state[name], 1 - _TRUNK_EPSILON)
