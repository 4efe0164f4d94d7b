"""Setting up a stage of training: its batches, its weights and its share of the budget."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from roikit.inference.sharded import ShardedPredictor
from roikit.model.network import Network
from roikit.roidb import RoiDB
from roikit.runtime.seeds import seed_torch
from roikit.settings.data import WHOLE_IMAGES
from roikit.settings.flat import apply, flatten
from roikit.training.data.loader import DeviceLoader
from roikit.training.planning.initial_weights import read_initial_weights
from roikit.training.run import Run
from roikit.training.schedule import StepSchedule, TimeSchedule, total_steps
from roikit.training.stages import Stage
from roikit.utils.rng import Purpose

_MIN_STAGE_PROPOSALS = 500  # stored ones never change, so a stage needs more than a step does
_TRANSFORMER_CLOSING_SECONDS = 3  # its weights make the model slower to save and to reopen


def build_loader(run: Run, stage: Stage) -> DeviceLoader:
    """The stage's training batches."""
    db, settings = run.data.train.db, run.settings
    if stage.rois == "rpn":
        db = replace(db, proposals=None)
    elif stage.rois == "previous stage":
        db, settings = _with_previous_proposals(run, db), apply(settings, WHOLE_IMAGES)
    transform = None if stage.rois == "previous stage" else run.custom.transform
    return DeviceLoader(db, settings, run.compute.device, run.group, run.features, transform)


def build_val_loss_loader(run: Run) -> DeviceLoader | None:
    """Single validation images, if this process is to log their losses as the originals do."""
    if run.data.val and run.group.is_main and run.settings.process.val_loss_seconds is not None:
        settings = apply(run.settings, {"batch_size": 1, "flip": False, "cache_mb": 0})
        return DeviceLoader(run.data.val.db, settings, run.compute.device)
    return None


@torch.no_grad()
def prepare_network(run: Run, stage: Stage, loader: DeviceLoader) -> None:
    """Reset the weights that the stage learns afresh, and note which parts will be usable."""
    network = run.model.network
    if stage.resets == "everything":
        network.load_state_dict(network.state_dict() | _initial_network(run).state_dict())
    elif stage.resets == "outputs":
        seed_torch(run.settings.run.seed, Purpose.NETWORK, 1)
        network.head.reset_outputs()
    if loader.batches.target_means is not None:
        network.head.means.copy_(torch.tensor(loader.batches.target_means))
        network.head.stds.copy_(torch.tensor(loader.batches.target_stds))

    # A part that has learnt from a backbone is useless once that backbone trains without it.
    usable = stage.trains if "backbone" in stage.trains else stage.trains + run.model.trained
    run.model.trained = tuple(part for part in ("rpn", "head") if part in usable)


def build_schedule(run: Run, stages: Sequence[Stage]) -> StepSchedule | TimeSchedule:
    """The schedule of the stage that the run is in."""
    state, settings = run.state, run.settings
    later_stages = len(stages) - 1 - state.stage
    ends_at = stages[state.stage].ends_at if later_stages else 1.0
    if steps := total_steps(settings, len(run.data.train.db), len(stages)):
        last_step = min(max(round(ends_at * steps), state.stage_start + 1), steps - later_stages)
        return StepSchedule(last_step - state.stage_start, state.steps_in_stage)
    val = None if later_stages else run.data.val_sample(settings)
    deadline = 60 * (settings.budget.minutes or 0) * ends_at
    if settings.model.backbone.transformer:
        deadline -= _TRANSFORMER_CLOSING_SECONDS
    # With cached features a step skips the backbone, so it is about the rest of one detection.
    val_batches = len(val or ()) / (1 if run.features else settings.batches.batch_size)
    return TimeSchedule(
        run.clock, deadline, state.steps_in_stage, state.progress, val_batches, run.features
    )


def _initial_network(run: Run) -> Network:
    """A network with the weights that the run started from."""
    settings, preset = run.settings, run.settings.run.preset or "fast"
    weights = run.initial_weights or read_initial_weights(
        flatten(settings), preset, backbone=run.custom.backbone
    )
    return weights.build_network(settings, run.model.classes)


def _with_previous_proposals(run: Run, db: RoiDB) -> RoiDB:
    """`db` with the previous stage's proposals. They are stored, as this one may change the RPN."""
    path = run.folder.stage_proposals(run.state.stage - 1)
    if run.state.steps_in_stage > 0:
        return run.group.run_on_main(lambda: db.with_proposals(path))
    predictor = ShardedPredictor(run.detector.predictor, run.group)
    count = max(run.settings.model.rpn.train_proposals, _MIN_STAGE_PROPOSALS)
    proposed = predictor.with_proposals(db, count)
    run.group.run_on_main(lambda: proposed.save_proposals(path))
    return proposed
