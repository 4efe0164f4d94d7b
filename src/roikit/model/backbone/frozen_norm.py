"""Batch norm with fixed statistics, folded into the convolution before it at no cost per pixel."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Dead filters decay to values whose products are subnormal, which slows a CPU threefold.
_NEGLIGIBLE = 1e-12


class FrozenNorm(nn.Module):
    """Batch norm as the fixed scale and shift that it stands for."""

    scale: Tensor
    shift: Tensor

    @torch.no_grad()
    def __init__(self, norm: nn.BatchNorm2d, bias: Tensor | None = None) -> None:
        """`bias` is added to the input first."""
        super().__init__()
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        centre = norm.running_mean if bias is None else norm.running_mean - bias
        self.register_buffer("scale", scale.masked_fill(scale.abs() < _NEGLIGIBLE, 0))
        self.register_buffer("shift", norm.bias - centre * scale)

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.scale[:, None, None] + self.shift[:, None, None]).to(x.dtype)


class NormedConv(FrozenNorm):
    """A convolution and its frozen batch norm. The weights keep the scale that they trained at."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__(norm, conv.bias)
        self.weight = conv.weight
        self.weight.data.masked_fill_(self.weight.abs() < _NEGLIGIBLE, 0)
        self.stride = conv.stride
        self.geometry: tuple[Any, ...] = (conv.padding, conv.dilation, conv.groups)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight * self.scale.view(-1, 1, 1, 1)
        return F.conv2d(x, weight, self.shift, self.stride, *self.geometry)


def freeze_batch_norms(module: nn.Module) -> None:
    """Fix each batch norm in place. One declared straight after a convolution is folded into it."""
    for (before_name, before), (name, child) in pairwise([("", None), *module.named_children()]):
        if isinstance(child, nn.BatchNorm2d):
            activation = getattr(child, "act", nn.Identity())  # timm keeps some inside the norm
            if type(before) is nn.Conv2d:
                setattr(module, before_name, NormedConv(before, child))
                setattr(module, name, activation)
            else:
                setattr(module, name, nn.Sequential(FrozenNorm(child), activation))
        elif child is not None:
            freeze_batch_norms(child)
