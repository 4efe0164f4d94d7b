"""ZF, VGG_CNN_M_1024 and VGG16 up to stride 16, with Caffe's layer names and arithmetic."""

from collections.abc import Callable, Iterator, Mapping

import torch.nn.functional as F
from torch import Tensor, nn

Layers = Iterator[tuple[str, nn.Module]]

_VGG16_GROUPS = ((2, 64), (2, 128), (3, 256), (3, 512), (3, 512))  # convolutions, channels


class _LrnWithinChannel(nn.Module):
    """ZF's local response normalisation, over each pixel's neighbours."""

    def forward(self, x: Tensor) -> Tensor:
        return x * (1 + 5e-5 * F.avg_pool2d(x * x, 3, stride=1, padding=1)) ** -0.75


class _LrnAcrossChannels(nn.Module):
    """VGG-M's local response normalisation, over five neighbouring channels."""

    def forward(self, x: Tensor) -> Tensor:
        squares, channels = F.pad(x * x, (0, 0, 0, 0, 2, 2)), x.shape[1]
        total = sum(squares[:, first : first + channels] for first in range(5))
        return x * (2 + 5e-4 / 5 * total) ** -0.75


def _conv(name: str, c_in: int, c_out: int, kernel: int, stride: int, padding: int) -> Layers:
    yield f"conv{name}", nn.Conv2d(c_in, c_out, kernel, stride, padding)
    yield f"relu{name}", nn.ReLU(inplace=True)


def _zf() -> Layers:
    yield from _conv("1", 3, 96, 7, 2, 3)
    yield "norm1", _LrnWithinChannel()
    yield "pool1", nn.MaxPool2d(3, 2, 1, ceil_mode=True)
    yield from _conv("2", 96, 256, 5, 2, 2)
    yield "norm2", _LrnWithinChannel()
    yield "pool2", nn.MaxPool2d(3, 2, 1, ceil_mode=True)
    yield from _conv("3", 256, 384, 3, 1, 1)
    yield from _conv("4", 384, 384, 3, 1, 1)
    yield from _conv("5", 384, 256, 3, 1, 1)


def _vgg_m() -> Layers:
    yield from _conv("1", 3, 96, 7, 2, 0)
    yield "norm1", _LrnAcrossChannels()
    yield "pool1", nn.MaxPool2d(3, 2, ceil_mode=True)
    yield from _conv("2", 96, 256, 5, 2, 1)
    yield "norm2", _LrnAcrossChannels()
    yield "pool2", nn.MaxPool2d(3, 2, ceil_mode=True)
    yield from _conv("3", 256, 512, 3, 1, 1)
    yield from _conv("4", 512, 512, 3, 1, 1)
    yield from _conv("5", 512, 512, 3, 1, 1)


def _vgg16() -> Layers:
    inputs = 3
    for group, (count, outputs) in enumerate(_VGG16_GROUPS, 1):
        for number in range(1, count + 1):
            yield from _conv(f"{group}_{number}", inputs, outputs, 3, 1, 1)
            inputs = outputs
        if group < len(_VGG16_GROUPS):
            yield f"pool{group}", nn.MaxPool2d(2, 2, ceil_mode=True)


CAFFE_NETS: dict[str, Callable[[], Layers]] = {"zf": _zf, "vgg-m": _vgg_m, "vgg16": _vgg16}


def with_caffe_names(state: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """timm's or torchvision's VGG16 weights under Caffe's layer names. Others pass unchanged."""
    # Other VGGs have a layer 28 too: a batch norm, or with more layers after it.
    if "features.28.weight" not in state or {"features.1.bias", "features.30.bias"} & set(state):
        return state
    names = {f"features.{index}": name for index, (name, _) in enumerate(_vgg16())}
    names |= {"pre_logits.fc1": "fc6", "pre_logits.fc2": "fc7"}
    names |= {"classifier.0": "fc6", "classifier.3": "fc7"}
    renamed = {}
    for key, tensor in state.items():
        layer, _, kind = key.rpartition(".")
        if layer in names:
            renamed[f"{names[layer]}.{kind}"] = tensor
    return renamed
