"""Batch norm with fixed statistics, folded into the convolution before it at no cost per pixel."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Dead filters decay to values whose products are subnormal, which slows a CPU threefold.
_NEGLIGIBLE = 1e-12


class NormedConv(nn.Module):
    """A convolution and its frozen batch norm. The weights keep the scale that they trained at."""

    scale: Tensor
    shift: Tensor

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        assert norm.running_mean is not None and norm.running_var is not None
        self.weight = conv.weight
        self.geometry = (conv.stride, conv.padding, conv.dilation, conv.groups)
        with torch.no_grad():
            scale = norm.weight / (norm.running_var + norm.eps).sqrt()
            centre = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
            self.weight.masked_fill_(self.weight.abs() < _NEGLIGIBLE, 0)
            self.register_buffer("scale", scale.masked_fill(scale.abs() < _NEGLIGIBLE, 0))
            self.register_buffer("shift", norm.bias - centre * scale)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight * self.scale.view(-1, 1, 1, 1), self.shift, *self.geometry)


def fold_batch_norms(module: nn.Module) -> None:
    """Fold, in place, each batch norm that is declared straight after a convolution."""
    for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
        if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d):
            setattr(module, conv_name, NormedConv(conv, norm))
            # timm keeps some activations inside the norm layer.
            setattr(module, norm_name, getattr(norm, "act", nn.Identity()))
    for child in module.children():
        fold_batch_norms(child)
