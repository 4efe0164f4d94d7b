"""The optimiser and its schedule."""

import math

import torch
from torch import Tensor, nn

from roikit.model.compute import Compute
from roikit.model.network import Network
from roikit.settings.training import SolverSettings


class Solver:
    def __init__(self, network: Network, settings: SolverSettings, compute: Compute) -> None:
        self._settings = settings
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in network.named_parameters():
            if parameter.requires_grad:
                rate = settings.trunk_rate if name.startswith("backbone.trunk.") else 1.0
                decay = settings.weight_decay if parameter.ndim > 1 else 0.0
                groups.setdefault((rate, decay), []).append(parameter)
        self._parameters = [parameter for group in groups.values() for parameter in group]
        self._optimiser = torch.optim.AdamW(
            [
                {"params": parameters, "multiple": rate, "weight_decay": decay}
                for (rate, decay), parameters in groups.items()
            ],
            fused=True,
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
