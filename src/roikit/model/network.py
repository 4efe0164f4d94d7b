"""Faster R-CNN, from uint8 pixels to losses or detections."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from roikit.model.backbone import Backbone
from roikit.model.features import Features
from roikit.model.head import Found, Head
from roikit.model.rpn import Rpn, Sizes
from roikit.model.tails import build_tail
from roikit.model.trunks import Weights, build_trunk
from roikit.model.truth import Truth
from roikit.settings.model import ModelSettings


class Network(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(
        self, settings: ModelSettings, classes: int, trunk_weights: Weights | None = None
    ) -> None:
        super().__init__()
        self.settings = settings
        trunk = build_trunk(settings.backbone, trunk_weights)
        self.backbone = Backbone(trunk, settings.backbone)
        self.rpn = Rpn(self.backbone.channels, self.backbone.strides, settings.rpn)
        tail = build_tail(trunk, self.backbone.channels, settings.head, trunk_weights)
        self.head = Head(tail, classes, settings.head, settings.rois)
        self.register_buffer("mean", torch.tensor(settings.input.pixel_mean), persistent=False)
        self.register_buffer("std", torch.tensor(settings.input.pixel_std), persistent=False)
        self._trainable = {name for name, own in self.named_parameters() if own.requires_grad}

    def train_only(self, parts: Collection[str]) -> None:
        """Freeze all but `parts`, such as "rpn". What the settings freeze stays frozen."""
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(name in self._trainable and name.partition(".")[0] in parts)

    def forward(
        self,
        images: Tensor,
        sizes: Sizes,
        truths: Sequence[Truth],
        parts: Collection[str] = ("rpn", "head"),
    ) -> dict[str, Tensor]:
        """The losses of `parts` for (B, H, W, 3) uint8 `images`."""
        features = self.features(images, sizes)
        anchors = self.rpn.anchors(features)
        stored = [truth.lesson for truth in truths if truth.lesson]
        losses: dict[str, Tensor] = {}
        if "rpn" in parts:
            # Beside stored proposals the RPN only looks on, so the rest is plain Fast R-CNN.
            seen = features.detached() if stored else features
            losses |= self.rpn.losses(seen, anchors, sizes, truths)
        if "head" in parts:
            lessons = stored
            if not stored:
                each = zip(self.rpn.propose(features, anchors, sizes), truths, strict=True)
                lessons = [self.head.lesson(proposed.boxes, truth) for proposed, truth in each]
            losses |= self.head.losses(features, lessons)
        return losses

    def detect(
        self, images: Tensor, sizes: Sizes, proposals: Sequence[Tensor] | None = None
    ) -> list[Found]:
        """What is in each of (B, H, W, 3) uint8 `images`, in their pixels."""
        features = self.features(images, sizes)
        if proposals is None:
            anchors = self.rpn.anchors(features)
            proposals = [own.boxes for own in self.rpn.propose(features, anchors, sizes)]
        logits, deltas = self.head(features, proposals)
        counts = [len(own) for own in proposals]
        each = zip(proposals, logits.split(counts), deltas.split(counts), sizes, strict=True)
        return [self.head.select(*outputs) for outputs in each]

    def features(self, images: Tensor, sizes: Sizes) -> Features:
        count, height, width, _ = images.shape
        multiple = self.settings.input.pad_to
        padded = (count, height + -height % multiple, width + -width % multiple, 3)
        normalised = self.mean.new_zeros(padded)
        for page, image, (rows, columns) in zip(normalised, images, sizes, strict=True):
            page[:rows, :columns] = (image[:rows, :columns] - self.mean) / self.std
        features: Features = self.backbone(normalised.permute(0, 3, 1, 2))
        return features
