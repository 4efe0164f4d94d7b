"""Faster R-CNN, from uint8 pixels to losses or detections."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from roikit.model.backbone import Backbone
from roikit.model.backbone.dropout import drop_features
from roikit.model.backbone.trunks import Weights, build_trunk
from roikit.model.box_heads import LastStageHead, build_box_head
from roikit.model.features import Features
from roikit.model.roi_head import RoiHead
from roikit.model.rpn import Rpn
from roikit.model.structures import Detections, GroundTruth, ImageSizes
from roikit.settings.model import HeadSettings, ModelSettings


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
        self.backbone = Backbone(trunk, settings.backbone, settings.input)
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
        cached_maps: list[Tensor] | None = None,
        parts: Collection[str] = ("rpn", "head"),
    ) -> dict[str, Tensor]:
        """The losses of `parts`, by name. `cached_maps` are the neck's first inputs."""
        maps = self._neck_inputs(images, image_sizes, cached_maps)
        maps = drop_features(maps, self.settings.backbone, [truth.rng for truth in ground_truth])
        features = self._as_features(self.backbone.neck(maps), images, image_sizes)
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
        self,
        images: Tensor,
        image_sizes: ImageSizes,
        rois: list[Tensor] | None = None,
        settings: HeadSettings | None = None,
    ) -> list[Detections]:
        """Each image's detections, from the RPN's proposals or else from its (R, 4) `rois`."""
        features = self.extract_features(images, image_sizes)
        if rois is None:
            rois = [proposals.boxes for proposals in self.rpn.propose(features)]
        return self.head.detect(features, rois, settings)

    def extract_features(self, images: Tensor, image_sizes: ImageSizes) -> Features:
        """The backbone's feature maps."""
        maps = self.backbone(self.normalise_and_pad(images, image_sizes))
        return self._as_features(maps, images, image_sizes)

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

    def normalise_and_pad(self, images: Tensor, image_sizes: ImageSizes) -> Tensor:
        """(B, 3, H', W') float32, with zeros beyond each image."""
        batch = self.pixel_mean.new_zeros((len(images), *self._padded_size(images), 3))
        for padded, image, (rows, columns) in zip(batch, images, image_sizes, strict=True):
            padded[:rows, :columns] = (image[:rows, :columns] - self.pixel_mean) / self.pixel_std
        return batch.permute(0, 3, 1, 2)

    def _neck_inputs(
        self, images: Tensor, image_sizes: ImageSizes, cached_maps: list[Tensor] | None
    ) -> list[Tensor]:
        """The maps that the neck reads. A cache holds the tokens, and a frozen trunk's stages."""
        if cached_maps and self.settings.backbone.is_trunk_frozen:
            return cached_maps
        batch = self.normalise_and_pad(images, image_sizes)
        if cached_maps:
            return [*cached_maps, *self.backbone.trunk(batch)]
        return self.backbone.neck_inputs(batch)

    def _as_features(self, maps: list[Tensor], images: Tensor, image_sizes: ImageSizes) -> Features:
        return Features(maps, self.backbone.strides, self._padded_size(images), image_sizes)

    def _padded_size(self, images: Tensor) -> tuple[int, int]:
        (height, width), multiple = images.shape[1:3], self.settings.input.pad_to
        return height + -height % multiple, width + -width % multiple
