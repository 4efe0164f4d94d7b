"""A network's optimiser: parameter groups, loss scaling, gradient clipping and stored state."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from roikit.model.box_heads import BinwiseLinear
from roikit.model.faster_rcnn import FasterRCNN
from roikit.runtime.compute import Compute
from roikit.settings.training import SolverSettings
from roikit.training.optim.caffe_sgd import CaffeSgd
from roikit.training.optim.soap import Soap


class Optimiser:
    def __init__(self, network: FasterRCNN, settings: SolverSettings, compute: Compute) -> None:
        self._clip_norm = settings.clip_norm
        self._parameters = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self._optimiser = _build(_parameter_groups(network, settings), settings, compute)
        self._scaler = torch.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def clip_gradients(self) -> Tensor:
        """Clip, and return the norm before it: 0 under float16, where overflow is routine."""
        self._scaler.unscale_(self._optimiser)
        parameters = list(self._parameters.values())
        norm = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        if self._clip_norm:
            nn.utils.clip_grads_with_norm_(parameters, self._clip_norm, norm)
        return torch.zeros_like(norm) if self._scaler.is_enabled() else norm

    def step(self, rate: float) -> None:
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["lr_scale"]
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        """Each parameter's state as `name/key`, and the loss scaler's as `scaler/key`."""
        state = {f"scaler/{k}": torch.tensor(v) for k, v in self._scaler.state_dict().items()}
        for name, parameter in self._parameters.items():
            for key, tensor in self._optimiser.state.get(parameter, {}).items():
                state[f"{name}/{key}"] = tensor
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        scaler_state = {}
        for full_name, stored in state.items():
            name, _, key = full_name.partition("/")
            if name == "scaler":
                scaler_state[key] = stored.item()
                continue
            parameter = self._parameters[name]
            if stored.shape == parameter.shape:  # fused kernels need the layouts to agree
                tensor = torch.empty_like(parameter).copy_(stored)
            else:
                device = parameter.device if stored.is_floating_point() else "cpu"
                tensor = stored.to(device, copy=True)
            self._optimiser.state[parameter][key] = tensor
        if scaler_state:
            self._scaler.load_state_dict(scaler_state)


def _build(
    groups: list[dict[str, Any]], settings: SolverSettings, compute: Compute
) -> torch.optim.Optimizer:
    match settings.optimiser:
        case "adamw":
            return torch.optim.AdamW(groups, fused=True)
        case "soap":
            return Soap(groups, torch.float32 if compute.dtype == torch.float16 else compute.dtype)
        case "sgd":
            return torch.optim.SGD(groups, momentum=settings.momentum)
        case "caffe-sgd":
            return CaffeSgd(groups, {"momentum": settings.momentum})


def _parameter_groups(network: FasterRCNN, settings: SolverSettings) -> list[dict[str, Any]]:
    """The trainable parameters, grouped by rate, weight decay and input width."""
    trunk, groups = network.trunk_parameters(), defaultdict(list)
    for module in network.modules():
        for parameter in module.parameters(recurse=False):
            if not parameter.requires_grad:
                continue
            is_bias = parameter is getattr(module, "bias", None)
            lr_scale = 1.0 if parameter in trunk else settings.head_rate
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
