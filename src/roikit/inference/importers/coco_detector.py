"""torchvision's published Faster R-CNN, trained on COCO, under the name `coco`."""

import os
from pathlib import Path

import torch

from roikit.errors import RoikitError
from roikit.inference.importers import torchvision_fpn
from roikit.inference.model_file import FILE_NAME, Model
from roikit.utils.files import StrPath

WEIGHTS = torchvision_fpn.COCO_WEIGHTS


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
    return torchvision_fpn.convert_checkpoint(state, None)
