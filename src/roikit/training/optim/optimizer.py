"""The optimiser and its schedule."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from roikit.model.faster_rcnn import FasterRCNN
from roikit.runtime.compute import Compute
from roikit.settings.training import SolverSettings
from roikit.training.optim.caffe_sgd import CaffeSgd
from roikit.training.optim.soap import Soap


class Optimizer:
    def __init__(self, network: FasterRCNN, settings: SolverSettings, compute: Compute) -> None:
        self._settings = settings
        self._parameters = {k: own for k, own in network.named_parameters() if own.requires_grad}
        groups = _groups(self._parameters, settings, network.backbone.channels)
        self._optimiser = _optimiser(groups, settings, compute)
        self._scaler = torch.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)

    def rate(self, step: int, progress: float) -> float:
        """For a step counted from 0, a linear warm-up under a cosine or under drops."""
        settings = self._settings
        warmth = min((step + 1) / (settings.warmup_steps + 1), 1)
        if settings.schedule == "cosine":
            return settings.learning_rate * warmth * (1 + math.cos(math.pi * progress)) / 2
        drops = sum(step >= own for own in settings.drop_steps)
        drops += step // settings.drop_every if settings.drop_every else 0
        return settings.learning_rate * warmth * settings.gamma**drops

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def clip(self) -> Tensor:
        """Limit the gradient, and return its norm: 0 under float16, where overflow is routine."""
        self._scaler.unscale_(self._optimiser)
        parameters = list(self._parameters.values())
        norm = nn.utils.get_total_norm([own.grad for own in parameters if own.grad is not None])
        if self._settings.clip_norm:
            nn.utils.clip_grads_with_norm_(parameters, self._settings.clip_norm, norm)
        return torch.zeros_like(norm) if self._scaler.is_enabled() else norm

    def step(self, rate: float) -> None:
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["multiple"]
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()

    def state(self) -> dict[str, Tensor]:
        state = {
            f"{name}/{key}": tensor
            for name, parameter in self._parameters.items()
            for key, tensor in self._optimiser.state.get(parameter, {}).items()
        }
        scaler = self._scaler.state_dict()
        return state | {f"scaler/{k}": torch.tensor(own) for k, own in scaler.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        scaler = {}
        for full_name, stored in state.items():
            name, _, key = full_name.partition("/")
            if name == "scaler":
                scaler[key] = stored.item()
                continue
            parameter = self._parameters[name]
            if stored.shape == parameter.shape:  # fused kernels need the layouts to agree
                tensor = torch.empty_like(parameter).copy_(stored)
            else:
                device = parameter.device if stored.is_floating_point() else "cpu"
                tensor = stored.to(device, copy=True)
            self._optimiser.state[parameter][key] = tensor
        if scaler:
            self._scaler.load_state_dict(scaler)


def _optimiser(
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


def _groups(
    parameters: Mapping[str, nn.Parameter], settings: SolverSettings, map_channels: int
) -> list[dict[str, Any]]:
    """Parameters that are treated alike share a group."""
    alike = defaultdict(list)
    for name, parameter in parameters.items():
        multiple = 1.0 if _in_trunk(name) else settings.head_rate
        multiple *= settings.bias_rate if name.endswith(".bias") else 1.0
        channels = map_channels if name == "head.tail.fc6.weight" else 0  # it reads many bins
        alike[multiple, _decay(name, parameter, settings), channels].append(parameter)
    return [
        {"params": own, "multiple": multiple, "weight_decay": decay, "channels": channels}
        for (multiple, decay, channels), own in alike.items()
    ]


def _decay(name: str, parameter: Tensor, settings: SolverSettings) -> float:
    is_depthwise = parameter.ndim == 4 and parameter.shape[1] == 1
    if is_depthwise and not settings.depthwise_decay:
        return 0.0
    if parameter.ndim == 1 and not settings.bias_decay:
        return 0.0
    if _in_trunk(name) and settings.trunk_decay is not None:
        return settings.trunk_decay
    return settings.weight_decay


def _in_trunk(name: str) -> bool:
    return name.startswith(("backbone.trunk.", "head.tail.stage."))
