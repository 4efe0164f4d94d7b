"""A run from start to finish: check the data, choose the settings, train, and leave the files."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from roikit.errors import SettingsError
from roikit.inference import Detector
from roikit.inference.model_file import Model
from roikit.model.faster_rcnn import FasterRCNN
from roikit.roidb import RoiDB
from roikit.runtime.compute import Compute
from roikit.runtime.process_group import ProcessGroup, join_process_group, restart_count
from roikit.settings.data import SourceSettings
from roikit.settings.flat import apply, flatten, user_settings, write_config
from roikit.settings.training import Settings
from roikit.training import resume, summary
from roikit.training.checkpoint import Checkpoint
from roikit.training.data import prepare_data
from roikit.training.folder import RunFolder, default_run_name
from roikit.training.initial_weights import read_initial_weights
from roikit.training.logs.curves import draw_curves
from roikit.training.logs.logger import read_records
from roikit.training.loop import train_stages
from roikit.training.plan import describe_device, plan_training
from roikit.training.run import Run
from roikit.training.schedule import Clock, total_steps
from roikit.training.stages import SCHEMES, Stage
from roikit.training.state import TrainState
from roikit.utils.console import say
from roikit.utils.extras import require
from roikit.utils.files import StrPath, write_text


def train(
    db: RoiDB,
    val: RoiDB | None = None,
    out: StrPath | None = None,
    *,
    config: StrPath | None = None,
    **settings: Any,
) -> Detector:
    """Train on `db`, leave the run in the folder `out`, and return its best detector.

    `settings` are those of docs/settings.md, such as `minutes=3`. They override the TOML file
    `config`. Without `val`, a share of `db` is held out to choose the best weights.
    """
    for name in settings.keys() & flatten(SourceSettings()).keys() - {"skip_bad"}:
        raise SettingsError(f"{name} says how a dataset is read; give it to roikit.load")
    request = TrainRequest(
        db, val, user_settings(config, settings), out, default_run_name(db.paths)
    )
    return run_training(request, start_time=time.monotonic()).detector


@dataclass(frozen=True)
class TrainRequest:
    db: RoiDB
    val: RoiDB | None
    given: Mapping[str, Any]  # the settings that the user chose
    out: StrPath | None
    name: str = "run"  # of its folder under runs/, if there is no `out`
    stages: Sequence[Stage] = ()  # in place of the scheme's


def run_training(request: TrainRequest, start_time: float) -> Run:
    """The finished run, with its best model. Minutes count from the monotonic `start_time`."""
    request = _attach_proposals(request)
    requested = apply(Settings(), request.given)
    device = Compute.choose(requested.compute).device
    if requested.process.tensorboard:
        require("tensorboard", "tensorboard")
    may_resume = requested.process.resume or restart_count() > 0
    gpus = [device] if device.type == "cuda" else []
    with join_process_group(device) as group, torch.random.fork_rng(gpus), ExitStack() as locks:

        def open_folder() -> tuple[RunFolder, Checkpoint | None]:
            out, name = request.out, request.name
            folder = RunFolder(out) if out else RunFolder.under_runs(name, may_resume)
            locks.enter_context(folder.locked())
            return folder, folder.find_checkpoint(may_resume, requested.process.overwrite)

        folder, checkpoint = group.run_on_main(open_folder)
        if checkpoint:
            run = _resume_run(request, checkpoint, folder, group, Clock(start_time))
        else:
            run = _start_run(request, folder, group, Clock(start_time))
        if not run.state.finished:
            train_stages(run, request.stages or SCHEMES[run.settings.run.scheme], checkpoint)
            summary.print_ending(run)
        group.run_on_main(lambda: draw_curves(read_records(folder.metrics), folder.curves))
        return replace(run, model=group.run_on_main(lambda: Model.load(folder.model)))


def _attach_proposals(request: TrainRequest) -> TrainRequest:
    """The request with stored proposals on its dataset if, and only if, its scheme uses them."""
    given, db = request.given, request.db
    path = given.get("proposals")
    scheme = given.get("scheme", "fast-rcnn" if path or db.proposals else None)
    if path and scheme != "fast-rcnn":
        raise SettingsError(f"the scheme {scheme} takes no stored proposals; fast-rcnn does")
    if scheme != "fast-rcnn":
        return replace(request, db=replace(db, proposals=None))
    if not (path or db.proposals):
        raise SettingsError("fast-rcnn trains on stored proposals; give them with --proposals")
    db = db.with_proposals(path) if path else db
    return replace(request, db=db, given={**given, "scheme": scheme})


def _start_run(request: TrainRequest, folder: RunFolder, group: ProcessGroup, clock: Clock) -> Run:
    given, classes = request.given, request.db.classes
    requested = apply(Settings(), given)
    data = prepare_data(request.db, request.val, requested)
    device = group.run_on_main(lambda: describe_device(requested, group.world_size))
    data = data.limited_to(requested.run.train_images, requested.run.seed)
    settings, weights, reason = plan_training(data.train.db, given, device, clock=clock)
    if given.get("batch_size") is None:
        batch_size = max(settings.batches.batch_size, group.world_size)
        settings = apply(settings, {"batch_size": batch_size})
    data = data.limited_to(settings.run.train_images, settings.run.seed)
    _check_feasible(settings, group, len(data.train.db))

    def build_network() -> FasterRCNN:
        return weights.build_network(settings, classes)

    model = Model(build_network(), classes, provenance=data.provenance, trained=())
    if weights.detector:
        trained_on = np.union1d(data.provenance.trained_on, weights.detector.provenance.trained_on)
        model.provenance = replace(model.provenance, trained_on=trained_on)
        model.trained = weights.detector.trained
    compute = Compute.choose(requested.compute)
    run = Run(settings, data, model, build_network, TrainState(), folder, compute, group, clock)
    summary.print_plan(run, reason)
    group.run_on_main(lambda: _write_first_files(run))
    return run


def _resume_run(
    request: TrainRequest,
    checkpoint: Checkpoint,
    folder: RunFolder,
    group: ProcessGroup,
    clock: Clock,
) -> Run:
    classes = request.db.classes
    settings = resume.resumed_settings(checkpoint, request.given, folder.path)
    data = prepare_data(request.db, request.val, settings)
    data = data.limited_to(settings.run.train_images, settings.run.seed)
    resume.check_same_data(checkpoint, data.hashes, folder.path)
    _check_feasible(settings, group, len(data.train.db))
    state = resume.resumed_state(checkpoint, settings)
    if settings.budget.steps != checkpoint.settings["steps"]:
        group.run_on_main(lambda: write_config(folder.settings, resume.defining_settings(settings)))
    clock.add(state.seconds)

    def build_network() -> FasterRCNN:
        weights = read_initial_weights(flatten(settings), settings.run.preset or "fast")
        return weights.build_network(settings, classes)

    network = FasterRCNN(settings.model, len(classes))
    network.load_state_dict(checkpoint.network)
    provenance = replace(data.provenance, trained_on=checkpoint.trained_on.numpy())
    model = Model(network, classes, provenance=provenance, trained=checkpoint.trained_parts)
    say(f"This run {'finished at' if state.finished else 'resumes after'} step {state.step}")
    compute = Compute.choose(settings.compute)
    return Run(settings, data, model, build_network, state, folder, compute, group, clock)


def _check_feasible(settings: Settings, group: ProcessGroup, num_images: int) -> None:
    batch_size, world_size = settings.batches.batch_size, group.world_size
    if batch_size < world_size:
        raise SettingsError(f"a batch of {batch_size} cannot be shared by {world_size} processes")
    stages = SCHEMES[settings.run.scheme]
    total_steps(settings, num_images, len(stages))  # refuses too few
    if settings.model.rois.normalise_targets == "empirical" and stages[-1].rois == "rpn":
        raise SettingsError("empirical target statistics need stored proposals")
    if settings.run.cached_views and not settings.model.backbone.transformer:
        raise SettingsError("cached_views is for a network with a transformer, such as dino")
    if settings.run.cached_views and settings.budget.minutes and len(stages) > 1:
        raise SettingsError("a transformer trains in stages only under --steps or --epochs")


def _write_first_files(run: Run) -> None:
    run.folder.clear()
    write_config(run.folder.settings, resume.defining_settings(run.settings))
    if run.data.val and run.data.is_held_out:
        write_text(run.folder.held_out, "".join(f"{path}\n" for path in run.data.val.db.paths))
