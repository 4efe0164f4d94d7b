"""A run in progress, and the files that its main process writes."""

import glob
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch

from roikit.errors import RoikitError
from roikit.inference import Detector
from roikit.inference.model_file import Model
from roikit.inference.predictor import Predictor
from roikit.runtime.compute import Compute
from roikit.runtime.process_group import ProcessGroup
from roikit.settings.training import Settings
from roikit.training.data.feature_cache import FeatureCache
from roikit.training.data.splits import RunData
from roikit.training.files.checkpoint import Checkpoint, LogState
from roikit.training.files.folder import RunFolder
from roikit.training.files.resume import defining_settings
from roikit.training.planning.initial_weights import InitialWeights
from roikit.training.planning.request import Custom
from roikit.training.schedule import Clock
from roikit.training.state import TrainState


@dataclass
class Run:
    settings: Settings
    data: RunData
    data_hashes: dict[str, str]  # from before `images_per_minute`, so that more minutes may follow
    model: Model
    state: TrainState
    folder: RunFolder
    group: ProcessGroup
    clock: Clock
    custom: Custom
    initial_weights: InitialWeights | None = None  # a resumed run has not read them

    @cached_property
    def compute(self) -> Compute:
        return Compute.choose(self.settings.compute)

    @cached_property
    def detector(self) -> Detector:
        """The model with its current weights."""
        return Detector(Predictor(self.model, self.compute))

    @cached_property
    def features(self) -> FeatureCache | None:
        """The frozen features that every stage shares, if the run caches any."""
        if not self.settings.run.cached_views:
            return None
        return FeatureCache(self.data.train.db, self.detector.predictor, self.settings)

    def save_model(self, path: Path) -> None:
        self._check_weights_are_finite()
        self.group.run_on_main(lambda: self.model.save(path))

    def save_checkpoint(self, optimiser_state: Mapping[str, torch.Tensor], log: LogState) -> Path:
        self._check_weights_are_finite()
        provenance = self.model.provenance
        checkpoint = Checkpoint(
            state=replace(self.state, seconds=self.clock.seconds()),
            log=log,
            settings=defining_settings(self.settings),
            data_hashes=self.data_hashes,
            trained_parts=self.model.trained,
            trained_on=provenance.trained_on,
            hold_out=self.data.hold_out._replace(validated=provenance.held_out),
            network=self.model.network.state_dict(),
            optimiser=optimiser_state,
        )
        return self.group.run_on_main(lambda: checkpoint.save(self.folder.checkpoints))

    def save_snapshot(self) -> None:
        """Write a model file named after the step, as the originals do, if the settings ask."""
        process = self.settings.process
        if not process.snapshot_prefix:
            return
        self.save_model(snapshot_path(process.snapshot_prefix, self.state.step))
        if self.group.is_main and process.snapshots_kept:
            snapshots = list_snapshots(process.snapshot_prefix, up_to=self.state.step)
            for old_snapshot in snapshots[: -process.snapshots_kept]:
                old_snapshot.unlink()

    def _check_weights_are_finite(self) -> None:
        sums = [parameter.detach().sum() for parameter in self.model.network.parameters()]
        if not torch.stack(sums).isfinite().all():
            message = f"the weights are not finite after step {self.state.step}"
            raise RoikitError(f"{message}; try a lower --learning-rate")


def snapshot_path(prefix: str, step: int) -> Path:
    return Path(f"{prefix}_iter_{step}.safetensors")


def list_snapshots(prefix: str, up_to: int) -> list[Path]:
    """The snapshots on disk up to a step, oldest first."""
    paths = glob.glob(f"{glob.escape(prefix)}_iter_*.safetensors")
    suffixes = [Path(path).stem.rpartition("_")[2] for path in paths]
    steps = sorted(int(suffix) for suffix in suffixes if suffix.isdigit())
    return [snapshot_path(prefix, step) for step in steps if step <= up_to]
