"""TensorBoard, MLflow and Weights & Biases. Each library's own variables say where it writes."""

from typing import Any

from roikit.roidb import RoiDB
from roikit.training.callbacks import Event, scalars
from roikit.training.files.folder import RunFolder
from roikit.training.validation import draw_sample_detections
from roikit.utils.outputs import write_text


class TensorBoard:
    """Logs the curves, and the detections in `sample`. A resumed run hides the steps it redoes."""

    def __init__(self, folder: RunFolder, sample: RoiDB | None) -> None:
        self._folder, self._sample = folder, sample

    def on_start(self, event: Event) -> None:
        from torch.utils.tensorboard import SummaryWriter

        path = str(self._folder.tensorboard)
        self._writer = SummaryWriter(path, purge_step=event.step + 1, flush_secs=10)

    def on_log(self, event: Event) -> None:
        for name, value in scalars(event.record).items():
            self._writer.add_scalar(name, value, event.step)

    def on_validation(self, event: Event) -> None:
        if self._sample and "ap" in event.scores:
            picture = draw_sample_detections(event.detector, self._sample, columns=2)
            self._writer.add_image("detections", picture, event.step, dataformats="HWC")

    def on_end(self, _: Event) -> None:
        self._writer.close()


class MLflow:
    """The settings, the curves and the model. A resumed run goes on in the same MLflow run."""

    def __init__(self, folder: RunFolder) -> None:
        import mlflow

        self._mlflow, self._folder, self._id_file = mlflow, folder, folder.tracker_id("mlflow")

    def on_start(self, event: Event) -> None:
        run_id = self._id_file.read_text() if self._id_file.exists() else None
        is_nested = self._mlflow.active_run() is not None  # in one of the caller's
        run = self._mlflow.start_run(run_id, run_name=event.folder.name, nested=is_nested)
        write_text(self._id_file, run.info.run_id)
        # A parameter cannot change, though a resumed run's budget may.
        fresh = {name: event.settings[name] for name in event.settings.keys() - run.data.params}
        self._mlflow.log_params(fresh)

    def on_log(self, event: Event) -> None:
        self._mlflow.log_metrics(scalars(event.record), event.step)

    def on_end(self, event: Event) -> None:
        if event.path:
            for file in (event.path, self._folder.settings, self._folder.curves):
                self._mlflow.log_artifact(str(file))
        self._mlflow.end_run("FINISHED" if event.path else "KILLED")


class WeightsAndBiases:
    """The settings, the curves and the model. A resumed run goes on in the same W&B run."""

    def __init__(self, folder: RunFolder) -> None:
        self._id_file = folder.tracker_id("wandb")

    def on_start(self, event: Event) -> None:
        import wandb

        self._run: Any = wandb.init(
            id=self._id_file.read_text() if self._id_file.exists() else None,
            resume="allow",
            name=event.folder.name,
            dir=event.folder,
            config=dict(event.settings),
            allow_val_change=True,
            reinit="create_new",
        )
        write_text(self._id_file, self._run.id)
        # Its own count of steps cannot go back to a checkpoint's.
        self._run.define_metric("*", step_metric="step")

    def on_log(self, event: Event) -> None:
        self._run.log({"step": event.step, **scalars(event.record)})

    def on_end(self, event: Event) -> None:
        if event.path:
            self._run.log_artifact(str(event.path), f"model-{self._run.id}", type="model")
        self._run.finish(exit_code=0 if event.path else 1)
