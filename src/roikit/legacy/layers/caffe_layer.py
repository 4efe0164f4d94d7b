"""What Caffe asks of a Python layer. Tops and bottoms are any objects with `reshape` and `data`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import yaml

Ports = Sequence[Any]


class CaffeLayer:
    param_str_ = param_str = ""  # Caffe has used both names
    phase: Any = "TRAIN"

    def reshape(self, bottom: Ports, top: Ports) -> None:
        """Tops are shaped in `forward`."""

    def backward(self, top: Ports, propagate_down: Any, bottom: Ports) -> None:
        """No gradient flows through these layers."""

    def _parameters(self) -> dict[str, Any]:
        return yaml.safe_load(self.param_str_ or self.param_str) or {}


def shape(tops: Ports, shapes: Iterable[Sequence[int]]) -> None:
    for top, own in zip(tops, shapes, strict=False):
        top.reshape(*own)


def fill(tops: Ports, blobs: Iterable[np.ndarray]) -> None:
    for top, blob in zip(tops, blobs, strict=False):
        top.reshape(*blob.shape)
        top.data[...] = blob
