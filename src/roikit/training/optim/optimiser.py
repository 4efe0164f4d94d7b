"""A network's optimiser: parameter groups, loss scaling, gradient clipping and stored state."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from roikit.model.box_heads import BinwiseLinear
from roikit.model.network import Network
from roikit.runtime.compute import Compute
from roikit.settings.training import SolverSettings
from roikit.training.optim.average import WeightAverage
from roikit.training.optim.caffe_sgd import CaffeSgd
from roikit.training.optim.soap import Soap

# Under float16 the loss scale halves at each overflow, and otherwise doubles in 2,000 steps.
_FIRST_SCALE, _SCALE_GROWTH = 2.0**12, 2 ** (1 / 2000)
_ALIGNMENT = 4  # values, at multiples of which fused kernels can load a gradient as vectors

_LAYER_DECAY = 0.8  # of the transformer's rate, from each block to the one before


class Optimiser:
    """An optimiser whose `gradient` is one flat tensor for all parameters, at a fixed address."""

    def __init__(self, network: Network, settings: SolverSettings, compute: Compute) -> None:
        self._clip_norm = settings.clip_norm
        self._parameters = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self.gradient = _flat_gradient(self._parameters.values(), compute.device)
        self._optimiser: Any = _build(_parameter_groups(network, settings), settings, compute)
        self._average = WeightAverage(self._parameters) if settings.average_weights else None
        self.scales_loss = compute.dtype == torch.float16
        self._scale = self.gradient.new_full((), _FIRST_SCALE if self.scales_loss else 1)

    def backward(self, loss: Tensor) -> None:
        """Add the loss's gradient to `gradient`."""
        (loss * self._scale).backward()

    def step(self, rate: float) -> Tensor:
        """Update the weights, and return the gradient's norm. If that is not finite, they stay."""
        norm = torch.linalg.vector_norm(self.gradient) / self._scale
        is_finite = norm.isfinite()
        clipping = (self._clip_norm / (norm + 1e-6)).clamp(max=1) if self._clip_norm else 1
        self.gradient.mul_(clipping / self._scale).nan_to_num_(0, 0, 0)
        self._optimiser.found_inf = (~is_finite).float()  # as torch's fused optimisers name it
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["lr_scale"]
        self._optimiser.step()
        if self.scales_loss:
            self._scale *= torch.where(is_finite, _SCALE_GROWTH, 0.5)
        if self._average:
            self._average.update()
        return norm

    def final_weights(self) -> AbstractContextManager[None]:
        """Within the block, the network has the weights to validate and save: any average."""
        return self._average.applied() if self._average else nullcontext()

    def state_dict(self) -> dict[str, Tensor]:
        """Each parameter's state as `name/key`, any loss scale, and any average of the weights."""
        state = self._scale_and_average()
        for name, parameter in self._parameters.items():
            for key, tensor in self._optimiser.state.get(parameter, {}).items():
                state[f"{name}/{key}"] = tensor
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self._scale_and_average().items():
            tensor.copy_(state.get(name, tensor))  # another device may have had no loss scale
        for full_name, stored in state.items():
            name, _, key = full_name.partition("/")
            if name in ("scaler", "average"):
                continue
            parameter = self._parameters[name]
            if stored.shape == parameter.shape:  # fused kernels need the layouts to agree
                tensor = torch.empty_like(parameter).copy_(stored)
            else:
                device = parameter.device if stored.is_floating_point() else "cpu"
                tensor = stored.to(device, copy=True)
            self._optimiser.state[parameter][key] = tensor

    def _scale_and_average(self) -> dict[str, Tensor]:
        averages = self._average.state() if self._average else {}
        state = {f"average/{name}": tensor for name, tensor in averages.items()}
        return state | ({"scaler/scale": self._scale} if self.scales_loss else {})


def _flat_gradient(parameters: Iterable[nn.Parameter], device: torch.device) -> Tensor:
    """(N,) zeros, of which each parameter's `grad` becomes a view in that parameter's layout."""
    offsets, total = {}, 0
    for parameter in parameters:
        offsets[parameter] = total
        total += parameter.numel() + -parameter.numel() % _ALIGNMENT
    gradient = torch.zeros(total, device=device)
    for parameter, offset in offsets.items():
        parameter.grad = gradient.as_strided(parameter.shape, parameter.stride(), offset)
    return gradient


def _build(
    groups: list[dict[str, Any]], settings: SolverSettings, compute: Compute
) -> torch.optim.Optimizer:
    match settings.optimiser:
        case "adamw":
            return torch.optim.AdamW(groups, fused=True)
        case "soap":
            return Soap(groups, torch.float32 if compute.dtype == torch.float16 else compute.dtype)
        case "sgd":
            sgd = torch.optim.SGD(groups, momentum=settings.momentum, fused=True)
            for group in groups:  # torch leaves them uninitialised if it skips the first step
                for weights in group["params"]:
                    sgd.state[weights]["momentum_buffer"] = torch.zeros_like(weights)
            return sgd
        case "caffe-sgd":
            return CaffeSgd(groups, {"momentum": settings.momentum})


def _parameter_groups(network: Network, settings: SolverSettings) -> list[dict[str, Any]]:
    """The trainable parameters, grouped by rate, weight decay and input width."""
    trunk, groups = network.trunk_parameters(), defaultdict(list)
    pretrained_rates = dict.fromkeys(trunk, 1.0)
    if transformer := network.backbone.transformer:
        for depth, layer in enumerate(reversed(transformer.layers())):
            rate = settings.transformer_rate * _LAYER_DECAY**depth
            pretrained_rates |= dict.fromkeys(layer, rate)
    for module in network.modules():
        for parameter in module.parameters(recurse=False):
            if not parameter.requires_grad:
                continue
            is_bias = parameter is getattr(module, "bias", None)
            lr_scale = pretrained_rates.get(parameter, settings.head_rate)
            lr_scale *= settings.bias_rate if is_bias else 1.0
            decay = _weight_decay(parameter, parameter in trunk, settings)
            in_channels = module.channels if isinstance(module, BinwiseLinear) else 0
            groups[lr_scale, decay, in_channels].append(parameter)
    return [
        {"params": params, "lr_scale": lr_scale, "weight_decay": decay, "in_channels": in_channels}
        for (lr_scale, decay, in_channels), params in groups.items()
    ]


def _weight_decay(parameter: Tensor, in_trunk: bool, settings: SolverSettings) -> float:
    is_depthwise = parameter.ndim == 4 and parameter.shape[1] == 1
    if is_depthwise and not settings.depthwise_decay:
        return 0.0
    if parameter.ndim == 1 and not settings.bias_decay:
        return 0.0
    if in_trunk and settings.trunk_decay is not None:
        return settings.trunk_decay
    return settings.weight_decay
