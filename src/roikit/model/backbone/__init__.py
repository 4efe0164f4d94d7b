"""A trunk and a neck: from normalised images to feature levels."""

from torch import Tensor, nn

from roikit.model.backbone.necks import FeaturePyramid, MergeNeck
from roikit.model.backbone.trunks import Trunk
from roikit.model.features import Features
from roikit.settings.model import BackboneSettings


class Backbone(nn.Module):
    def __init__(self, trunk: Trunk, settings: BackboneSettings) -> None:
        super().__init__()
        self.trunk = trunk.body
        self.strides = settings.level_strides
        self.neck: nn.Module = nn.Identity()
        self.channels = trunk.channels[0]
        if settings.neck != "none":
            neck = FeaturePyramid if settings.neck == "pyramid" else MergeNeck
            self.neck, self.channels = neck(trunk.channels, settings.channels), settings.channels

    def forward(self, images: Tensor) -> Features:
        """The feature levels of (B, 3, H, W) images."""
        maps = self.neck(self.trunk(images))
        return Features(maps, self.strides, (images.shape[2], images.shape[3]))
