"""What turns each pooled RoI, (R, P, P, C), into one vector of `width` numbers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from roikit.errors import SettingsError
from roikit.model.trunks import Trunk, Weights
from roikit.settings.model import HeadSettings


class TwoLayers(nn.Module):
    def __init__(self, channels: int, settings: HeadSettings) -> None:
        super().__init__()
        self.settings, self.channels = settings, channels
        self.width = settings.second_width or settings.head_width
        self.fc6 = nn.Linear(settings.pool_size**2 * channels, settings.head_width)
        self.fc7 = nn.Linear(settings.head_width, self.width)

    def forward(self, pooled: Tensor) -> Tensor:
        hidden = pooled.flatten(1)
        dropout = self.settings.dropout
        for layer in (self.fc6, self.fc7):
            hidden = F.dropout(F.relu(_applied(layer, hidden)), dropout, self.training)
            hidden = hidden if self.settings.dropout_rescales else hidden * (1 - dropout)
        return hidden

    @torch.no_grad()
    def adopt(self, weights: Weights) -> None:
        """Take others' fc6 and fc7. They flatten an RoI channel by channel, and we bin by bin."""
        state = {name: weights[name] for name in self.state_dict()}
        by_channel = state["fc6.weight"].reshape(self.fc6.out_features, self.channels, -1)
        state["fc6.weight"] = by_channel.transpose(1, 2).flatten(1)
        state["fc7.weight"] = state["fc7.weight"].flatten(1)
        self.load_state_dict(state)


def _applied(layer: nn.Linear, rows: Tensor) -> Tensor:
    """As a 1×1 convolution where that is faster: in float32, up to twice on AMD processors."""
    plain = torch.compiler.is_exporting() or torch.is_autocast_enabled("cpu") or not rows.is_cpu
    if plain or len(rows) == 0:
        return layer(rows)
    column = rows[None, :, None].permute(0, 3, 1, 2)
    return F.conv2d(column, layer.weight[..., None, None], layer.bias)[0, ..., 0].T


class LastStage(nn.Module):
    """The trunk's own last stage, and the mean over the bins."""

    def __init__(self, stage: nn.Module, width: int) -> None:
        super().__init__()
        self.stage, self.width = stage, width

    def forward(self, pooled: Tensor) -> Tensor:
        return self.stage(pooled.permute(0, 3, 1, 2)).mean(dim=(2, 3))


Tail = TwoLayers | LastStage


def build_tail(
    trunk: Trunk, channels: int, settings: HeadSettings, weights: Weights | None
) -> Tail:
    if settings.tail == "trunk":
        if trunk.rest is None:
            raise SettingsError("the tail can be the trunk's only for a timm network with no neck")
        return LastStage(trunk.rest, trunk.rest_width)
    tail = TwoLayers(channels, settings)
    if weights is not None and "fc6.weight" in weights:
        tail.adopt(weights)
    return tail
