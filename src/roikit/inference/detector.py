"""The trained detector, as users hold it."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, overload

import numpy as np
import torch
from PIL import Image

from roikit import boxes, images
from roikit.console import track
from roikit.detections import Detections
from roikit.errors import SettingsError
from roikit.files import StrPath
from roikit.images import Size
from roikit.inference import caffe_import, tiles, torchvision_import
from roikit.inference.model_file import Model
from roikit.model.compute import Compute
from roikit.model.network import Network
from roikit.model.pretrained import refuse_tensorflow
from roikit.model.rpn import Sizes
from roikit.provenance import Provenance
from roikit.roidb import RoiDB
from roikit.settings.options import make
from roikit.settings.training import ComputeSettings, Precision
from roikit.threads import prefetch

Picture = StrPath | np.ndarray | Image.Image

SMALLEST_TILE = 64
# The pixels in one pass. A CPU takes one image at a time: that already fills it, and with more its
# kernels round differently, so that an image's result would depend on the others in the list.
_GPU_BATCH_PIXELS = 8_000_000


class Detector:
    """Get one from `roikit.train`, `Detector.load` or `Detector.from_torchvision`."""

    def __init__(self, model: Model, compute: Compute) -> None:
        self._model = model
        self._compute = compute
        self._network = compute.place(model.network)

    @classmethod
    def load(
        cls,
        path: StrPath,
        device: str = "auto",
        precision: Precision = "auto",
        classes: Sequence[str] | None = None,
    ) -> "Detector":
        """From a run folder, a model file, or py-faster-rcnn's `.caffemodel` with its `classes`."""
        compute = _compute(device, precision)
        refuse_tensorflow(path)
        if os.fspath(path).endswith(".caffemodel"):
            weights = caffe_import.read_weights(path)
            return cls(caffe_import.convert(weights, classes, path), compute)
        if classes:
            raise SettingsError("classes are given only for a .caffemodel; others hold their own")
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
    def predict(
        self, source: Picture, min_score: float | None = None, tile: int | None = None
    ) -> Detections: ...
    @overload
    def predict(
        self,
        source: list[Picture] | tuple[Picture, ...],
        min_score: float | None = None,
        tile: int | None = None,
    ) -> list[Detections]: ...
    def predict(
        self,
        source: Picture | Sequence[Picture],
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
        found = [self._tiled(_pixels(own), tile) for own in source] if tile else self._each(source)
        return [own[own.scores >= threshold] for own in found]

    def _over(self, db: RoiDB) -> Iterator[Detections]:
        """On its stored proposals, if it has any. One at a time, so sharding changes nothing."""
        for row, shown in enumerate(self._show_each(db.paths, "Detecting")):
            yield from self._detect([shown], db.proposals[row].boxes if db.proposals else None)

    def _propose(self, paths: Sequence[str], most: int) -> Iterator[np.ndarray]:
        """Each image's (R, 4) best proposals."""
        own = self._network.rpn.settings
        candidates = max(own.test_candidates, 6 * most)
        limits = replace(own, test_candidates=candidates, test_proposals=most)
        for shown in self._show_each(paths, "Proposing"):
            with self._running("rpn") as network:
                features = network.features(*self._upload([shown]))
                anchors, sizes = network.rpn.anchors(features), [shown.pixels.shape[:2]]
                (found,) = network.rpn.propose(features, anchors, sizes, limits)
            yield shown.in_own_pixels(found.boxes.cpu().numpy())

    def _each(self, pictures: Sequence[object]) -> Iterator[Detections]:
        """Only images of one size share a batch, since padding would change the results."""
        shown = prefetch(self._show, pictures, workers=1 if len(pictures) > 1 else 0)
        room = _GPU_BATCH_PIXELS if self._compute.device.type == "cuda" else 0
        for (height, width, _), alike in itertools.groupby(shown, lambda own: own.pixels.shape):
            count = max(room // (height * width), 1)
            while batch := list(itertools.islice(alike, count)):
                yield from self._detect(batch)

    def _tiled(self, pixels: np.ndarray, tile: int) -> Detections:
        regions = tiles.windows((pixels.shape[1], len(pixels)), tile)
        found = self._each([pixels[top:bottom, left:right] for left, top, right, bottom in regions])
        return tiles.merge(list(found), regions, tile, self._network.settings.head.nms_iou)

    def _show_each(self, paths: Sequence[str], doing: str) -> Iterable["_Shown"]:
        return track(prefetch(self._show, paths, workers=1), doing, len(paths))

    def _show(self, picture: object) -> "_Shown":
        pixels, wanted = _pixels(picture), self._network.settings.input
        size = (pixels.shape[1], pixels.shape[0])
        fitted = images.fitted_size(size, wanted.image_size, wanted.max_size)
        return _Shown(images.resize(pixels, fitted), size)

    def _detect(self, batch: list["_Shown"], rois: np.ndarray | None = None) -> list[Detections]:
        """`rois` are the (R, 4) stored proposals of a batch of one."""
        device = self._compute.device
        proposals = None if rois is None else [torch.tensor(rois / batch[0].scale, device=device)]
        with self._running("head", *(["rpn"] if rois is None else [])) as network:
            found = network.detect(*self._upload(batch), proposals)
        columns = ([column.cpu().numpy() for column in own] for own in found)
        return [
            Detections(shown.in_own_pixels(corners), scores, labels)
            for shown, (corners, scores, labels) in zip(batch, columns, strict=True)
        ]

    def _upload(self, batch: list["_Shown"]) -> tuple[torch.Tensor, Sizes]:
        pixels = torch.from_numpy(np.stack([own.pixels for own in batch]))
        return pixels.to(self._compute.device), [pixels.shape[1:3]] * len(batch)

    @contextmanager
    def _running(self, *needed: str) -> Iterator[Network]:
        self._model.require(*needed)
        with torch.no_grad(), self._compute.autocast():
            yield self._network.eval()


class _Shown(NamedTuple):
    pixels: np.ndarray  # as the network takes them
    size: Size  # the picture's own

    @property
    def scale(self) -> np.ndarray:
        """(4,) factors from boxes on `pixels` to boxes on the picture."""
        return np.tile(np.divide(self.size, self.pixels.shape[1::-1], dtype=np.float32), 2)

    def in_own_pixels(self, corners: np.ndarray) -> np.ndarray:
        return boxes.clip(corners * self.scale, *self.size)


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
