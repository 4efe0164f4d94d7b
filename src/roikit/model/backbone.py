"""A timm trunk and a neck: from normalised images to feature levels."""

from collections.abc import Mapping
from typing import Any

import timm
import torch
from torch import Tensor, nn

from roikit.errors import SettingsError
from roikit.model.features import Features
from roikit.model.frozen import freeze_batch_norms
from roikit.model.necks import Merge, Pyramid
from roikit.settings.model import BackboneSettings


class Backbone(nn.Module):
    def __init__(
        self, settings: BackboneSettings, trunk_weights: Mapping[str, Tensor] | None = None
    ) -> None:
        """`trunk_weights` are a classifier's, under timm's names."""
        super().__init__()
        self.trunk = _trunk(settings)
        if trunk_weights is not None:
            needed = [name for name in self.trunk.state_dict() if "num_batches" not in name]
            self.trunk.load_state_dict({name: trunk_weights[name] for name in needed})
        else:
            _wake_residual_branches(self.trunk)
        freeze_batch_norms(self.trunk)
        _freeze(self.trunk, settings.frozen_stride)

        widths, strides = self.trunk.feature_info.channels(), self.trunk.feature_info.reduction()
        self.channels = settings.channels
        self.neck: nn.Module
        if settings.neck == "pyramid":
            self.neck, self.strides = Pyramid(widths, self.channels), [*strides, 2 * strides[-1]]
        else:
            self.neck, self.strides = Merge(widths, self.channels), strides[:1]

    def forward(self, images: Tensor) -> Features:
        """`images` is (B, 3, H, W)."""
        maps = self.neck(self.trunk(images))
        return Features(maps, self.strides, (images.shape[2], images.shape[3]))


def _trunk(settings: BackboneSettings) -> Any:
    """The stages from `stride` to `trunk_stride`. timm leaves out the ones after them."""
    if not timm.is_model(settings.trunk):
        raise SettingsError(f"timm has no network called {settings.trunk!r}")
    if settings.stride > settings.trunk_stride:
        raise SettingsError("stride cannot be larger than trunk_stride")
    wanted = [
        stride for stride in (4, 8, 16, 32) if settings.stride <= stride <= settings.trunk_stride
    ]
    stages = _stage_strides(settings.trunk)
    if not set(wanted) <= set(stages):
        raise SettingsError(f"{settings.trunk} has strides {stages}, but {wanted} are needed")
    indices = [stages.index(stride) for stride in wanted]
    return timm.create_model(settings.trunk, features_only=True, out_indices=indices)


def _stage_strides(name: str) -> list[int]:
    with torch.device("meta"):
        outline: Any = timm.create_model(name, features_only=True)
    return [stage["reduction"] for stage in outline.feature_info.info]


@torch.no_grad()
def _wake_residual_branches(trunk: nn.Module) -> None:
    """timm starts each branch's last norm at zero. Frozen there, the branch could never learn."""
    for module in trunk.modules():
        if isinstance(module, nn.BatchNorm2d) and not module.weight.any():
            module.weight.fill_(0.25)


def _freeze(trunk: Any, up_to_stride: int) -> None:
    """Freeze every module up to the end of the last stage whose stride is within the limit."""
    frozen = [stage for stage in trunk.feature_info.info if stage["reduction"] <= up_to_stride]
    if not frozen:
        return
    last = frozen[-1]["module"].replace(".", "_")
    for name, module in trunk.named_modules():
        if name.replace(".", "_") == last:
            module.requires_grad_(False)
            return
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)
