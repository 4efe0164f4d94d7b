"""Faster R-CNN, from uint8 pixels to losses or detections."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from roikit.model.backbone import Backbone
from roikit.model.backbone.trunks import Weights, build_trunk
from roikit.model.box_heads import LastStageHead, build_box_head
from roikit.model.features import Features
from roikit.model.roi_head import RoiHead
from roikit.model.rpn import Rpn
from roikit.model.structures import Detections, GroundTruth, ImageSizes
from roikit.settings.model import ModelSettings


class FasterRCNN(nn.Module):
    """Its three parts are `backbone`, `rpn` and `head`. Images are (B, H, W, 3) uint8 RGB."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self, settings: ModelSettings, num_classes: int, trunk_weights: Weights | None = None
    ) -> None:
        super().__init__()
        self.settings = settings
        trunk = build_trunk(settings.backbone, trunk_weights)
        self.backbone = Backbone(trunk, settings.backbone)
        self.rpn = Rpn(self.backbone.channels, self.backbone.strides, settings.rpn)
        box_head = build_box_head(trunk, self.backbone.channels, settings.head, trunk_weights)
        self.head = RoiHead(box_head, num_classes, settings.head, settings.rois)
        for name in ("pixel_mean", "pixel_std"):
            values = torch.tensor(getattr(settings.input, name))
            self.register_buffer(name, values, persistent=False)
        self._always_frozen = {
            name for name, parameter in self.named_parameters() if not parameter.requires_grad
        }

    def forward(
        self,
        images: Tensor,
        image_sizes: ImageSizes,
        ground_truth: Sequence[GroundTruth],
        parts: Collection[str] = ("rpn", "head"),
    ) -> dict[str, Tensor]:
        """The losses of `parts`, by name."""
        features = self.extract_features(images, image_sizes)
        stored_targets = [truth.roi_targets for truth in ground_truth if truth.roi_targets]
        losses: dict[str, Tensor] = {}
        if "rpn" in parts:
            # On stored proposals the RPN may not change the backbone: that is plain Fast R-CNN.
            rpn_features = features.detach() if stored_targets else features
            losses |= self.rpn.losses(rpn_features, ground_truth)
        if "head" in parts:
            targets = stored_targets or self.head.sample(self.rpn.propose(features), ground_truth)
            losses |= self.head.losses(features, targets)
        return losses

    def detect(
        self, images: Tensor, image_sizes: ImageSizes, rois: list[Tensor] | None = None
    ) -> list[Detections]:
        """Each image's detections, from the RPN's proposals or else from its (R, 4) `rois`."""
        features = self.extract_features(images, image_sizes)
        if rois is None:
            rois = [proposals.boxes for proposals in self.rpn.propose(features)]
        return self.head.detect(features, rois)

    def extract_features(self, images: Tensor, image_sizes: ImageSizes) -> Features:
        """The backbone's feature maps."""
        features = self.backbone(self._normalise_and_pad(images, image_sizes))
        return replace(features, image_sizes=image_sizes)

    def train_only(self, parts: Collection[str]) -> None:
        """Freeze all but `parts`, such as "rpn". What the settings freeze stays frozen."""
        for part_name, part in self.named_children():
            for name, parameter in part.named_parameters(prefix=part_name):
                parameter.requires_grad_(part_name in parts and name not in self._always_frozen)

    def trunk_parameters(self) -> set[nn.Parameter]:
        """The parameters of the pretrained classifier, wherever in the detector they run."""
        parameters = set(self.backbone.trunk.parameters())
        if isinstance(self.head.tail, LastStageHead):
            parameters.update(self.head.tail.parameters())
        return parameters

    def _normalise_and_pad(self, images: Tensor, image_sizes: ImageSizes) -> Tensor:
        """(B, 3, H', W') float32, with zeros beyond each image."""
        batch_size, height, width, _ = images.shape
        multiple = self.settings.input.pad_to
        shape = (batch_size, height + -height % multiple, width + -width % multiple, 3)
        batch = self.pixel_mean.new_zeros(shape)
        for padded, image, (rows, columns) in zip(batch, images, image_sizes, strict=True):
            padded[:rows, :columns] = (image[:rows, :columns] - self.pixel_mean) / self.pixel_std
        return batch.permute(0, 3, 1, 2)
