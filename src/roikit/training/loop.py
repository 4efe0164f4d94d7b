"""The one training loop: get a batch, step, log, validate, checkpoint."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

import torch

from roikit.errors import DataError, Problem, RoikitError
from roikit.inference.model_file import Model
from roikit.runtime.memory import TRAINING_ADVICE, out_of_memory_advice
from roikit.training import stage_setup
from roikit.training.callbacks.reporter import Reporter
from roikit.training.data.loader import DeviceBatch, DeviceLoader
from roikit.training.files.checkpoint import Checkpoint, LogState
from roikit.training.run import Run
from roikit.training.schedule import learning_rate
from roikit.training.signals import DeferredSignals
from roikit.training.stages import Stage
from roikit.training.trainer import Losses, Trainer
from roikit.training.validation import validate
from roikit.utils.console import say

CHECKPOINT_SECONDS = 120
STEPS_PER_RECORD = 10


def train_stages(run: Run, stages: Sequence[Stage], checkpoint: Checkpoint | None) -> None:
    """Train each stage in turn, from the start or from where `checkpoint` left off."""
    state = run.state
    reporter = Reporter(run, checkpoint.log if checkpoint else LogState(), run.custom.callbacks)
    with reporter.running(), out_of_memory_advice(TRAINING_ADVICE):
        for index, stage in list(enumerate(stages))[state.stage :]:
            if len(stages) > 1:
                say(f"Stage {index + 1} of {len(stages)}: {stage.name}")
            if checkpoint is None:
                state.begin_stage(index)
            loader = stage_setup.build_loader(run, stage)
            if checkpoint is None:
                stage_setup.prepare_network(run, stage, loader)
            trainer = Trainer(run.model.network, stage.trains, run.settings, run.compute, run.group)
            if checkpoint is not None:
                trainer.optimiser.load_state_dict(checkpoint.optimiser)
            try:
                TrainingLoop(run, stages, loader, trainer, reporter).train()
            finally:
                trainer.release_memory()
            checkpoint = None


class _Decisions(NamedTuple):
    """The actions after a step. All processes must agree on them."""

    progress: float
    is_checkpoint_due: bool
    is_interrupted: bool


class TrainingLoop:
    """Trains the stage that the run's state is in."""

    def __init__(
        self,
        run: Run,
        stages: Sequence[Stage],
        loader: DeviceLoader,
        trainer: Trainer,
        reporter: Reporter,
    ) -> None:
        self.run, self.state = run, run.state
        self.loader, self.trainer, self.reporter = loader, trainer, reporter
        self.schedule = stage_setup.build_schedule(run, stages)
        self.val_loss_loader = stage_setup.build_val_loss_loader(run)
        self.signals = DeferredSignals()
        self.is_last_stage = run.state.stage == len(stages) - 1
        # Earlier stages make no whole model, so they are not validated.
        self.total_validations = run.settings.run.validations if self.is_last_stage else 0
        self._unread: list[tuple[Losses, torch.Tensor]] = []  # the latest steps', on the device
        self._has_checkpoint = run.state.step > 0
        self._last_checkpoint_time = time.monotonic()
        self._last_val_loss_time = -math.inf

    def train(self) -> None:
        state = self.state
        with self.signals, closing(self.loader.iterate_from(state.step)) as batches:
            self._validate_if_due()  # one may have been interrupted
            while state.progress < 1:
                batch = self._next_batch(batches)
                rate = learning_rate(self.run.settings.solver, state.steps_in_stage, state.progress)
                self._unread.append(self.trainer.train_step(batch, state.step, rate))

                decisions = self._synchronise()
                state.count_step(decisions.progress, self.run.clock.seconds())
                self._log(rate)
                self._snapshot_if_due()
                if decisions.is_interrupted:
                    self._checkpoint_and_exit()
                self._validate_if_due()
                if decisions.is_checkpoint_due and state.progress < 1:
                    self._checkpoint()
            self._finish_stage()

    def _next_batch(self, batches: Iterator[DeviceBatch]) -> DeviceBatch:
        """The next batch. If any process cannot read an image, all of them save and stop."""
        batch, problems = None, list[Problem]()
        try:
            batch = next(batches)
        except DataError as error:
            problems += error.problems
        if self.run.group.all_reduce([len(problems)])[0] or batch is None:
            self._save_and_raise(DataError(self.run.group.all_gather(problems)))
        return batch

    def _save_and_raise(self, error: DataError) -> NoReturn:
        if self.state.step:
            self._checkpoint()
            model = self.run.folder.best_model()
            if not self.state.validations:
                self._save_model(model)
            advice = f"put the image back and use --resume, or start again with --weights {model}"
            say(f"Stopped after step {self.state.step}; {advice}")
        raise error

    def _read_losses(self) -> None:
        """Wait for the latest steps and log their losses. Raise if any of them was not finite."""
        if not self._unread:
            return
        names, first_step = list(self._unread[0][0]), self.state.step - len(self._unread)
        figures = torch.stack([torch.stack([*each.values(), norm]) for each, norm in self._unread])
        self._unread.clear()
        seconds_left = self.schedule.seconds_left(self.state.steps_in_stage)
        self.run.group.sum_in_place(figures)
        for step, (*losses, norm) in enumerate(figures.tolist(), first_step):
            if not math.isfinite(sum(losses)):
                self._raise_not_finite("loss", step)
            # With a scaled loss, a gradient that overflows is routine.
            if not math.isfinite(norm) and not self.trainer.optimiser.scales_loss:
                self._raise_not_finite("gradient", step)
            by_name = dict(zip(names, losses, strict=True))
            self.reporter.log_state.unlogged.append(by_name)
            self.reporter.report(
                "on_step", step=step + 1, losses=by_name, seconds_left=seconds_left
            )

    def _raise_not_finite(self, quantity: str, step: int) -> NoReturn:
        files = ", ".join(self.loader.image_paths(step))
        message = f"the {quantity} is not finite at step {step + 1}, on {files}"
        raise RoikitError(f"{message}; if these are sound, try a lower --learning-rate")

    def _synchronise(self) -> _Decisions:
        """The main process's progress and checkpoint timer, and whether any process must stop."""
        group, every = self.run.group, self.run.settings.process.checkpoint_every
        progress = self.schedule.progress(self.state.steps_in_stage + 1)
        if every:
            is_due = (self.state.step + 1) % every == 0
        else:
            is_due = time.monotonic() - self._last_checkpoint_time > CHECKPOINT_SECONDS
        from_main = [progress, is_due] if group.is_main else [0, 0]
        progress, num_due, num_signals = group.all_reduce([*from_main, self.signals.is_pending])
        return _Decisions(progress, num_due > 0, num_signals > 0)

    def _log(self, rate: float) -> None:
        """Report the latest steps. A GPU is waited for only when a record is due."""
        state, process = self.state, self.run.settings.process
        intervals = filter(None, (STEPS_PER_RECORD, process.print_every))
        is_due = any(state.step % interval == 0 for interval in intervals)
        if is_due or self._is_ending() or self.run.compute.device.type != "cuda":
            self._read_losses()
            if self.reporter.take_stop_request():
                state.progress = 1.0
        if is_due or self._is_ending():
            steps = self.reporter.log_state.unlogged
            means = {name: sum(step[name] for step in steps) / len(steps) for name in steps[0]}
            steps.clear()
            self.reporter.log(rate=rate, loss=sum(means.values()), losses=means)

        interval = process.val_loss_seconds or 0
        if self.val_loss_loader and time.monotonic() - self._last_val_loss_time >= interval:
            with suppress(DataError):  # the next validation reports it, in every process
                losses = self.trainer.validation_losses(self.val_loss_loader[state.step])
                self.reporter.log(validation_losses=losses)
            self._last_val_loss_time = time.monotonic()

    def _is_ending(self) -> bool:
        """Whether the stage ends with this step, or pauses for a validation."""
        return self.state.progress == 1 or self.state.is_validation_due(self.total_validations)

    def _validate_if_due(self) -> None:
        """Score the model, and save it if it is the best so far."""
        run, state = self.run, self.state
        if not state.is_validation_due(self.total_validations):
            return
        if not self._has_checkpoint and state.progress < 1:
            self._checkpoint()  # --resume takes a model with no checkpoint for a finished one
        start_time, val = time.monotonic(), run.data.val_sample(run.settings)
        self.trainer.release_memory()
        try:
            with self.trainer.optimiser.final_weights():
                predictor = run.detector.predictor
                result = validate(predictor, val, run.data.scored, run.group, self.signals)
        except DataError as error:
            self._save_and_raise(error)
        if result is None:
            self._checkpoint_and_exit()

        is_best = state.count_validation(result.main_score, self.total_validations)
        record = self.reporter.log(**result.figures)
        if is_best:
            run.model.min_score = result.min_score or Model.min_score
            self._save_model(run.folder.best_model())
        with self.trainer.optimiser.final_weights():
            self.reporter.report(
                "on_validation",
                record=record,
                scores=result.scores,
                is_best=is_best,
                validations_since_gain=state.validations_since_gain,
                path=run.folder.best_model(),
            )
        self.schedule.note_validation_time(time.monotonic() - start_time)
        if self.reporter.take_stop_request():
            state.stop_early(self.total_validations)

    def _snapshot_if_due(self) -> None:
        every = self.run.settings.process.snapshot_every
        if every and self.state.step % every == 0 and self.state.progress < 1:
            self._save_snapshot()

    def _save_snapshot(self) -> None:
        self._read_losses()
        with self.trainer.optimiser.final_weights():
            self.run.save_snapshot()

    def _save_model(self, path: Path) -> None:
        with self.trainer.optimiser.final_weights():
            self.run.save_model(path)

    def _checkpoint(self) -> None:
        self._read_losses()
        path = self.run.save_checkpoint(
            self.trainer.optimiser.state_dict(), self.reporter.log_state
        )
        self.reporter.report("on_checkpoint", path=path)
        self._has_checkpoint, self._last_checkpoint_time = True, time.monotonic()

    def _checkpoint_and_exit(self) -> NoReturn:
        self._checkpoint()
        say(f"Stopped after step {self.state.step}; to go on, repeat the command with --resume")
        self.signals.exit()

    def _finish_stage(self) -> None:
        run = self.run
        if not self.is_last_stage:
            self._save_model(run.folder.stage_model(self.state.stage))
        elif not self.total_validations:  # otherwise the best weights are already saved
            self._save_model(run.folder.best_model())
        self._save_snapshot()
        if self.is_last_stage:
            run.group.run_on_main(run.folder.publish_model)
            self.state.finish()
        self._checkpoint()
