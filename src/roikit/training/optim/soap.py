"""AdamW in the eigenbasis of each layer's input channels: one-sided SOAP (Vyas et al., 2024).

What tells similar classes apart lies along directions in which pretrained features vary little.
Adam's per-weight scaling cannot see those directions until the weights are turned to face them.
"""

from typing import Any

import torch
from torch import Tensor

BETAS = (0.9, 0.99)
EPSILON = 1e-8
SAMPLE_STEPS, REFRESH_STEPS = 4, 64
PLAIN_STEPS = 3  # the axes of so few gradients would be mostly rounding noise
MOST_CHANNELS = 1024  # wider layers get plain AdamW, as the eigenbasis costs the cube of this


class Soap(torch.optim.Optimizer):
    """A group's `channels` overrides the width of its weights' inputs."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        """`dtype` is that of the turns, which are most of the cost."""
        self._dtype = dtype
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0, "channels": 0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update(parameter, parameter.grad, group)

    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        weights = _as_rows(parameter, group["channels"])
        gradient = _as_rows(gradient, group["channels"])
        state = self.state[parameter]
        if not state:
            state.update(mean=torch.zeros_like(weights), square=torch.zeros_like(weights))
            state.update(count=torch.tensor(0), age=torch.tensor(0))
        state["count"] += 1
        state["age"] += 1  # of the two moments
        turns = 1 < weights.shape[1] <= MOST_CHANNELS
        if turns:
            gradient = gradient.to(self._dtype)
            _follow_basis(state, gradient)
            basis = state["basis"].to(self._dtype)
            gradient = (gradient @ basis).float()

        state["mean"].lerp_(gradient, 1 - BETAS[0])
        state["square"].mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        direction = state["mean"] / state["square"].sqrt().add_(EPSILON)
        age = int(state["age"])
        unbias = (1 - BETAS[1] ** age) ** 0.5 / (1 - BETAS[0] ** age)
        kept, stride = 1 - group["lr"] * group["weight_decay"], -group["lr"] * unbias
        if turns:
            direction = direction.to(self._dtype) @ basis.T
        weights.mul_(kept).add_(direction, alpha=stride)


def _as_rows(tensor: Tensor, channels: int) -> Tensor:
    """A (rows, input channels) view. A convolution's weights must be channels-last."""
    if tensor.ndim == 1:
        return tensor[:, None]
    return tensor.movedim(1, -1).view(-1, channels or tensor.shape[1])


def _follow_basis(state: dict[str, Any], gradient: Tensor) -> None:
    """Track the gradient's covariance over input channels, and now and then turn to its axes."""
    count, channels = int(state["count"]), gradient.shape[1]
    if count == 1:
        state["covariance"] = torch.zeros(channels, channels, device=gradient.device)
        state["basis"] = torch.eye(channels, device=gradient.device)
    if count < SAMPLE_STEPS or count % SAMPLE_STEPS == 0:
        exact = gradient.float()
        state["covariance"].addmm_(exact.T, exact, beta=BETAS[1] ** SAMPLE_STEPS)
    if count == PLAIN_STEPS + 1:  # what was seen along the old axes would swamp the faint new ones
        state["mean"].zero_()
        state["square"].zero_()
        state["age"].fill_(1)
    if count > PLAIN_STEPS and (count % REFRESH_STEPS == 0 or count.bit_count() == 1):
        # In float64, because a covariance of low rank can keep float32 from converging.
        basis = torch.linalg.eigh(state["covariance"].cpu().double()).eigenvectors
        basis = basis.to(state["basis"])
        state["mean"] = state["mean"] @ (state["basis"].T @ basis)
        state["basis"] = basis.contiguous()
        # Squares cannot be turned. A mean that lands where they were tiny would take a huge step.
        state["square"] = torch.maximum(state["square"], state["mean"] ** 2)
