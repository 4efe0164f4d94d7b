"""Faster R-CNN as an ordinary `nn.Module`, for a training loop of the user's own."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from roikit import boxes, images
from roikit.batches import Batch
from roikit.errors import SettingsError
from roikit.inference import Detector
from roikit.inference.model_file import Model
from roikit.inference.predictor import Predictor
from roikit.model.network import LossFunction
from roikit.model.structures import GroundTruth
from roikit.runtime.compute import Compute
from roikit.settings.flat import apply, flatten, overlay
from roikit.settings.model import ModelSettings
from roikit.settings.options import make_section, reject_unknown
from roikit.settings.presets import preset as preset_values
from roikit.settings.training import ComputeSettings, Precision, Settings
from roikit.training.planning.initial_weights import read_initial_weights

Target = Mapping[str, Tensor]
_RUN_SETTINGS = ("weights", "transformer_weights", "seed")


class FasterRCNN(nn.Module):
    """In training it returns a dict of losses, and in `eval()` a dict for each image.

    It takes a `Batch`, whose labels count from 0; or as torchvision does, a list of (3, H, W)
    images and a list of targets, whose labels count from 1. Detections count as their input does.
    """

    def __init__(
        self,
        preset: str,
        classes: Sequence[str],
        *,
        backbone: nn.Module | None = None,
        loss: LossFunction | None = None,
        **settings: Any,
    ) -> None:
        if isinstance(classes, str) or not classes:
            raise SettingsError(f"classes must be a list of names, not {classes!r}")
        reject_unknown(settings, [*flatten(ModelSettings()), *_RUN_SETTINGS])
        given = {"preset": preset, **settings}
        weights = read_initial_weights(given, preset, backbone=backbone)
        resolved = apply(Settings(), overlay(preset_values(preset), weights.merge_settings(given)))
        with torch.random.fork_rng(devices=[]):
            network = weights.build_network(resolved, tuple(classes))
        self._adopt(Model(network, tuple(classes)), loss)

    @classmethod
    def from_detector(cls, detector: Detector, loss: LossFunction | None = None) -> Self:
        """A copy of the detector's network, in training mode."""
        module = cls.__new__(cls)
        module._adopt(copy.deepcopy(detector.predictor.model), loss)
        return module

    def to_detector(self, device: str = "auto", precision: Precision = "auto") -> Detector:
        """A detector with a copy of the present weights."""
        compute = make_section(ComputeSettings, {"device": device, "precision": precision})
        return Detector(Predictor(copy.deepcopy(self._model), Compute.choose(compute)))

    def _adopt(self, model: Model, loss: LossFunction | None) -> None:
        super().__init__()
        self._model, self.classes, self.network = model, model.classes, model.network
        self.network.loss = loss
        self.network.train_only(("backbone", "rpn", "head"))
        self.train()

    def forward(
        self, images: Batch | Sequence[Tensor], targets: Sequence[Target] | None = None
    ) -> dict[str, Tensor] | list[dict[str, Tensor]]:
        if isinstance(images, Batch):
            first_label, (resized, targets) = 0, self._unpacked(images)
            sizes = [image.shape[:2] for image in resized]
        else:
            first_label, resized = 1, list(map(self._resized, images))
            sizes = [image.shape[1:] for image in images]
        scales = [
            image.new_tensor(np.divide(image.shape[:2], size)[[1, 0, 1, 0]])
            for image, size in zip(resized, sizes, strict=True)
        ]
        if not self.training:
            pairs = zip(resized, scales, strict=True)
            return [self._detect(image, scale, first_label) for image, scale in pairs]
        if targets is None or len(targets) != len(resized):
            raise ValueError("in training, each image needs a target; to detect, call eval()")
        return self.network(*_padded(resized), self._ground_truth(targets, scales, first_label))

    def _unpacked(self, batch: Batch) -> tuple[list[Tensor], list[Target]]:
        """Each image's unpadded (h, w, 3) pixels and its target, on the network's device."""
        device = self.network.pixel_mean.device
        pixels = torch.as_tensor(batch.images, device=device).float()
        unpadded = [pixels[row, :height, :width] for row, (height, width) in enumerate(batch.sizes)]
        columns = {"boxes": batch.boxes, "labels": batch.labels, "iscrowd": batch.ignored}
        return unpadded, [
            {name: torch.as_tensor(column[row], device=device) for name, column in columns.items()}
            for row in range(len(pixels))
        ]

    def _resized(self, image: Tensor) -> Tensor:
        """(h, w, 3) float32 from 0 to 255, at the network's size."""
        if not isinstance(image, Tensor) or image.ndim != 3 or len(image) != 3:
            actual = tuple(image.shape) if hasattr(image, "shape") else type(image).__name__
            raise ValueError(f"an image must be a (3, H, W) tensor, not {actual}")
        if image.is_floating_point() and not -0.1 <= image.min() <= image.max() <= 1.1:
            raise ValueError("a float image runs from 0 to 1; the network normalises it itself")
        pixels = image.as_subclass(Tensor).float() * (255 if image.is_floating_point() else 1)
        inputs, size = self.network.settings.input, (image.shape[2], image.shape[1])
        width, height = images.fitted_size(size, inputs.image_size, inputs.max_size)
        skips_pixels = size[0] >= 2 * width
        pixels = F.interpolate(
            pixels[None], (height, width), mode="bilinear", antialias=skips_pixels
        )
        return pixels[0].permute(1, 2, 0)

    def _detect(self, image: Tensor, scale: Tensor, first_label: int) -> dict[str, Tensor]:
        ((corners, scores, labels),) = self.network.detect(image[None])
        return {"boxes": corners / scale, "scores": scores, "labels": labels + first_label}

    def _ground_truth(
        self, targets: Sequence[Target], scales: list[Tensor], first_label: int
    ) -> GroundTruth:
        columns = []
        for target, scale in zip(targets, scales, strict=True):
            corners = target["boxes"].as_subclass(Tensor).reshape(-1, 4) * scale
            labels = target["labels"].long() - first_label
            if getattr(getattr(target["boxes"], "format", None), "name", "XYXY") != "XYXY":
                raise ValueError(f"boxes must be in the format XYXY, not {target['boxes'].format}")  # type: ignore[attr-defined]
            if len(labels) != len(corners) or not (boxes.sides(corners) > 0).all():
                raise ValueError("a target needs (G, 4) boxes as x1 < x2, y1 < y2, and (G,) labels")
            if ((labels < 0) | (labels >= len(self.classes))).any():
                last = len(self.classes) - 1 + first_label
                raise ValueError(f"labels run from {first_label} to {last}: {target['labels']}")
            is_ignored = target.get("iscrowd", torch.zeros_like(labels)).bool()
            if len(is_ignored) != len(labels):  # torchvision's transforms leave it unfiltered
                is_ignored = torch.zeros_like(labels).bool()
            columns.append((corners.float(), labels, ~is_ignored, is_ignored))
        # One slot more, so that a batch of backgrounds has any.
        padded = (
            pad_sequence([*rows, rows[0].new_zeros(1, *rows[0].shape[1:])], batch_first=True)[:-1]
            for rows in zip(*columns, strict=True)
        )
        corners, labels, is_object, is_ignored = padded
        seeds = torch.randint(2**31, (len(targets),)).to(labels.device)
        return GroundTruth(corners, labels, is_object, is_ignored, seeds)


def _padded(pixels: list[Tensor]) -> tuple[Tensor, Tensor]:
    """(B, H, W, 3) images, and their (B, 2) heights and widths."""
    sizes = np.array([image.shape[:2] for image in pixels])
    height, width = sizes.max(axis=0)
    pads = [(0, 0, 0, width - image.shape[1], 0, height - image.shape[0]) for image in pixels]
    return torch.stack(list(map(F.pad, pixels, pads))), torch.as_tensor(sizes).to(pixels[0].device)
