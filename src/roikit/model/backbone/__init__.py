"""A trunk and a neck: from normalised images to feature levels."""

from torch import Tensor, nn

from roikit.model.backbone.necks import Merge, Pyramid
from roikit.model.backbone.trunks import Trunk
from roikit.model.features import Features
from roikit.settings.model import BackboneSettings


class Backbone(nn.Module):
    def __init__(self, trunk: Trunk, settings: BackboneSettings) -> None:
        super().__init__()
        self.trunk = trunk.body
        self.strides = settings.level_strides
        self.neck: nn.Module
        if settings.neck == "none":
            self.neck, self.channels = nn.Identity(), trunk.widths[0]
        else:
            neck = Pyramid if settings.neck == "pyramid" else Merge
            self.neck, self.channels = neck(trunk.widths, settings.channels), settings.channels

    def forward(self, images: Tensor) -> Features:
        """`images` is (B, 3, H, W)."""
        maps = self.neck(self.trunk(images))
        return Features(maps, self.strides, (images.shape[2], images.shape[3]))
