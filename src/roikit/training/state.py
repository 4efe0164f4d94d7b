"""A run in progress, and the files that it writes. Only the group's leader writes."""

import glob
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from roikit.errors import RoikitError
from roikit.inference import Detector
from roikit.inference.model_file import Model
from roikit.model.faster_rcnn import FasterRCNN
from roikit.runtime.compute import Compute
from roikit.runtime.process_group import ProcessGroup
from roikit.settings.training import Settings
from roikit.training.checkpoint import Checkpoint, Position
from roikit.training.data import RunData
from roikit.training.folder import RunFolder
from roikit.training.optim.optimizer import Optimizer
from roikit.training.resume import lasting
from roikit.training.schedule import Clock


@dataclass
class Run:
    settings: Settings
    data: RunData
    model: Model
    position: Position
    first_network: Callable[[], FasterRCNN]
    folder: RunFolder
    compute: Compute
    group: ProcessGroup
    clock: Clock

    @cached_property
    def detector(self) -> Detector:
        """The model as it stands."""
        return Detector(self.model, self.compute)

    def save_model(self, path: Path) -> None:
        self._refuse_broken_weights()
        self.group.run_on_main(lambda: self.model.save(path))

    def save_checkpoint(self, solver: Optimizer) -> None:
        self._refuse_broken_weights()
        self.position.seconds = self.clock.seconds()
        seen = torch.tensor(self.model.provenance.trained_on)
        states = seen, self.model.network.state_dict(), solver.state()
        checkpoint = Checkpoint(self.position, lasting(self.settings), self.data.identity, *states)
        self.group.run_on_main(lambda: checkpoint.save(self.folder.checkpoints))

    def save_snapshot(self, prefix: str) -> None:
        self.save_model(snapshot_path(prefix, self.position.step))
        if self.group.is_main and (kept := self.settings.process.snapshots_kept):
            for old in snapshots(prefix, up_to=self.position.step)[:-kept]:
                old.unlink()

    def _refuse_broken_weights(self) -> None:
        sums = [own.detach().sum() for own in self.model.network.parameters()]
        if not torch.stack(sums).isfinite().all():
            message = f"the weights are not finite after step {self.position.step}"
            raise RoikitError(f"{message}; try a lower --learning-rate")


def snapshot_path(prefix: str, step: int) -> Path:
    return Path(f"{prefix}_iter_{step}.safetensors")


def snapshots(prefix: str, up_to: int) -> list[Path]:
    """Oldest first."""
    found = glob.glob(f"{glob.escape(prefix)}_iter_*.safetensors")
    numbers = [Path(own).stem.rpartition("_")[2] for own in found]
    steps = sorted(int(own) for own in numbers if own.isdigit())
    return [snapshot_path(prefix, step) for step in steps if step <= up_to]
