"""The interface between `Detector` and a runtime: PyTorch, or onnxruntime for an export."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from roikit.detections import Detections
from roikit.roidb import RoiDB, class_names
from roikit.roidb.class_names import MinScore
from roikit.roidb.provenance import Provenance
from roikit.utils.files import StrPath


class Suppression(NamedTuple):
    """The IoU threshold of the final NMS, and how many detections it keeps."""

    nms_iou: float
    max_detections: int


class Backend(Protocol):
    """Results are in each image's own pixels, down to the lowest score."""

    @property
    def classes(self) -> tuple[str, ...]: ...
    @property
    def min_score(self) -> float: ...
    @property
    def class_min_scores(self) -> Mapping[str, float]:
        """By name, the thresholds of any classes that have their own."""

    def set_thresholds(self, min_score: float, by_class: Mapping[str, float]) -> None: ...
    @property
    def provenance(self) -> Provenance: ...
    @property
    def pixel_range(self) -> tuple[float, ...]: ...
    @property
    def size_limits(self) -> tuple[int, ...]:
        """The short side that images are resized to, and the longest; () in an older export."""

    @property
    def suppression(self) -> Suppression:
        """The NMS settings that the model was saved with."""

    def detect(
        self, images: Iterable[np.ndarray], suppression: Suppression
    ) -> Iterator[Detections]:
        """The detections in each of the (H, W, 3) uint8 images, which are taken lazily."""

    def detect_dataset(
        self, db: RoiDB, suppression: Suppression | None = None
    ) -> Iterator[Detections]: ...

    def save(self, path: StrPath) -> None: ...


def thresholds(backend: Backend, given: MinScore | None = None) -> np.ndarray:
    """(K,) each class's threshold: as it is `given`, or else the model's own."""
    defaults = class_names.thresholds(backend.class_min_scores, backend.classes, backend.min_score)
    return class_names.thresholds(given, backend.classes, defaults)
