"""One step of training, the same however a batch is split among processes and passes."""

import contextlib
import math

import torch
from torch.nn.parallel import DistributedDataParallel

from roikit.model.faster_rcnn import FasterRCNN
from roikit.runtime.compute import Compute
from roikit.runtime.process_group import ProcessGroup
from roikit.runtime.seeds import seed_torch
from roikit.settings.training import Settings
from roikit.training.loader import Inputs
from roikit.training.optim.optimizer import Optimizer
from roikit.utils.rng import Purpose


class NotFinite(ArithmeticError):
    """Raised in every process, before any weight changes."""


class Trainer:
    def __init__(
        self,
        network: FasterRCNN,
        parts: tuple[str, ...],
        settings: Settings,
        compute: Compute,
        group: ProcessGroup,
    ) -> None:
        """Only `parts` of the network, such as "rpn", will change."""
        self._network = compute.place(network)
        self._parts, self._settings, self._compute, self._team = parts, settings, compute, group
        network.train_only(parts)
        self.solver = Optimizer(network, settings.solver, compute)
        self._parallel = DistributedDataParallel(network) if group.world_size > 1 else None

    def learn(self, share: Inputs, step: int, rate: float) -> dict[str, float]:
        """The whole batch's losses, from this process's `share` of it."""
        if self._network.settings.head.dropout:
            own_turn = step * self._team.world_size + self._team.rank
            seed_torch(self._settings.run.seed, Purpose.DROPOUT, own_turn)
        passes = share.split(self._settings.process.accumulate)
        weighted = []
        for inputs in passes:
            parallel = self._parallel
            more_to_come = parallel and inputs is not passes[-1]
            with parallel.no_sync() if parallel and more_to_come else contextlib.nullcontext():
                losses = self._losses(parallel or self._network, inputs)
                weight = len(inputs.sizes) / self._settings.batches.batch_size
                weighted.append(torch.stack(list(losses.values())) * weight)
                # The processes' gradients are averaged, and these weights are meant for a sum.
                self.solver.backward(weighted[-1].sum() * self._team.world_size)

        own = torch.cat([torch.stack(weighted).detach().sum(dim=0), self.solver.clip()[None]])
        *values, norm = self._team.all_reduce(own.tolist())
        if not math.isfinite(sum(values) + norm):
            raise NotFinite("gradient" if math.isfinite(sum(values)) else "loss")
        self.solver.step(rate)
        return dict(zip(losses, values, strict=True))

    @torch.no_grad()
    def rehearse(self, inputs: Inputs) -> dict[str, float]:
        """The losses, without learning from them."""
        return {name: float(own) for name, own in self._losses(self._network, inputs).items()}

    def _losses(self, module: torch.nn.Module, inputs: Inputs) -> dict[str, torch.Tensor]:
        if not self._network.training:
            module.train()
        with self._compute.autocast():
            return module(*inputs, self._parts)
