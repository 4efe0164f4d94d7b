"""Setting up a run: a new one, or the one that a checkpoint belongs to."""

import copy

import numpy as np

from roikit.errors import SettingsError
from roikit.fitting import geometry
from roikit.inference.model_file import Model
from roikit.model.network import Network
from roikit.roidb.provenance import Provenance
from roikit.runtime.process_group import ProcessGroup
from roikit.settings.flat import apply
from roikit.settings.training import Settings
from roikit.training import summary
from roikit.training.callbacks.metrics_file import read_records
from roikit.training.data.held_out import HoldOut
from roikit.training.data.splits import RunData, prepare_data
from roikit.training.files import migration, resume
from roikit.training.files.checkpoint import Checkpoint
from roikit.training.files.curves import draw_curves
from roikit.training.files.folder import RunFolder
from roikit.training.planning.kept_classes import warn_of_dropped_classes, with_kept_classes
from roikit.training.planning.plan import describe_device, plan_training
from roikit.training.planning.request import TrainRequest
from roikit.training.run import Run
from roikit.training.schedule import Clock, total_steps
from roikit.training.stages import SCHEMES
from roikit.training.state import TrainState
from roikit.utils.console import say
from roikit.utils.outputs import write_text


def new_run(request: TrainRequest, folder: RunFolder, group: ProcessGroup, clock: Clock) -> Run:
    """A run at step 0, with its plan printed and its first files written."""
    requested, custom = request.settings, request.custom
    all_data = _prepare(request, requested, group)
    data = all_data.limited_to(requested.run.train_images, requested.run.seed)
    device = group.run_on_main(lambda: describe_device(requested, group.world_size))
    settings, weights, reason = plan_training(
        data.train.db, request.given, device, data.scored, clock=clock, backbone=custom.backbone
    )
    settings.check_consistent()
    hashes, data = data.hashes, data.limited_to(settings.image_limit, settings.run.seed)
    _check_divisible(settings, group, len(data.train.db))

    classes = data.train.db.classes
    model = Model(weights.build_network(settings, classes), classes, trained=())
    model.network.loss = custom.loss
    if weights.detector:
        warn_of_dropped_classes(weights.detector, classes)
        model.trained = weights.detector.trained
    inherited = weights.detector.provenance if weights.detector else Provenance()
    still_held_out = np.setdiff1d(inherited.held_out, all_data.train.digests)
    model.provenance = _provenance(data, settings, inherited.trained_on, still_held_out)

    run = Run(settings, data, hashes, model, TrainState(), folder, group, clock, custom, weights)
    summary.print_plan(run, reason)
    group.run_on_main(lambda: _write_first_files(run))
    return run


def resumed_run(
    request: TrainRequest,
    checkpoint: Checkpoint,
    folder: RunFolder,
    group: ProcessGroup,
    clock: Clock,
) -> Run:
    """The checkpoint's run. Raises if the request has other data or settings."""
    custom, stored = request.custom, apply(Settings(), checkpoint.settings)
    custom.settings(checkpoint.settings)  # raises if a part is missing
    settings = resume.resumed_settings(checkpoint, request.given, folder.path)
    hold_out = checkpoint.hold_out or migration.hold_out_of_version_1(request.images, settings)
    data, seed = _prepare(request, settings, group, hold_out), settings.run.seed

    hashes = data.limited_to(stored.run.train_images, seed).hashes
    rule = migration.unlabelled_rule(checkpoint)
    may_read_again = request.sources and "unlabelled" not in request.given and rule != "auto"
    if hashes != checkpoint.data_hashes and may_read_again:
        say(f"Reading the data again, with the run's --unlabelled {rule}")
        return resumed_run(request.reloaded(unlabelled=rule), checkpoint, folder, group, clock)
    resume.check_same_data(checkpoint, hashes, folder.path)
    data = data.limited_to(settings.run.train_images, seed)
    hashes, data = data.hashes, data.limited_to(settings.image_limit, seed)
    _check_divisible(settings, group, len(data.train.db))

    state = resume.resumed_state(checkpoint, settings, len(data.train.db), folder.path)
    if (settings.budget, settings.run) != (stored.budget, stored.run):
        group.run_on_main(lambda: folder.write_settings(resume.defining_settings(settings)))
    if checkpoint.state.finished and not state.finished:
        group.run_on_main(folder.keep_model_until_finished)
    clock.add(state.seconds)

    classes = data.train.db.classes
    network = Network(settings.model, len(classes), custom_trunk=copy.deepcopy(custom.backbone))
    network.loss = custom.loss
    network.load_state_dict(checkpoint.network)
    provenance = _provenance(data, settings, checkpoint.trained_on, hold_out.validated)
    model = Model(network, classes, provenance=provenance, trained=checkpoint.trained_parts)

    say(f"This run {'finished at' if state.finished else 'resumes after'} step {state.step}")
    if state.finished:
        group.run_on_main(lambda: draw_curves(read_records(folder.metrics), folder.curves))
        say("To train it for longer, give --resume a larger budget")
    return Run(settings, data, hashes, model, state, folder, group, clock, custom)


def _prepare(
    request: TrainRequest, settings: Settings, group: ProcessGroup, hold_out: HoldOut | None = None
) -> RunData:
    data = prepare_data(request.images, settings, hold_out)
    if settings.run.keep_classes:
        return data.with_labels(with_kept_classes(data.train.db, settings, group))
    return data


def _provenance(
    data: RunData, settings: Settings, trained_on: np.ndarray, held_out: np.ndarray
) -> Provenance:
    """The provenance of the run's model. `trained_on` and `held_out` are inherited digests."""
    db, inputs = data.train.db, settings.model.input
    scales = geometry.image_scales(db, inputs.image_size, inputs.max_size)
    sides = geometry.object_sides(db, inputs.image_size, inputs.max_size)[~db.objects.ignored]
    return Provenance(
        np.union1d(data.train.digests, trained_on),
        np.union1d(data.hold_out.validated, held_out),
        db.renames,
        np.percentile(scales, [5, 50, 95]).tolist(),
        np.percentile(sides.max(axis=1), [50, 95]).tolist(),
    )


def _check_divisible(settings: Settings, group: ProcessGroup, num_images: int) -> None:
    """Raise unless each process gets an image of the batch, and each stage a step."""
    batch_size, world_size = settings.batches.batch_size, group.world_size
    if batch_size < world_size:
        raise SettingsError(f"a batch of {batch_size} cannot be shared by {world_size} processes")
    total_steps(settings, num_images, len(SCHEMES[settings.run.scheme]))


def _write_first_files(run: Run) -> None:
    run.folder.clear(inputs=[run.settings.run.weights, run.settings.run.proposals])
    run.folder.write_settings(resume.defining_settings(run.settings))
    if run.data.val and (count := len(run.data.hold_out.validated)):
        paths = run.data.val.db.paths[-count:]
        write_text(run.folder.held_out, "".join(f"{path}\n" for path in paths))
