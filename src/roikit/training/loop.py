"""The one training loop."""

import math
import time
from dataclasses import asdict, dataclass

import torch

from roikit.batches import Batch, Batches
from roikit.errors import RoikitError
from roikit.inference import Detector
from roikit.inference.model_file import Model
from roikit.metrics import voc
from roikit.metrics.evaluation import detect
from roikit.model.compute import Compute
from roikit.roidb import RoiDB
from roikit.settings.training import Settings
from roikit.training.feed import to_inputs
from roikit.training.folder import RunFolder
from roikit.training.log import Log
from roikit.training.pace import Pace
from roikit.training.solver import Solver


@dataclass
class Loop:
    model: Model
    db: RoiDB
    val: RoiDB | None
    settings: Settings
    compute: Compute
    folder: RunFolder
    pace: Pace
    log: Log

    def run(self) -> None:
        settings = self.settings
        solver = Solver(self.compute.place(self.model.network), settings.solver, self.compute)
        batches = Batches(
            self.db,
            seed=settings.run.seed,
            workers=settings.process.workers,
            cache_mb=settings.process.cache_mb,
            **asdict(settings.batches),
        )
        progress, validations, best = 0.0, 0, -math.inf
        for step, batch in enumerate(batches):
            rate = solver.rate(step, progress)
            losses = self._learn(batch, step, solver, rate)
            progress = max(progress, self.pace.progress(step + 1))
            facts = {"step": step + 1, "seconds": round(self.pace.elapsed(), 2), "rate": rate}
            due = int(progress * settings.run.validations) > validations
            self.log.step(facts, losses, last=due)
            self.log.show(progress, self.pace.seconds_left(step + 1))
            if due:
                validations = int(progress * settings.run.validations)
                scores = self._validate()
                score = scores.get("ap", 0.0)
                self.log.validation(facts, scores, best=score >= best)
                if score >= best:
                    best = score
                    self.model.save(self.folder.model)
            if progress >= 1:
                return

    def _learn(self, batch: Batch, step: int, solver: Solver, rate: float) -> dict[str, float]:
        position = step * self.settings.batches.batch_size
        inputs = to_inputs(batch, position, self.settings.run.seed, self.compute.device)
        with self.compute.autocast():
            losses = self.model.network.train()(*inputs)
        stacked = torch.stack(list(losses.values()))
        solver.backward(stacked.sum())
        values = dict(zip(losses, stacked.tolist(), strict=True))
        if not math.isfinite(sum(values.values())):
            files = ", ".join(self.db.paths[row] for row in batch.indices)
            raise RoikitError(f"the loss is not finite at step {step + 1}, on {files}")
        solver.step(rate)
        return values

    def _validate(self) -> dict[str, float]:
        """AP50, and the mean AP over ten IoU thresholds, which is steadier and picks the best."""
        if self.val is None:
            return {}
        began = time.monotonic()
        found = list(detect(Detector(self.model, self.compute), self.val))
        areas = voc.mean_areas(self.val, voc.rank(self.val, found))
        self.pace.validation_seconds = time.monotonic() - began
        return {"ap50": float(areas[0]), "ap": float(areas.mean())}
