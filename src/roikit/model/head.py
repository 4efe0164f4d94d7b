"""The second stage: it names each RoI and refines its box."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import batched_nms

from roikit import boxes
from roikit.model.features import Features
from roikit.model.pool import pool
from roikit.model.tails import Tail
from roikit.model.truth import Lesson, Truth
from roikit.settings.model import HeadSettings, RoiSettings
from roikit.targets.match import match
from roikit.targets.sample import sample_rois

MIN_DETECTION_SIZE = 0.01


class Found(NamedTuple):
    boxes: Tensor  # (N, 4)
    scores: Tensor  # (N,) falling
    labels: Tensor  # (N,) classes, from 0


class Head(nn.Module):
    """Scores K classes and the background, which comes first."""

    means: Tensor
    stds: Tensor

    def __init__(self, tail: Tail, classes: int, settings: HeadSettings, rois: RoiSettings) -> None:
        super().__init__()
        self.settings, self.roi_settings = settings, rois
        self.tail, width = tail, tail.width
        box_sets = classes if settings.class_specific_boxes else 1
        self.scores = nn.Linear(width, 1 + classes)
        self.deltas = nn.Linear(width, 4 * box_sets)
        self.reset_outputs()
        # Deltas are learnt in units of these, which a model file keeps beside the weights.
        self.register_buffer("means", torch.tensor(rois.target_means).repeat(classes, 1))
        self.register_buffer("stds", torch.tensor(rois.target_stds).repeat(classes, 1))

    def reset_outputs(self) -> None:
        for layer, deviation in ((self.scores, 0.01), (self.deltas, 0.001)):
            nn.init.normal_(layer.weight, std=deviation)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Features, rois: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Each image's (r, 4) RoIs -> (R, 1 + K) logits and (R, K, 4) deltas, all images joined."""
        image = [torch.full_like(own[:, 0], i, dtype=torch.long) for i, own in enumerate(rois)]
        return self.read(pool(features, torch.cat(list(rois)), torch.cat(image), self.settings))

    def read(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """The same, from (R, P, P, C) pooled features."""
        hidden = self.tail(pooled)
        normalised = self.deltas(hidden).float().unflatten(1, (self.deltas.out_features // 4, 4))
        return self.scores(hidden).float(), normalised * self.stds + self.means

    def lesson(self, proposals: Tensor, truth: Truth) -> Lesson:
        """Sample from (R, 4) proposals and the objects themselves, which carry early training."""
        rois = torch.cat([proposals, truth.boxes])
        matched = match(boxes.iou(truth.boxes, rois))
        chosen = sample_rois(rois, matched, truth.ignored, self.roi_settings, truth.rng)
        sampled, labels = rois[chosen.indices], truth.labels[chosen.objects]
        deltas = boxes.encode(sampled[: len(labels)], truth.boxes[chosen.objects])
        return Lesson(sampled, labels, (deltas - self.means[labels]) / self.stds[labels])

    def losses(self, features: Features, lessons: Sequence[Lesson]) -> dict[str, Tensor]:
        """Means over the images of each one's own normalised loss."""
        logits, deltas = self(features, [lesson.rois for lesson in lessons])
        counts = [len(lesson.rois) for lesson in lessons]
        class_losses, box_losses = [], []
        for lesson, own_logits, own_deltas in zip(
            lessons, logits.split(counts), deltas.split(counts), strict=True
        ):
            background = len(lesson.rois) - len(lesson.labels)
            wanted = F.pad(lesson.labels + 1, (0, background))
            wrong = F.cross_entropy(own_logits, wanted, reduction="sum")
            class_losses.append(wrong / max(len(wanted), 1))
            box_losses.append(self._box_loss(lesson, own_deltas))
        return {"class": torch.stack(class_losses).mean(), "box": torch.stack(box_losses).mean()}

    def _box_loss(self, lesson: Lesson, deltas: Tensor) -> Tensor:
        found = len(lesson.labels)
        predicted = deltas[torch.arange(found, device=deltas.device), lesson.labels]
        error = (predicted - self.means[lesson.labels]) / self.stds[lesson.labels] - lesson.targets
        if self.settings.box_loss == "l1":
            return error.abs().sum() / max(4 * found, 1)
        smooth = F.smooth_l1_loss(error, torch.zeros_like(error), reduction="sum")
        return smooth / max(len(lesson.rois), 1)

    def select(self, rois: Tensor, logits: Tensor, deltas: Tensor, size: Sequence[int]) -> Found:
        """Detections in one image of (height, width) `size`, from what `forward` gave for it."""
        settings = self.settings
        scores = logits.softmax(dim=1)[:, 1:]
        roi, labels = torch.where(scores > settings.score_floor)
        found = boxes.extend(boxes.decode(rois[roi], deltas[roi, labels]), settings.decode_offset)
        found = boxes.clip(found, size[1], size[0])
        large = (boxes.sides(found) >= MIN_DETECTION_SIZE).all(dim=1)
        found, scores, labels = found[large], scores[roi, labels][large], labels[large]
        best = batched_nms(found, scores, labels, settings.nms_iou)[: settings.max_detections]
        return Found(found[best], scores[best], labels[best])
