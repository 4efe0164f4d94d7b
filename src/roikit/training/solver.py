"""The optimiser and its schedule."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from roikit.model.compute import Compute
from roikit.model.network import Network
from roikit.settings.training import SolverSettings
from roikit.training.soap import Soap


class Solver:
    def __init__(self, network: Network, settings: SolverSettings, compute: Compute) -> None:
        self._settings = settings
        groups = _groups(network, settings)
        self._parameters = [parameter for group in groups for parameter in group["params"]]
        self._optimiser = Soap(
            groups, torch.bfloat16 if compute.dtype == torch.bfloat16 else torch.float32
        )
        self._scaler = torch.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)

    def rate(self, step: int, progress: float) -> float:
        """A linear warm-up over the first steps, under a cosine over the whole budget."""
        warmth = min((step + 1) / (self._settings.warmup_steps + 1), 1)
        return self._settings.learning_rate * warmth * (1 + math.cos(math.pi * progress)) / 2

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def step(self, rate: float) -> None:
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["multiple"]
        self._scaler.unscale_(self._optimiser)
        if self._settings.clip_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._settings.clip_norm, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()


def _groups(network: Network, settings: SolverSettings) -> list[dict[str, Any]]:
    """One group for each parameter that trains."""
    groups = []
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            reads_pooled_bins = name == "head.tail.1.weight"
            groups.append(
                {
                    "params": [parameter],
                    "multiple": settings.trunk_rate if name.startswith("backbone.trunk.") else 1.0,
                    "weight_decay": settings.weight_decay if parameter.ndim > 1 else 0.0,
                    "channels": network.backbone.channels if reads_pooled_bins else 0,
                }
            )
    return groups
