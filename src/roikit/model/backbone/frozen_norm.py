"""Batch norm with fixed statistics, folded into the convolution before it at no cost per pixel."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Dead filters decay to values whose products are subnormal, which slows a CPU threefold.
_NEGLIGIBLE = 1e-12


class FrozenBatchNorm(nn.Module):
    """Batch norm as the fixed scale and shift that it stands for."""

    scale: Tensor
    shift: Tensor

    @torch.no_grad()
    def __init__(self, norm: nn.BatchNorm2d, conv_bias: Tensor | None = None) -> None:
        super().__init__()
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        mean = norm.running_mean if conv_bias is None else norm.running_mean - conv_bias
        self.register_buffer("scale", scale.masked_fill(scale.abs() < _NEGLIGIBLE, 0))
        self.register_buffer("shift", norm.bias - mean * scale)

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.scale[:, None, None] + self.shift[:, None, None]).to(x.dtype)


class ConvWithFrozenNorm(FrozenBatchNorm):
    """A convolution and its frozen batch norm. The norm scales the weights in each forward pass."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__(norm, conv.bias)
        self.weight = conv.weight
        self.weight.data.masked_fill_(self.weight.abs() < _NEGLIGIBLE, 0)
        self.stride = conv.stride
        self.geometry: tuple[Any, ...] = (conv.padding, conv.dilation, conv.groups)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight * self.scale.view(-1, 1, 1, 1)
        return F.conv2d(x, weight, self.shift, self.stride, *self.geometry)


@torch.no_grad()
def freeze_batch_norms(network: nn.Module, example: Tensor) -> None:
    """Replace each batch norm with a fixed one. The network is left in evaluation mode.

    A norm is folded into the convolution declared before it, unless a run on the `example`
    images shows that it reads something else, as in RepViT.
    """
    inputs, outputs = {}, {}

    def record(layer: nn.Module | None, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        inputs[layer], outputs[layer] = arguments[0], output

    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
    hooks = [layer.register_forward_hook(record) for layer in layers]
    network.eval()(example)
    for hook in hooks:
        hook.remove()

    for parent in list(network.modules()):
        for (conv_name, conv), (name, norm) in pairwise([("", None), *parent.named_children()]):
            if not isinstance(norm, nn.BatchNorm2d):
                continue
            activation = getattr(norm, "act", nn.Identity())  # timm keeps some inside the norm
            frozen = FrozenBatchNorm(norm)
            setattr(parent, name, nn.Sequential(frozen, activation))
            if type(conv) is nn.Conv2d and inputs.get(norm) is outputs.get(conv):
                setattr(parent, conv_name, ConvWithFrozenNorm(conv, norm))
                setattr(parent, name, activation)
            elif type(conv) is nn.Conv2d:
                # Older model files have this norm in the convolution, so both layouts must load.
                identity = nn.BatchNorm2d(conv.out_channels, eps=0)
                setattr(parent, conv_name, ConvWithFrozenNorm(conv, identity))
                frozen.register_load_state_dict_pre_hook(_default_to_identity)


def _default_to_identity(norm: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    state.setdefault(f"{prefix}scale", torch.ones_like(norm.scale))
    state.setdefault(f"{prefix}shift", torch.zeros_like(norm.shift))
