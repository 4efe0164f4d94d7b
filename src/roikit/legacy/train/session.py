"""One of the originals' training runs, carried out by our loop."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from roikit import fitting
from roikit.errors import DataError, RoikitError
from roikit.inference.model_file import Model
from roikit.legacy.config import cfg
from roikit.legacy.datasets.imdb import Roidb
from roikit.legacy.train.recipe import Recipe, table_of
from roikit.legacy.train.solver_file import SolverFile
from roikit.settings.flat import apply, gather
from roikit.settings.training import Settings
from roikit.training.initial_weights import read_start
from roikit.training.run import Request, run_training
from roikit.training.state import snapshot_path, snapshots
from roikit.utils.console import say, warn
from roikit.utils.files import StrPath


def gpu_or_cpu() -> str:
    """The originals assume a GPU. Under torchrun, each process takes its own."""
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
        self._db = table_of(self.roidb, with_proposals=self.solver.stage.rois == "stored")
        self._model: Model | None = None
        self._steps = 0

    def train(self, steps: int, resume: bool, only_last: bool = False) -> list[str]:
        """The paths of the snapshots. Checkpoints and logs go in a folder beside them."""
        given = self._settings() | {"steps": steps, "resume": resume, "overwrite": True}
        given |= {"snapshots_kept": 1} if only_last else {}
        val = table_of(self.val_roidb, with_proposals=False) if self.val_roidb else None
        request = Request(
            self._db, val, gather(None, given), f"{self._prefix}_run", stages=[self.solver.stage]
        )
        try:
            run = run_training(request, time.monotonic())
        except DataError as error:
            if error.problems[0].kind != "other-run":
                raise
            cause = str(error).rpartition(";")[0]
            raise RoikitError(f"{cause}; to start afresh, change EXP_DIR or the tag") from None
        self._model, self._steps = run.model, run.position.step
        if run.group.is_main and not snapshot_path(self._prefix, self._steps).exists():
            self.snapshot()
        every = given["snapshot_every"] or self._steps
        ours = {
            snapshot_path(self._prefix, n) for n in (*range(0, self._steps, every)[1:], self._steps)
        }
        return [str(own) for own in snapshots(self._prefix, self._steps) if own in ours]

    def snapshot(self) -> Path:
        """Of the weights as they stand."""
        if self._model is None:
            given = gather(None, self._settings())
            start = read_start(apply(Settings(), given).run, given, "fast")
            settings = fitting.resolve(self._db, {**start.implied, **given})
            self._model = Model(start.network(settings, self._db.classes), self._db.classes)
        path = snapshot_path(self._prefix, self._steps)
        self._model.save(path)
        return path

    def _settings(self) -> dict[str, Any]:
        if not self.weights:
            warn("no weights were given, so training starts from random ones and will learn little")
        recipe, stored = Recipe(), self._db.proposals is not None
        settings = recipe.settings(self.solver.settings, stored, os.fspath(self.weights or "none"))
        say(f"The network is the preset {settings['preset']}; graph files are not interpreted")
        if ignored := [*self.solver.ignored, *recipe.ignored()]:
            say(f"These settings are ignored: {', '.join(ignored)}")
        return settings | {
            "flip": any(entry["flipped"] for entry in self.roidb),
            "snapshot_prefix": self._prefix,
            "device": self.device or gpu_or_cpu(),
        }
