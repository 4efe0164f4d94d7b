"""From images or a video to final detections: thresholds, the class filter and tracking."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from roikit.detections import Detections, Source
from roikit.errors import SettingsError
from roikit.images import Size
from roikit.inference.backend import Backend, thresholds
from roikit.inference.search import Search
from roikit.roidb import class_names
from roikit.roidb.class_names import MinScore
from roikit.utils import console, limits
from roikit.utils.extras import require

if TYPE_CHECKING:
    from roikit.video.reader import VideoReader

SMALLEST_TILE = 64


@dataclass(frozen=True)
class PredictOptions:
    """The options of `Detector.predict`. None leaves the choice to the model."""

    min_score: MinScore | None = None
    tile: int | None = None
    nms_iou: float | None = None
    max_detections: int | None = None
    only: Sequence[str] | None = None
    every: int = 1
    track: bool = False

    def __post_init__(self) -> None:
        if self.tile and self.tile < SMALLEST_TILE:
            raise SettingsError(f"a tile must be at least {SMALLEST_TILE} pixels across, or 0")
        if self.nms_iou is not None and not 0 <= self.nms_iou <= 1:
            raise SettingsError(f"nms_iou must lie between 0 and 1, not {self.nms_iou}")
        most = limits.OBJECTS_PER_IMAGE
        if self.max_detections is not None and self.max_detections not in range(1, most + 1):
            raise SettingsError(f"max_detections must be a whole number from 1 to {most:,}")
        if self.every < 1 or self.every % 1:
            raise SettingsError(f"every must be a whole number of frames, not {self.every}")


class Prediction(NamedTuple):
    """One image's or frame's detections, with its pixels for as long as they are being written."""

    detections: Detections
    pixels: np.ndarray  # (H, W, 3) uint8

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]


class Pipeline:
    """A backend with one call's options. It holds only a few images at a time."""

    def __init__(
        self, backend: Backend, options: PredictOptions, max_tiles: float = math.inf
    ) -> None:
        self.backend, self.options = backend, options
        self.thresholds = thresholds(backend, options.min_score)
        self._labels = _labels_of(options.only, backend.classes)
        self._search = Search(backend, options.nms_iou, options.tile, max_tiles)

    def predict(self, images: Iterable[tuple[Source, np.ndarray]]) -> Iterator[Prediction]:
        """The prediction for each source and its (H, W, 3) pixels."""
        return self._predict(images, self.thresholds)

    def open_video(self, source: Path | int) -> "closing[VideoReader]":
        require("video", "av", *["scipy"] * self.options.track)
        from roikit.video.reader import VideoReader

        return closing(VideoReader(source, self.backend.pixel_range))

    def predict_video(self, reader: "VideoReader") -> Iterator[Prediction]:
        """The prediction for each frame that is taken."""
        every = self.options.every
        total = reader.length and -(-reader.length // every)
        frames = console.track(reader.frames(every), Path(reader.name).name, total)
        if not self.options.track:
            yield from self.predict(frames)
            return
        from roikit.video.tracking import WEAK_SHARE, Tracker

        tracker = Tracker(self.thresholds, float(reader.rate / every))
        for detections, pixels in self._predict(frames, WEAK_SHARE * self.thresholds):
            yield Prediction(tracker.update(detections), pixels)

    def _predict(
        self, images: Iterable[tuple[Source, np.ndarray]], min_scores: np.ndarray
    ) -> Iterator[Prediction]:
        for detections, pixels in self._search.detect(images):
            is_kept = detections.scores >= min_scores[detections.labels]
            if self._labels is not None:
                is_kept &= np.isin(detections.labels, self._labels)
            yield Prediction(detections[is_kept][: self.options.max_detections], pixels)


def _labels_of(names: Sequence[str] | None, classes: Sequence[str]) -> np.ndarray | None:
    """The labels of the classes that are named, or None for all."""
    if names is None:
        return None
    names = [names] if isinstance(names, str) else [str(name) for name in names]
    labels = class_names.lookup(names, classes)
    if unknown := [name for name, label in zip(names, labels, strict=True) if label < 0]:
        raise SettingsError(f"the model has no class {unknown[0]!r}; it has {', '.join(classes)}")
    return labels
