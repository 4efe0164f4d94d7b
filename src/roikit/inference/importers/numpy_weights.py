"""Faster-RCNN_TF's `VGG_imagenet.npy`: Caffe's VGG16, as a pickled dict in TensorFlow's shapes."""

from pathlib import Path

import torch
from torch import Tensor

from roikit.errors import DataError
from roikit.inference.importers.pytorch_ports import taking_rgb
from roikit.roidb.pickles import read_object_array
from roikit.utils.files import StrPath


def read_weights(path: StrPath) -> dict[str, Tensor]:
    """Each layer's weight and bias in PyTorch's shapes, with the first layer taking RGB."""
    if not Path(path).is_file():
        raise DataError.of("missing-file", path, "no such weights file")
    state = {}
    try:
        (layers,) = read_object_array(path)
        for name, blobs in layers.items():
            weight = torch.from_numpy(blobs["weights"]).float()
            # Its network flattens an RoI channel by channel, as Caffe does.
            state[f"{name}.weight"] = weight.permute(3, 2, 0, 1) if weight.ndim == 4 else weight.T
            state[f"{name}.bias"] = torch.from_numpy(blobs["biases"]).float().flatten()
    except (AttributeError, LookupError, TypeError, ValueError):
        message = "it does not hold `weights` and `biases` for each layer, as VGG_imagenet.npy does"
        raise DataError.of("bad-file", path, message) from None
    return taking_rgb(state)
