"""A trunk, perhaps a transformer, and a neck: from normalised images to feature levels."""

from torch import Tensor, nn

from roikit.errors import SettingsError
from roikit.model.backbone.necks import FeaturePyramid, MergeNeck
from roikit.model.backbone.transformer import Transformer
from roikit.model.backbone.trunks import Trunk
from roikit.settings.model import BackboneSettings, InputSettings


class Backbone(nn.Module):
    def __init__(self, trunk: Trunk, settings: BackboneSettings, inputs: InputSettings) -> None:
        super().__init__()
        self.trunk = trunk.body
        self.strides = settings.level_strides
        in_channels = list(trunk.channels)
        self.transformer = None
        if settings.transformer:
            if settings.neck != "merge":
                raise SettingsError("a transformer needs the merge neck, as in the preset dino")
            self.transformer = Transformer(settings, inputs)
            in_channels.insert(0, self.transformer.channels)
        self.neck: nn.Module = nn.Identity()
        if settings.neck == "pyramid":
            self.neck = FeaturePyramid(in_channels, settings.channels)
        elif settings.neck == "merge":
            self.neck = MergeNeck(in_channels, settings.channels, bool(self.transformer))
        self.channels = in_channels[0] if settings.neck == "none" else settings.channels

    def forward(self, images: Tensor) -> list[Tensor]:
        """The feature levels of (B, 3, H, W) images, finest first."""
        return self.neck(self.neck_inputs(images))

    def neck_inputs(self, images: Tensor) -> list[Tensor]:
        """Any map of tokens, then the trunk's stages, finest first."""
        stages = self.trunk(images)
        return [self.transformer(images), *stages] if self.transformer else stages
