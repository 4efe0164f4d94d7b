"""One of the originals' training runs, in our loop."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from roikit.datasets.selection import TrainingImages
from roikit.errors import DataError, RoikitError
from roikit.fitting.budget import Device
from roikit.inference.model_file import Model
from roikit.legacy import edits, stock
from roikit.legacy.config import cfg
from roikit.legacy.datasets.imdb import Roidb
from roikit.legacy.train import net_file
from roikit.legacy.train.cfg_settings import ConfigTranslator, to_native_roidb
from roikit.legacy.train.solver_file import SolverFile
from roikit.settings.flat import user_settings
from roikit.training.launch import run_training
from roikit.training.planning.plan import plan_training
from roikit.training.planning.request import TrainRequest
from roikit.training.run import snapshot_path
from roikit.utils.console import say, warn
from roikit.utils.files import StrPath


def default_device() -> str:
    """The device to use: `cfg`'s GPU or, under torchrun, this process's; else the CPU."""
    if not torch.cuda.is_available():
        return "cpu"
    return "cuda" if "LOCAL_RANK" in os.environ else f"cuda:{cfg.get('GPU_ID', 0)}"


@dataclass
class Session:
    solver: SolverFile
    roidb: Roidb
    output_dir: StrPath
    weights: StrPath | None
    val_roidb: Roidb | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        infix = cfg.TRAIN.get("SNAPSHOT_INFIX")
        name = f"{self.solver.prefix}_{infix}" if infix else self.solver.prefix
        self._prefix = os.path.join(os.path.abspath(self.output_dir), name)
        self._db = to_native_roidb(self.roidb, with_proposals=self.solver.stage.rois == "stored")
        self._weights = stock.initial_weights(os.fspath(self.weights or "none"))
        self._model: Model | None = None
        self._steps = 0

    def train(self, steps: int, resume: bool, only_last: bool = False) -> list[str]:
        """Train, and return the snapshots' paths. Checkpoints and logs go beside them."""
        given = self._settings() | {"steps": steps, "resume": resume, "overwrite": True}
        given |= {"snapshots_kept": 1} if only_last else {}
        val = to_native_roidb(self.val_roidb, with_proposals=False) if self.val_roidb else None
        request = TrainRequest(
            TrainingImages(self._db, val),
            user_settings(None, given),
            f"{self._prefix}_run",
            stages=[self.solver.stage],
        )
        try:
            run = run_training(request, time.monotonic())
        except DataError as error:
            if error.problems[0].kind != "other-run":
                raise
            cause = str(error).rpartition(";")[0]
            raise RoikitError(f"{cause}; to start afresh, change EXP_DIR or the tag") from None
        self._model, self._steps = run.model, run.state.step
        if run.group.is_main and not snapshot_path(self._prefix, self._steps).exists():
            self.snapshot()
        every = given["snapshot_every"] or self._steps
        steps_saved = [*range(every, self._steps, every), self._steps]
        paths = [snapshot_path(self._prefix, step) for step in steps_saved]
        return [str(path) for path in paths if path.exists()]

    def snapshot(self) -> Path:
        """Write the current weights as a snapshot, and return its path."""
        if self._model is None:
            given = user_settings(None, self._settings())
            settings, weights, _ = plan_training(self._db, given, Device())
            self._model = Model(weights.build_network(settings, self._db.classes), self._db.classes)
        path = snapshot_path(self._prefix, self._steps)
        self._model.save(path)
        return path

    def _settings(self) -> dict[str, Any]:
        if not self.weights:
            warn("no weights were given, so training starts from random ones and will learn little")
        translator, stored = ConfigTranslator(), self._db.proposals is not None
        settings = translator.settings(self.solver.settings, stored, self._weights)
        # A stage that leaves the RPN alone keeps the anchors of the weights that it starts from.
        trains_rpn = "rpn" in self.solver.stage.trains
        anchors = edits.anchors_in_force(self.solver.anchors) if trains_rpn else None
        settings |= anchors.settings() if anchors else {}
        if self.solver.graph:
            net_file.check_outputs(self.solver.graph, anchors, len(self._db.classes))
        say(f"The network is the preset {settings['preset']}; a graph's wiring is not interpreted")
        if ignored := [*self.solver.ignored, *translator.ignored()]:
            say(f"These settings are ignored: {', '.join(ignored)}")
        return settings | {
            "flip": any(entry["flipped"] for entry in self.roidb),
            "snapshot_prefix": self._prefix,
            "device": self.device or default_device(),
        }
