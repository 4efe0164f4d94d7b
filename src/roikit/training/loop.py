"""The one training loop. It runs a stage from wherever the run's position says."""

import math
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from roikit.errors import RoikitError
from roikit.inference.model_file import Model
from roikit.settings.flat import apply
from roikit.training.loader import DeviceLoader, Inputs
from roikit.training.logs.logger import Log
from roikit.training.schedule import ClockPace, StepPace
from roikit.training.signals import Interruption
from roikit.training.state import Run
from roikit.training.trainer import NotFinite, Trainer
from roikit.training.validation import sample_sheet, validate
from roikit.utils.console import say

CHECKPOINT_SECONDS = 120


@dataclass
class Loop:
    run: Run
    feed: DeviceLoader
    learner: Trainer
    pace: StepPace | ClockPace
    log: Log
    is_last: bool  # only the last stage is validated, as the others make no whole model

    def __post_init__(self) -> None:
        self._interruption = Interruption()
        self._stopping = self._checkpoint_due = False
        self._checkpointed = time.monotonic()
        self._rehearsed = -math.inf

    def go(self, solver_state: Mapping[str, Tensor]) -> None:
        position = self.run.position
        self.learner.solver.restore(solver_state)
        with self._interruption, closing(self.feed.starting_at(position.step)) as batches:
            self._attend()  # a validation may have been interrupted
            while position.progress < 1:
                self._step(next(batches))
                self._attend()

    def _step(self, inputs: Inputs) -> None:
        run, position = self.run, self.run.position
        rate = self.learner.solver.rate(position.step - position.stage_start, position.progress)
        try:
            losses = self.learner.learn(inputs, position.step, rate)
        except NotFinite as what:
            files = ", ".join(self.feed.files(position.step))
            message = f"the {what} is not finite at step {position.step + 1}, on {files}"
            advice = "if these are sound, try a lower --learning-rate"
            raise RoikitError(f"{message}; {advice}") from None
        position.step += 1
        position.seconds = run.clock.seconds()
        done = position.step - position.stage_start
        self._agree(self.pace.progress(done))
        self.log.step(losses, rate, flush=self._validation_due() or position.progress == 1)
        self.log.show(self.pace.seconds_left(done))
        self._log_validation_losses()

    def _agree(self, progress: float) -> None:
        """All processes follow the leader's clock, and stop if any of them is told to."""
        group, position = self.run.group, self.run.position
        if every := self.run.settings.process.checkpoint_every:
            due = position.step % every == 0
        else:
            due = time.monotonic() - self._checkpointed > CHECKPOINT_SECONDS
        own = [
            progress * group.is_main,
            due and group.is_main,
            self._interruption.received is not None,
        ]
        progress, dues, signals = group.all_reduce(own)
        position.progress = max(position.progress, progress)
        self._checkpoint_due, self._stopping = bool(dues), bool(signals)

    def _attend(self) -> None:
        """Whatever falls due between two steps. The checkpoint is last, so it covers the rest."""
        run, position, process = self.run, self.run.position, self.run.settings.process
        if self._validation_due() and not self._stopping:
            self._validate()
        ended = position.progress == 1 and not self._validation_due()
        if ended and not (self.is_last and run.settings.run.validations):
            file = run.folder.model if self.is_last else run.folder.stage_model(position.stage)
            run.save_model(file)
        every = process.snapshot_every
        on_the_mark = position.step and every and position.step % every == 0
        if process.snapshot_prefix and (ended or on_the_mark):
            run.save_snapshot(process.snapshot_prefix)

        position.finished = ended and self.is_last
        if ended or self._stopping or self._checkpoint_due:
            run.save_checkpoint(self.learner.solver)
            self._checkpointed = time.monotonic()
        if self._stopping:
            say(f"Stopped after step {position.step}; to go on, repeat the command with --resume")
            self._interruption.act()

    def _validation_due(self) -> bool:
        return self.is_last and self._validations_so_far() > self.run.position.validations

    def _validations_so_far(self) -> int:
        return int(self.run.position.progress * self.run.settings.run.validations)

    def _validate(self) -> None:
        run, position, began = self.run, self.run.position, time.monotonic()
        val = run.data.val_sample(run.settings)
        result = validate(run.detector, val, run.group, lambda: not self._interruption.received)
        if result is None:
            self._stopping = True
            return
        position.validations = self._validations_so_far()
        gained = result.merit > position.best_score or not result.scores
        position.validations_since_gain = 0 if gained else position.validations_since_gain + 1
        is_best = result.merit >= position.best_score
        self.log.validation(result.scores, is_best)
        if is_best:
            position.best_score = result.merit
            run.model.min_score = result.min_score or Model.min_score
            run.save_model(run.folder.model)
        if self.log.board and val and "head" in run.model.trained:
            self.log.board.show(sample_sheet(run.detector, val[:4], columns=2), position.step)
        self.pace.validated_in(time.monotonic() - began)

        out_of_patience = 0 < run.settings.run.patience <= position.validations_since_gain
        if out_of_patience and position.progress < 1:
            say(f"Stopping early: no gain in {position.validations_since_gain} validations")
            position.progress, position.validations = 1.0, run.settings.run.validations

    def _log_validation_losses(self) -> None:
        run, every = self.run, self.run.settings.process.val_loss_seconds
        due = every is not None and time.monotonic() - self._rehearsed >= every
        if due and run.group.is_main and self._val_feed:
            self.log.validation_losses(self.learner.rehearse(self._val_feed[run.position.step]))
            self._rehearsed = time.monotonic()

    @cached_property
    def _val_feed(self) -> DeviceLoader | None:
        run = self.run
        if run.data.val is None:
            return None
        unflipped = apply(run.settings, {"batch_size": 1, "flip": False, "cache_mb": 0})
        return DeviceLoader(run.data.val.db, unflipped, range(1), run.compute.device)
