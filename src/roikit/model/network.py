"""Faster R-CNN, from uint8 pixels to losses or detections."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from roikit.model.backbone import Backbone
from roikit.model.features import Features
from roikit.model.head import Found, Head
from roikit.model.rpn import Rpn
from roikit.model.truth import Truth
from roikit.settings.model import ModelSettings

Sizes = Sequence[Sequence[int]]
"""Each image's height and width before padding."""


class Network(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        settings: ModelSettings,
        classes: int,
        trunk_weights: Mapping[str, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = Backbone(settings.backbone, trunk_weights)
        self.rpn = Rpn(self.backbone.channels, self.backbone.strides, settings.rpn)
        self.head = Head(self.backbone.channels, classes, settings.head, settings.rois)
        self.register_buffer("mean", torch.tensor(settings.input.pixel_mean), persistent=False)
        self.register_buffer("std", torch.tensor(settings.input.pixel_std), persistent=False)

    def forward(self, images: Tensor, sizes: Sizes, truths: Sequence[Truth]) -> dict[str, Tensor]:
        """The losses for (B, H, W, 3) uint8 `images`."""
        features = self.features(images, sizes)
        anchors = self.rpn.anchors(features)
        proposals = self.rpn.propose(features, anchors, sizes)
        lessons = [self.head.lesson(*pair) for pair in zip(proposals, truths, strict=True)]
        return self.rpn.losses(features, anchors, sizes, truths) | self.head.losses(
            features, lessons
        )

    def detect(self, images: Tensor, sizes: Sizes) -> list[Found]:
        """What is in each of (B, H, W, 3) uint8 `images`, in their pixels."""
        features = self.features(images, sizes)
        proposals = self.rpn.propose(features, self.rpn.anchors(features), sizes)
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
