"""One step of training, the same however a batch is split among processes and passes."""

import math
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from roikit.model.faster_rcnn import FasterRCNN
from roikit.runtime.compute import Compute
from roikit.runtime.process_group import ProcessGroup
from roikit.runtime.seeds import seed_torch
from roikit.settings.training import Settings
from roikit.training.loader import DeviceBatch
from roikit.training.optim.optimiser import Optimiser
from roikit.utils.rng import Purpose


class NotFiniteError(ArithmeticError):
    """The loss or the gradient is not finite. Every process raises it, before weights change."""


class Trainer:
    """Trains `parts` of a network, such as "rpn", and leaves the rest as it is."""

    def __init__(
        self,
        network: FasterRCNN,
        parts: tuple[str, ...],
        settings: Settings,
        compute: Compute,
        group: ProcessGroup,
    ) -> None:
        self._network = compute.place(network)
        self._parts, self._settings, self._compute, self._group = parts, settings, compute, group
        network.train_only(parts)
        self.optimiser = Optimiser(network, settings.solver, compute)
        self._ddp = DistributedDataParallel(network) if group.world_size > 1 else None

    def train_step(self, shard: DeviceBatch, step: int, rate: float) -> dict[str, float]:
        """Update the weights from this process's `shard`, and return the whole batch's losses."""
        group, settings = self._group, self._settings
        if self._network.settings.head.dropout:
            seed_torch(settings.run.seed, Purpose.DROPOUT, step * group.world_size + group.rank)
        micro_batches = shard.split(settings.process.accumulate)
        weighted_losses = []
        for micro_batch in micro_batches:
            with self._gradient_sync(enabled=micro_batch is micro_batches[-1]):
                losses = self._losses(self._ddp or self._network, micro_batch)
                weight = len(micro_batch.images) / settings.batches.batch_size
                weighted_losses.append(torch.stack(list(losses.values())) * weight)
                # DDP averages the processes' gradients, but these weights are meant for a sum.
                self.optimiser.backward(weighted_losses[-1].sum() * group.world_size)

        shard_losses = torch.stack(weighted_losses).detach().sum(dim=0)
        figures = torch.cat([shard_losses, self.optimiser.clip_gradients()[None]])
        *batch_losses, gradient_norm = group.all_reduce(figures.tolist())
        if not math.isfinite(sum(batch_losses) + gradient_norm):
            raise NotFiniteError("gradient" if math.isfinite(sum(batch_losses)) else "loss")
        self.optimiser.step(rate)
        return dict(zip(losses, batch_losses, strict=True))

    @torch.no_grad()
    def validation_losses(self, batch: DeviceBatch) -> dict[str, float]:
        """A batch's losses, with no update."""
        return {name: float(loss) for name, loss in self._losses(self._network, batch).items()}

    def _losses(self, module: nn.Module, batch: DeviceBatch) -> dict[str, Tensor]:
        if not self._network.training:
            module.train()
        with self._compute.autocast():
            return module(*batch, self._parts)

    def _gradient_sync(self, enabled: bool) -> AbstractContextManager[None]:
        return self._ddp.no_sync() if self._ddp and not enabled else nullcontext()
