"""The trained detector, as users hold it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import overload

import numpy as np
import torch
from PIL import Image

from roikit import boxes, images
from roikit.detections import Detections
from roikit.files import StrPath
from roikit.images import Size
from roikit.inference import torchvision_import
from roikit.inference.model_file import Model
from roikit.model.compute import Compute
from roikit.provenance import Provenance
from roikit.settings.options import make
from roikit.settings.training import ComputeSettings, Precision
from roikit.threads import prefetch

Picture = StrPath | np.ndarray | Image.Image


class Detector:
    """Get one from `roikit.train`, `Detector.load` or `Detector.from_torchvision`."""

    def __init__(self, model: Model, compute: Compute) -> None:
        self._model = model
        self._compute = compute
        self._network = compute.place(model.network)

    @classmethod
    def load(cls, path: StrPath, device: str = "auto", precision: Precision = "auto") -> "Detector":
        """From a run folder or a model file."""
        compute = _compute(device, precision)
        return cls(Model.load(path), compute)

    @classmethod
    def from_torchvision(
        cls,
        state_dict: Mapping[str, torch.Tensor],
        classes: Sequence[str],
        device: str = "auto",
        precision: Precision = "auto",
    ) -> "Detector":
        """From `fasterrcnn_resnet50_fpn`'s weights, with torchvision's default sizes and limits.

        `classes` names torchvision's labels 1, 2, ..., which become labels 0, 1, ... here.
        """
        return cls(torchvision_import.convert(state_dict, classes), _compute(device, precision))

    @property
    def classes(self) -> tuple[str, ...]:
        return self._model.classes

    @property
    def min_score(self) -> float:
        """The threshold that `predict` uses unless it is given another."""
        return self._model.min_score

    @property
    def _provenance(self) -> Provenance:
        return self._model.provenance

    def __repr__(self) -> str:
        return f"Detector({len(self.classes)} classes, {self._compute})"

    def save(self, path: StrPath) -> None:
        """Write a model file that `Detector.load` and the command line read."""
        self._model.save(path)

    @overload
    def predict(self, source: Picture, min_score: float | None = None) -> Detections: ...
    @overload
    def predict(
        self, source: list[Picture] | tuple[Picture, ...], min_score: float | None = None
    ) -> list[Detections]: ...
    def predict(
        self, source: Picture | Sequence[Picture], min_score: float | None = None
    ) -> Detections | list[Detections]:
        """Detect in a path, an (H, W, 3) uint8 RGB array or a PIL image, or a list of them."""
        threshold = self.min_score if min_score is None else min_score
        if isinstance(source, list | tuple):
            return list(self._stream(source, threshold))
        return self._detect(*self._prepare(source), threshold)

    def _stream(self, pictures: Iterable[Picture], min_score: float) -> Iterator[Detections]:
        for resized, size in prefetch(self._prepare, pictures, workers=1):
            yield self._detect(resized, size, min_score)

    def _prepare(self, picture: object) -> tuple[np.ndarray, Size]:
        """The pixels as the network takes them, and the picture's own size."""
        pixels = _pixels(picture)
        size = (pixels.shape[1], pixels.shape[0])
        wanted = self._network.settings.input
        resized = images.resize(
            pixels, images.fitted_size(size, wanted.image_size, wanted.max_size)
        )
        return resized, size

    @torch.no_grad()
    def _detect(self, resized: np.ndarray, size: Size, min_score: float) -> Detections:
        height, width = resized.shape[:2]
        batch = torch.from_numpy(resized)[None].to(self._compute.device)
        with self._compute.autocast():
            (found,) = self._network.eval().detect(batch, [(height, width)])
        corners, scores, labels = (column.cpu().numpy() for column in found)
        scale = np.array([size[0] / width, size[1] / height] * 2, np.float32)
        return Detections(boxes.clip(corners * scale, *size), scores, labels)[scores >= min_score]


def _compute(device: str, precision: Precision) -> Compute:
    return Compute.choose(make(ComputeSettings, {"device": str(device), "precision": precision}))


def _pixels(picture: object) -> np.ndarray:
    if isinstance(picture, str | os.PathLike):
        return images.decode(picture)
    if isinstance(picture, Image.Image):
        return images.from_pil(picture)
    if not isinstance(picture, np.ndarray):
        raise TypeError(f"expected a path, an array or a PIL image, not {type(picture).__name__}")
    if picture.dtype != np.uint8 or picture.shape[2:] != (3,) or picture.size == 0:
        found = f"{picture.dtype} of shape {picture.shape}"
        raise ValueError(f"expected uint8 RGB pixels of shape (H, W, 3), not {found}")
    return np.ascontiguousarray(picture)
