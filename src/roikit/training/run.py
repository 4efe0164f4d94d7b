"""A run from start to finish: check the data, fit the settings, train, and leave the files."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from roikit import fitting
from roikit.errors import SettingsError
from roikit.inference import Detector
from roikit.inference.model_file import Model
from roikit.model.faster_rcnn import FasterRCNN
from roikit.roidb import RoiDB
from roikit.runtime.compute import Compute
from roikit.runtime.process_group import ProcessGroup, join_process_group, restart_count
from roikit.settings.data import SourceSettings
from roikit.settings.flat import apply, flatten, gather, write_config
from roikit.settings.training import Settings
from roikit.training import resume
from roikit.training.checkpoint import Checkpoint, Position
from roikit.training.data import prepare
from roikit.training.folder import RunFolder
from roikit.training.initial_weights import read_start
from roikit.training.logs.curves import draw_curves
from roikit.training.logs.logger import read_records
from roikit.training.schedule import Clock, total_steps
from roikit.training.scheme import run_stages
from roikit.training.stages import SCHEMES, Stage
from roikit.training.state import Run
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
    `config`. Without `val`, a share of `db` is held back to choose the best weights.
    """
    for name in settings.keys() & flatten(SourceSettings()).keys() - {"skip_bad"}:
        raise SettingsError(f"{name} says how a dataset is read; give it to roikit.load")
    name = Path(os.path.commonpath(db.paths)).name if len(db) else ""
    request = Request(db, val, gather(config, settings), out, name or "run")
    return run_training(request, started=time.monotonic()).detector


@dataclass(frozen=True)
class Request:
    db: RoiDB
    val: RoiDB | None
    given: Mapping[str, Any]  # the settings that the user chose
    out: StrPath | None
    name: str = "run"  # of its folder under runs/, if there is no `out`
    stages: Sequence[Stage] = ()  # in place of the scheme's


def run_training(request: Request, started: float) -> Run:
    """The finished run, with its best model. Its minutes count from `time.monotonic` `started`."""
    request = _with_stored_proposals(request)
    asked = apply(Settings(), request.given)
    compute = Compute.choose(asked.compute)
    if asked.process.tensorboard:
        require("tensorboard", "tensorboard")
    resumes = asked.process.resume or restart_count() > 0
    gpus = [compute.device] if compute.device.type == "cuda" else []
    with (
        join_process_group(compute.device) as group,
        torch.random.fork_rng(gpus),
        ExitStack() as held,
    ):

        def claim() -> tuple[RunFolder, Checkpoint | None]:
            out = request.out
            folder = RunFolder(out) if out else RunFolder.named(request.name, resumes)
            held.enter_context(folder.locked())
            return folder, folder.claim(resumes, asked.process.overwrite)

        folder, checkpoint = group.run_on_main(claim)
        if checkpoint:
            run = _resumed(request, checkpoint, folder, group, Clock(started))
        else:
            run = _begun(request, folder, group, Clock(started))
        if not run.position.finished:
            stages = request.stages or SCHEMES[run.settings.run.scheme]
            run_stages(run, stages, checkpoint.solver if checkpoint else {})
        return replace(run, model=group.run_on_main(lambda: _closed(folder)))


def _with_stored_proposals(request: Request) -> Request:
    given, db = request.given, request.db
    file = given.get("proposals")
    scheme = given.get("scheme", "fast-rcnn" if file or db.proposals else None)
    if file and scheme != "fast-rcnn":
        raise SettingsError(f"the scheme {scheme} takes no stored proposals; fast-rcnn does")
    if scheme != "fast-rcnn":
        return replace(request, db=replace(db, proposals=None))
    if not (file or db.proposals):
        raise SettingsError("fast-rcnn trains on stored proposals; give them with --proposals")
    db = db.with_proposals(file) if file else db
    return replace(request, db=db, given={**given, "scheme": scheme})


def _begun(request: Request, folder: RunFolder, group: ProcessGroup, clock: Clock) -> Run:
    asked = apply(Settings(), request.given)
    compute = Compute.choose(asked.compute)
    data = prepare(request.db, request.val, asked)
    before_download = clock.seconds()
    usual = "r50-fpn" if compute.device.type == "cuda" else "fast"
    start = read_start(asked.run, request.given, usual)
    clock.add(before_download - clock.seconds())

    chosen = {name: value for name, value in request.given.items() if value is not None}
    settings = fitting.resolve(data.train.db, {**start.implied, **chosen})
    if "batch_size" not in chosen:
        settings = apply(
            settings, {"batch_size": max(settings.batches.batch_size, group.world_size)}
        )
    _refuse_impossible(settings, group, len(data.train.db))

    def first_network() -> FasterRCNN:
        return start.network(settings, request.db.classes)

    model = Model(first_network(), request.db.classes, provenance=data.provenance, trained=())
    if start.detector:
        seen = np.union1d(data.provenance.trained_on, start.detector.provenance.trained_on)
        model.provenance = replace(model.provenance, trained_on=seen)
        model.trained = start.detector.trained
    run = Run(settings, data, model, Position(), first_network, folder, compute, group, clock)
    _announce(run)
    group.run_on_main(lambda: _record(run))
    return run


def _resumed(
    request: Request, checkpoint: Checkpoint, folder: RunFolder, group: ProcessGroup, clock: Clock
) -> Run:
    settings = resume.resumed_settings(checkpoint, request.given, folder.path)
    data, position = prepare(request.db, request.val, settings), checkpoint.position
    resume.refuse_other_data(checkpoint, data.identity, folder.path)
    _refuse_impossible(settings, group, len(data.train.db))
    if (steps := settings.budget.steps or 0) != (checkpoint.settings["steps"] or 0):
        position.progress, position.finished = min(position.step / steps, 1), position.step >= steps
        group.run_on_main(lambda: write_config(folder.settings, resume.lasting(settings)))
    clock.add(position.seconds)

    def first_network() -> FasterRCNN:
        start = read_start(settings.run, flatten(settings), "fast")
        return start.network(settings, request.db.classes)

    network = FasterRCNN(settings.model, len(request.db.classes))
    network.load_state_dict(checkpoint.network)
    provenance = replace(data.provenance, trained_on=checkpoint.trained_on.numpy())
    trained = tuple(position.trained)
    model = Model(network, request.db.classes, provenance=provenance, trained=trained)
    say(f"This run {'finished at' if position.finished else 'resumes after'} step {position.step}")
    compute = Compute.choose(settings.compute)
    return Run(settings, data, model, position, first_network, folder, compute, group, clock)


def _refuse_impossible(settings: Settings, group: ProcessGroup, images: int) -> None:
    if settings.batches.batch_size < group.world_size:
        size = settings.batches.batch_size
        raise SettingsError(
            f"a batch of {size} cannot be shared among {group.world_size} processes"
        )
    stages = SCHEMES[settings.run.scheme]
    total_steps(settings, images, len(stages))
    if settings.model.rois.normalise_targets == "empirical" and stages[-1].rois == "live":
        raise SettingsError("empirical target statistics need stored proposals")


def _announce(run: Run) -> None:
    data, settings, db = run.data, run.settings, run.data.train.db
    shown = ", ".join(db.classes[:12]) + (", ..." if len(db.classes) > 12 else "")
    say(f"Training on {len(db)} images with {len(db.objects.labels)} objects: {shown}")
    if data.val is None or not settings.run.validations:
        say("No validation chooses the best weights, so the last are kept")
    else:
        count, total = min(len(data.val.db), settings.run.val_images), len(data.val.db)
        some = "" if count == total else f"{count} of "
        say(f"Validating on {some}{total} {'held-back ' if data.held_back else ''}images")
    budget = next(f"{limit:g} {unit}" for unit, limit in vars(settings.budget).items() if limit)
    processes = f", in {run.group.world_size} processes" if run.group.world_size > 1 else ""
    say(f"Preset {settings.run.preset} on {run.compute}{processes}, for {budget}")
    say(f"Using {fitting.describe(settings.model)}")


def _record(run: Run) -> None:
    run.folder.clear()
    write_config(run.folder.settings, resume.lasting(run.settings))
    if run.data.val and run.data.held_back:
        write_text(run.folder.held_back, "".join(f"{path}\n" for path in run.data.val.db.paths))


def _closed(folder: RunFolder) -> Model:
    draw_curves(read_records(folder), folder.curves)
    return Model.load(folder.model)
