"""Calling a run's callbacks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from roikit.training.callbacks import Event, Hook, trackers
from roikit.training.callbacks.console import Console
from roikit.training.callbacks.early_stopping import EarlyStopping
from roikit.training.callbacks.metrics_file import MetricsFile
from roikit.training.files.checkpoint import LogState
from roikit.training.files.resume import defining_settings
from roikit.training.run import Run


class Reporter:
    """Calls the built-in callbacks and then the user's, in the main process alone."""

    def __init__(self, run: Run, log: LogState, callbacks: Sequence[object]) -> None:
        self.log_state, self._run, self._is_stopping = log, run, False
        self._callbacks = [*_built_in(run, log), *callbacks] if run.group.is_main else []
        state, settings = run.state, defining_settings(run.settings)
        self._event = Event(state.step, 0, 0, run.folder.path, run.detector, self._stop, settings)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Start the callbacks. Each that has started is told of the end, however that comes."""
        started = []
        try:
            for callback in self._callbacks:
                self._call(callback, "on_start")
                started.append(callback)
            yield
        finally:
            model = self._run.folder.model if self._run.state.finished else None
            for callback in started:
                self._call(callback, "on_end", path=model)

    def report(self, hook: Hook, **fields: Any) -> None:
        for callback in self._callbacks:
            self._call(callback, hook, **fields)

    def log(self, **figures: Any) -> dict[str, Any]:
        """Report a record of these figures, and return it."""
        state = self._run.state
        record = {"step": state.step, "seconds": round(state.seconds, 2), **figures}
        self.log_state.records += 1
        self.report("on_log", record=record)
        return record

    def take_stop_request(self) -> bool:
        """Whether a callback has asked to stop. Every process must ask, and gets one answer."""
        (requests,), self._is_stopping = self._run.group.all_reduce([self._is_stopping]), False
        return requests > 0

    def _stop(self) -> None:
        self._is_stopping = True

    def _call(self, callback: object, hook: Hook, **fields: Any) -> None:
        if method := getattr(callback, hook, None):
            state = self._run.state
            now: dict[str, Any] = {
                "step": state.step,
                "seconds": state.seconds,
                "progress": state.progress,
            }
            method(replace(self._event, **{**now, **fields}))


def _built_in(run: Run, log: LogState) -> Iterator[object]:
    process, val = run.settings.process, run.data.val_sample(run.settings)
    yield Console(process.print_every)
    yield MetricsFile(run.folder, log.records)
    if run.settings.run.patience:
        yield EarlyStopping(run.settings.run.patience)
    if process.tensorboard:
        yield trackers.TensorBoard(run.folder, val[:4] if val else None)
    if process.mlflow:
        yield trackers.MLflow(run.folder)
    if process.wandb:
        yield trackers.WeightsAndBiases(run.folder)
