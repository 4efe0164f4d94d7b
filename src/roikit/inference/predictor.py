"""Running a model on images. `Detector` is its public face; the rest of roikit calls this."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from roikit import boxes, images
from roikit.detections import Detections
from roikit.images import Size
from roikit.inference import tiles
from roikit.inference.model_file import Model
from roikit.model.faster_rcnn import FasterRCNN
from roikit.model.structures import ImageSizes
from roikit.roidb import RoiDB
from roikit.roidb.provenance import Provenance
from roikit.runtime.compute import Compute
from roikit.utils.console import track
from roikit.utils.files import StrPath
from roikit.utils.threads import prefetch

ImageSource = StrPath | np.ndarray | Image.Image

# The pixels in one pass. A CPU takes one image at a time: that already fills it, and with more its
# kernels round differently, so that an image's result would depend on the others in the list.
_GPU_BATCH_PIXELS = 8_000_000
_CANDIDATES_PER_PROPOSAL = 6  # before NMS, as in the paper


class _ResizedImage(NamedTuple):
    pixels: np.ndarray  # (h, w, 3) uint8, at the network's input size
    original_size: Size

    @property
    def scale(self) -> np.ndarray:
        """(4,) factors from boxes on `pixels` to boxes on the original image."""
        resized_size = self.pixels.shape[1::-1]
        return np.tile(np.divide(self.original_size, resized_size, dtype=np.float32), 2)

    def to_original(self, resized_boxes: np.ndarray) -> np.ndarray:
        return boxes.clip(resized_boxes * self.scale, *self.original_size)


class Predictor:
    """A model on its device. Results are in each image's own pixels, down to the lowest score."""

    def __init__(self, model: Model, compute: Compute) -> None:
        self.model = model
        self.compute = compute
        self.network = compute.place(model.network)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.classes

    @property
    def provenance(self) -> Provenance:
        return self.model.provenance

    def detect(self, sources: Sequence[ImageSource]) -> Iterator[Detections]:
        """Each image's detections. Only equal sizes share a batch, as padding changes results."""
        resized = prefetch(self._resize, sources, workers=1 if len(sources) > 1 else 0)
        batch_pixels = _GPU_BATCH_PIXELS if self.compute.device.type == "cuda" else 0
        for (height, width, _), same_size in itertools.groupby(resized, _shape):
            batch_size = max(batch_pixels // (height * width), 1)
            while batch := list(itertools.islice(same_size, batch_size)):
                yield from self._detect_batch(batch)

    def detect_tiled(self, source: ImageSource, tile: int) -> Detections:
        """One image's detections, merged from overlapping squares of `tile` pixels."""
        pixels = _as_pixels(source)
        windows = tiles.windows((pixels.shape[1], pixels.shape[0]), tile)
        crops = [pixels[top:bottom, left:right] for left, top, right, bottom in windows]
        nms_iou = self.network.settings.head.nms_iou
        return tiles.merge(list(self.detect(crops)), windows, tile, nms_iou)

    def detect_dataset(self, db: RoiDB) -> Iterator[Detections]:
        """Each image's detections, on its stored proposals if it has any.

        Images go one at a time, so that sharding a dataset changes no result.
        """
        for row, image in enumerate(self._resize_with_progress(db.paths, "Detecting")):
            stored = db.proposals[row].boxes if db.proposals else None
            yield from self._detect_batch([image], stored)

    def propose(self, paths: Sequence[str], count: int) -> Iterator[np.ndarray]:
        """Each image's (R, 4) best proposals, at most `count`."""
        settings = self.network.rpn.settings
        candidates = max(settings.test_candidates, _CANDIDATES_PER_PROPOSAL * count)
        settings = replace(settings, test_candidates=candidates, test_proposals=count)
        for image in self._resize_with_progress(paths, "Proposing"):
            with self.inference_mode("rpn") as network:
                features = network.extract_features(*self._to_device([image]))
                (proposals,) = network.rpn.propose(features, settings)
            yield image.to_original(proposals.boxes.cpu().numpy())

    @contextmanager
    def inference_mode(self, *parts: str) -> Iterator[FasterRCNN]:
        """Yield the network, ready to run. `parts` ("rpn", "head") must have been trained."""
        self.model.require(*parts)
        with torch.no_grad(), self.compute.autocast():
            yield self.network.eval()

    def _resize(self, source: ImageSource) -> _ResizedImage:
        pixels, settings = _as_pixels(source), self.network.settings.input
        size = (pixels.shape[1], pixels.shape[0])
        input_size = images.fitted_size(size, settings.image_size, settings.max_size)
        return _ResizedImage(images.resize(pixels, input_size), size)

    def _resize_with_progress(self, paths: Sequence[str], title: str) -> Iterable[_ResizedImage]:
        return track(prefetch(self._resize, paths, workers=1), title, len(paths))

    def _detect_batch(
        self, batch: list[_ResizedImage], stored: np.ndarray | None = None
    ) -> Iterator[Detections]:
        """Detections for images of one size. `stored` is the (R, 4) proposals of a lone image."""
        proposals, parts = None, ["head", "rpn"]
        if stored is not None:
            proposals = [torch.tensor(stored / batch[0].scale, device=self.compute.device)]
            parts = ["head"]
        with self.inference_mode(*parts) as network:
            results = network.detect(*self._to_device(batch), proposals)
        for image, result in zip(batch, results, strict=True):
            resized_boxes, scores, labels = (tensor.cpu().numpy() for tensor in result)
            yield Detections(image.to_original(resized_boxes), scores, labels)

    def _to_device(self, batch: list[_ResizedImage]) -> tuple[torch.Tensor, ImageSizes]:
        pixels = torch.from_numpy(np.stack([image.pixels for image in batch]))
        return pixels.to(self.compute.device), [pixels.shape[1:3]] * len(batch)


def _shape(image: _ResizedImage) -> tuple[int, ...]:
    return image.pixels.shape


def _as_pixels(source: object) -> np.ndarray:
    """(H, W, 3) uint8 RGB from a path, a PIL image or an array."""
    if isinstance(source, str | os.PathLike):
        return images.decode(source)
    if isinstance(source, Image.Image):
        return images.from_pil(source)
    if not isinstance(source, np.ndarray):
        raise TypeError(f"expected a path, an array or a PIL image, not {type(source).__name__}")
    if source.dtype != np.uint8 or source.shape[2:] != (3,) or source.size == 0:
        actual = f"{source.dtype} of shape {source.shape}"
        raise ValueError(f"expected uint8 RGB pixels of shape (H, W, 3), not {actual}")
    return np.ascontiguousarray(source)
