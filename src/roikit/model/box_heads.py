"""Box heads turn each pooled RoI, (R, P, P, C), into one vector of `width` numbers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from roikit.errors import SettingsError
from roikit.model.backbone.trunks import Trunk, Weights
from roikit.settings.model import HeadSettings


class BinwiseLinear(nn.Linear):
    """A linear layer whose input is `channels` features for each bin of an RoI, bin after bin."""

    def __init__(self, bins: int, channels: int, width: int) -> None:
        super().__init__(bins * channels, width)
        self.channels = channels


class TwoMlpHead(nn.Module):
    """Two fully connected layers, with ReLU and dropout."""

    def __init__(self, channels: int, settings: HeadSettings) -> None:
        super().__init__()
        self.settings = settings
        self.width = settings.second_width or settings.head_width
        self.fc6 = BinwiseLinear(settings.pool_size**2, channels, settings.head_width)
        self.fc7 = nn.Linear(settings.head_width, self.width)

    def forward(self, pooled: Tensor) -> Tensor:
        hidden = pooled.flatten(1)
        dropout = self.settings.dropout
        for layer in (self.fc6, self.fc7):
            hidden = F.dropout(F.relu(_fast_linear(layer, hidden)), dropout, self.training)
            hidden = hidden if self.settings.dropout_rescales else hidden * (1 - dropout)
        return hidden

    @torch.no_grad()
    def load_channels_first(self, weights: Weights) -> None:
        """Load fc6 and fc7 from a network that flattens an RoI channel by channel."""
        state = {name: weights[name] for name in self.state_dict()}
        by_channel = state["fc6.weight"].reshape(self.fc6.out_features, self.fc6.channels, -1)
        state["fc6.weight"] = by_channel.transpose(1, 2).flatten(1)
        state["fc7.weight"] = state["fc7.weight"].flatten(1)
        self.load_state_dict(state)


def _fast_linear(layer: nn.Linear, rows: Tensor) -> Tensor:
    """`layer(rows)`. In float32 on a CPU it runs as a 1×1 convolution, up to twice as fast."""
    is_float32_on_cpu = rows.is_cpu and not torch.is_autocast_enabled("cpu")
    if torch.compiler.is_exporting() or not is_float32_on_cpu or len(rows) == 0:
        return layer(rows)
    as_map = rows[None, :, None].permute(0, 3, 1, 2)
    return F.conv2d(as_map, layer.weight[..., None, None], layer.bias)[0, ..., 0].T


class LastStageHead(nn.Module):
    """The trunk's last stage, then the mean over the bins, as in a C4 ResNet."""

    def __init__(self, stage: nn.Module, width: int) -> None:
        super().__init__()
        self.stage, self.width = stage, width

    def forward(self, pooled: Tensor) -> Tensor:
        return self.stage(pooled.permute(0, 3, 1, 2)).mean(dim=(2, 3))


BoxHead = TwoMlpHead | LastStageHead


def build_box_head(
    trunk: Trunk, channels: int, settings: HeadSettings, weights: Weights | None
) -> BoxHead:
    """The head that `settings.tail` names, with the classifier's fc6 and fc7 if it has them."""
    if settings.tail == "trunk":
        if trunk.last_stage is None:
            raise SettingsError("the tail can be the trunk's only for a timm network with no neck")
        return LastStageHead(trunk.last_stage, trunk.last_stage_channels)
    head = TwoMlpHead(channels, settings)
    if weights is not None and "fc6.weight" in weights:
        head.load_channels_first(weights)
    return head
