"""The trained detector, as users hold it."""

from collections.abc import Mapping, Sequence
from typing import overload

import torch

from roikit.detections import Detections
from roikit.errors import SettingsError
from roikit.inference.importers import load_model, torchvision_fpn
from roikit.inference.model_file import Model
from roikit.inference.predictor import ImageSource, Predictor
from roikit.runtime.compute import Compute
from roikit.settings.options import make_section
from roikit.settings.training import ComputeSettings, Precision
from roikit.utils.files import StrPath

SMALLEST_TILE = 64


class Detector:
    """A trained Faster R-CNN, from `roikit.train`, `load` or `from_torchvision`."""

    def __init__(self, model: Model, compute: Compute) -> None:
        self.predictor = Predictor(model, compute)  # internal: it is not part of the public API

    @classmethod
    def load(
        cls,
        path: StrPath,
        device: str = "auto",
        precision: Precision = "auto",
        classes: Sequence[str] | None = None,
    ) -> "Detector":
        """From a run folder, a model file, "coco", or a `.caffemodel` with its `classes`."""
        compute = _choose_compute(device, precision)
        return cls(load_model(path, classes), compute)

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
        return cls(torchvision_fpn.convert(state_dict, classes), _choose_compute(device, precision))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.predictor.model.classes

    @property
    def min_score(self) -> float:
        """The threshold that `predict` uses unless it is given another."""
        return self.predictor.model.min_score

    def __repr__(self) -> str:
        return f"Detector({len(self.classes)} classes, {self.predictor.compute})"

    def save(self, path: StrPath) -> None:
        """Write a model file that `Detector.load` and the command line read."""
        self.predictor.model.save(path)

    @overload
    def predict(
        self, source: ImageSource, min_score: float | None = None, tile: int | None = None
    ) -> Detections: ...
    @overload
    def predict(
        self,
        source: list[ImageSource] | tuple[ImageSource, ...],
        min_score: float | None = None,
        tile: int | None = None,
    ) -> list[Detections]: ...
    def predict(
        self,
        source: ImageSource | Sequence[ImageSource],
        min_score: float | None = None,
        tile: int | None = None,
    ) -> Detections | list[Detections]:
        """Detect in a path, an (H, W, 3) uint8 RGB array or a PIL image, or a list of them.

        With `tile`, each square of that many pixels is looked at as if it were a whole image.
        """
        if not isinstance(source, list | tuple):
            return self.predict([source], min_score, tile)[0]  # type: ignore[list-item]
        if tile is not None and tile < SMALLEST_TILE:
            raise SettingsError(f"a tile must be at least {SMALLEST_TILE} pixels across")
        threshold = self.min_score if min_score is None else min_score
        if tile:
            results = [self.predictor.detect_tiled(image, tile) for image in source]
        else:
            results = list(self.predictor.detect(source))
        return [detections[detections.scores >= threshold] for detections in results]


def _choose_compute(device: str, precision: Precision) -> Compute:
    return Compute.choose(
        make_section(ComputeSettings, {"device": str(device), "precision": precision})
    )
