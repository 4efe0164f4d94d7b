"""Faster R-CNN, from uint8 pixels to losses or detections."""

import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from roikit.errors import SettingsError
from roikit.model.backbone import Backbone
from roikit.model.backbone.dropout import drop_features
from roikit.model.backbone.trunks import Weights, build_trunk
from roikit.model.batch_ops import integers
from roikit.model.box_heads import LastStageHead, build_box_head
from roikit.model.features import Features
from roikit.model.roi_head import RoiHead, suppress
from roikit.model.rpn import Rpn
from roikit.model.structures import Candidates, Detections, GroundTruth, Outputs, RoiTargets
from roikit.settings.model import ModelSettings

LossFunction = Callable[[dict[str, Tensor], Outputs], Mapping[str, Tensor]]


class Network(nn.Module):
    """Faster R-CNN, in three parts: `backbone`, `rpn` and `head`.

    Images are (B, H, W, 3) RGB from 0 to 255. Their (B, 2) `image_sizes` are heights and widths
    before padding; without them, no image is padded.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self,
        settings: ModelSettings,
        num_classes: int,
        trunk_weights: Weights | None = None,
        custom_trunk: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.loss: LossFunction | None = None  # if it is a module, its parameters train too
        trunk = build_trunk(settings.backbone, trunk_weights, custom_trunk)
        self.backbone = Backbone(trunk, settings.backbone, settings.input)
        self.rpn = Rpn(self.backbone.channels, settings.backbone, settings.rpn)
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
        image_sizes: Tensor,
        truth: GroundTruth,
        stored_rois: RoiTargets | None = None,
        cached_maps: list[Tensor] | None = None,
        parts: Collection[str] = ("rpn", "head"),
    ) -> dict[str, Tensor]:
        """The losses of `parts`, by name. `cached_maps` are the neck's first inputs."""
        maps = self._neck_inputs(images, image_sizes, cached_maps)
        maps = drop_features(maps, self.settings.backbone, truth.seeds)
        features = self._as_features(self.backbone.neck(maps), images, image_sizes)
        losses, rpn, head = dict[str, Tensor](), None, None
        if "rpn" in parts:
            # On stored proposals the RPN may not change the backbone: that is plain Fast R-CNN.
            rpn = self.rpn.predictions(features.detach() if stored_rois else features, truth)
            losses |= self.rpn.losses(rpn)
        if "head" in parts:
            targets = stored_rois or self.head.sample(self.rpn.propose(features), truth)
            head = self.head.predictions(features, targets)
            losses |= self.head.losses(head)
        if self.loss is not None:
            losses |= _checked(
                self.loss, self.loss(dict(losses), Outputs(features.maps, rpn, head))
            )
        return losses

    def train(self, mode: bool = True) -> Self:
        """Set the mode. A batch norm whose weights are frozen keeps its statistics."""
        super().train(mode)
        for norm in self.backbone.modules():
            if isinstance(norm, nn.BatchNorm2d):
                is_frozen = norm.affine and not norm.weight.requires_grad
                norm.train(mode and self.settings.backbone.train_norms and not is_frozen)
        return self

    def detect(self, images: Tensor, rois: Tensor | None = None) -> list[Detections]:
        """Each image's detections, from the RPN's proposals or else from (B, R, 4) `rois`."""
        return suppress(self.candidates(images, rois), self.settings.head)

    def candidates(self, images: Tensor, rois: Tensor | None = None) -> Candidates:
        """The boxes and scores before NMS. On a GPU, their shapes follow the images' alone."""
        features = self.extract_features(images)
        if rois is not None:
            return self.head.candidates(features, rois, torch.ones_like(rois[..., 0]).bool())
        proposals = self.rpn.propose(features)
        return self.head.candidates(features, proposals.boxes, proposals.valid)

    def extract_features(self, images: Tensor, image_sizes: Tensor | None = None) -> Features:
        """The backbone's feature maps."""
        maps = self.backbone(self.normalise_and_pad(images, image_sizes))
        if image_sizes is None:
            image_sizes = integers(images.shape[1:3], images.device).expand(images.shape[0], 2)
        return self._as_features(maps, images, image_sizes)

    def train_only(self, parts: Collection[str], with_transformer: bool = False) -> None:
        """Freeze all but `parts`, such as "rpn". What the settings freeze stays frozen."""
        for part_name in ("backbone", "rpn", "head"):
            part = self.get_submodule(part_name)
            for name, parameter in part.named_parameters(prefix=part_name):
                parameter.requires_grad_(part_name in parts and name not in self._always_frozen)
        if with_transformer and "backbone" in parts and self.backbone.transformer:
            for parameter in itertools.chain(*self.backbone.transformer.layers()):
                parameter.requires_grad_(True)
        self.train(self.training)

    def trunk_parameters(self) -> set[nn.Parameter]:
        """The parameters of the pretrained classifier, wherever in the detector they run."""
        parameters = set(self.backbone.trunk.parameters())
        if isinstance(self.head.tail, LastStageHead):
            parameters.update(self.head.tail.parameters())
        return parameters

    def normalise_and_pad(self, images: Tensor, image_sizes: Tensor | None = None) -> Tensor:
        """(B, 3, H', W') float32, with zeros beyond each image."""
        (height, width), (padded_height, padded_width) = (
            images.shape[1:3],
            self._padded_size(images),
        )
        # As whole rows of 3 · W values, since a last axis of 3 would defeat vector instructions.
        rows = (images.flatten(2) - self.pixel_mean.repeat(width)) / self.pixel_std.repeat(width)
        if image_sizes is not None:
            y, x = (torch.arange(count, device=rows.device) for count in rows.shape[1:])
            rows *= (y < image_sizes[:, :1]).float()[:, :, None]
            rows *= (x < 3 * image_sizes[:, 1:]).float()[:, None, :]
        padding = (0, 0, 0, padded_width - width, 0, padded_height - height)
        return F.pad(rows.unflatten(2, (width, 3)), padding).permute(0, 3, 1, 2)

    def _neck_inputs(
        self, images: Tensor, image_sizes: Tensor, cached_maps: list[Tensor] | None
    ) -> list[Tensor]:
        """The maps that the neck reads. A cache holds the tokens, and may hold the trunk's too."""
        if cached_maps and len(cached_maps) > 1:
            return cached_maps
        batch = self.normalise_and_pad(images, image_sizes)
        if cached_maps:
            return [*cached_maps, *self.backbone.trunk(batch)]
        return self.backbone.neck_inputs(batch)

    def _as_features(self, maps: list[Tensor], images: Tensor, image_sizes: Tensor) -> Features:
        return Features(maps, self.backbone.strides, self._padded_size(images), image_sizes)

    def _padded_size(self, images: Tensor) -> tuple[int, int]:
        (height, width), step = images.shape[1:3], self.settings.input.pad_to
        return (height + step - 1) // step * step, (width + step - 1) // step * step


def _checked(function: LossFunction, losses: object) -> dict[str, Tensor]:
    """The result of a user's loss, which must be a dict of scalar tensors."""
    name = getattr(function, "__qualname__", type(function).__name__)
    wanted = f"the loss {name} must return a dict of tensors of shape ()"
    if not isinstance(losses, Mapping):
        raise SettingsError(f"{wanted}, not a {type(losses).__name__}")
    for key, loss in losses.items():
        if not isinstance(loss, Tensor) or loss.ndim:
            actual = tuple(loss.shape) if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise SettingsError(f"{wanted}, but {key!r} is {actual}")
    return {key: loss.float() for key, loss in losses.items()}
