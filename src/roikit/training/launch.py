"""A run from start to finish: check the data, choose the settings, train, and leave the files."""

import copy
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from roikit.batches.user_transform import TransformFunction
from roikit.datasets.selection import TrainingImages, TrainingSources, load_validation
from roikit.errors import SettingsError
from roikit.inference import Detector
from roikit.inference.model_file import Model
from roikit.model.network import LossFunction
from roikit.roidb import RoiDB
from roikit.runtime.compute import Compute
from roikit.runtime.process_group import join_process_group, was_restarted
from roikit.settings.flat import apply, flatten, user_settings
from roikit.settings.training import Settings
from roikit.training import summary
from roikit.training.callbacks import checked
from roikit.training.files.checkpoint import Checkpoint
from roikit.training.files.folder import RunFolder, default_run_name
from roikit.training.loop import train_stages
from roikit.training.planning.request import Custom, TrainRequest
from roikit.training.run import Run
from roikit.training.schedule import Clock
from roikit.training.stages import SCHEMES
from roikit.training.start import new_run, resumed_run
from roikit.utils.extras import require
from roikit.utils.files import StrPath


def train(
    db: RoiDB | StrPath | Sequence[StrPath],
    val: RoiDB | StrPath | None = None,
    out: StrPath | None = None,
    *,
    config: StrPath | None = None,
    split: str | None = None,
    transform: TransformFunction | None = None,
    backbone: nn.Module | None = None,
    loss: LossFunction | None = None,
    callbacks: Iterable[object] = (),
    **settings: Any,
) -> Detector:
    """Train on `db`, leave the run in the folder `out`, and return its best detector.

    `db` is a table, or the paths of datasets, whose splits are chosen as `roikit train` does
    unless `split` names one. Without `val`, a share of `db` is held out to choose the best weights.
    `settings` are those of docs/settings.md, such as `minutes=3`. They override the TOML `config`.
    docs/extending.md describes `transform`, `backbone`, `loss` and `callbacks`.
    """
    start_time, given = time.monotonic(), user_settings(config, settings)
    source, sources = apply(Settings(), given).source, None
    if isinstance(db, RoiDB):
        reading = settings.keys() & flatten(source).keys() - {"skip_bad"}
        if name := "split" if split else min(reading, default=None):
            raise SettingsError(f"{name} says how a dataset is read; give it to roikit.load")
        val = val if val is None or isinstance(val, RoiDB) else load_validation(val, source)
        images = TrainingImages(db, val)
    else:
        sources = TrainingSources(_as_paths(db), split, val)
        images = sources.load(source)
    custom = Custom(transform, backbone, loss, checked(callbacks))
    name = default_run_name(images.db.paths)
    request = TrainRequest(images, given, out, name, sources=sources, custom=custom)
    return run_training(request, start_time).detector


def _as_paths(data: Any) -> list[StrPath]:
    paths = list(data) if isinstance(data, list | tuple) else [data]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise TypeError(f"expected a RoiDB, a dataset's path or a list of paths, not {data!r:.60}")
    return paths


def run_training(request: TrainRequest, start_time: float) -> Run:
    """The finished run, with its best model. Minutes count from the monotonic `start_time`."""
    request = request.completed()
    requested = request.settings
    device = Compute.choose(requested.compute).device
    for tracker in ("tensorboard", "mlflow", "wandb"):
        if getattr(requested.process, tracker):
            require(tracker, tracker)
    gpus = [device] if device.type == "cuda" else []
    with join_process_group(device) as group, torch.random.fork_rng(gpus), ExitStack() as locks:
        may_resume = requested.process.resume or was_restarted(group)

        def open_folder() -> tuple[RunFolder, Checkpoint | None]:
            out, name = request.out, request.name
            folder = RunFolder(out) if out else RunFolder.under_runs(name, may_resume)
            locks.enter_context(folder.locked())
            return folder, folder.find_checkpoint(may_resume, requested.process.overwrite)

        folder, checkpoint = group.run_on_main(open_folder)
        if checkpoint:
            run = resumed_run(request, checkpoint, folder, group, Clock(start_time))
        else:
            run = new_run(request, folder, group, Clock(start_time))
        if has_trained := not run.state.finished:
            train_stages(run, request.stages or SCHEMES[run.settings.run.scheme], checkpoint)
            summary.print_ending(run)
        backbone = copy.deepcopy(request.custom.backbone)
        run = replace(run, model=group.run_on_main(lambda: Model.load(folder.model, backbone)))
        if has_trained and "head" in run.model.trained:
            summary.print_threshold(run)
            summary.print_score(run)
        return run
