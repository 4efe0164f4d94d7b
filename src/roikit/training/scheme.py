"""Taking a run through its stages: what each starts from, and what it hands on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from roikit.inference.sharded import ShardedPredictor
from roikit.roidb import RoiDB
from roikit.runtime.seeds import seed_torch
from roikit.settings.flat import apply
from roikit.training.loader import DeviceLoader
from roikit.training.logs.logger import Log
from roikit.training.loop import Loop
from roikit.training.schedule import ClockPace, StepPace, total_steps
from roikit.training.stages import Stage
from roikit.training.state import Run
from roikit.training.trainer import Trainer
from roikit.utils.console import say
from roikit.utils.rng import Purpose


def run_stages(run: Run, stages: Sequence[Stage], solver_state: Mapping[str, Tensor]) -> None:
    """`solver_state` is a checkpoint's, for the stage that the run's position is in."""
    position = run.position
    with Log(run.folder if run.group.is_main else None, position, run.settings.process) as log:
        for number in range(position.stage, len(stages)):
            stage = stages[number]
            if len(stages) > 1:
                say(f"Stage {number + 1} of {len(stages)}: {stage.name}")
            starts = number > position.stage or position.step == 0
            if starts:
                position.stage, position.stage_start, position.progress = number, position.step, 0.0
            feed = _feed(run, stage, starts)
            if starts:
                _prepare_network(run, stage, feed)
                solver_state = {}
            learner = Trainer(run.model.network, stage.trains, run.settings, run.compute, run.group)
            is_last = number == len(stages) - 1
            Loop(run, feed, learner, _pace(run, stages), log, is_last).go(solver_state)


def _feed(run: Run, stage: Stage, starts: bool) -> DeviceLoader:
    db, settings = run.data.train.db, run.settings
    if stage.rois == "live":
        db = replace(db, proposals=None)
    elif stage.rois == "handed on":
        db, settings = _handed_on(run, db, starts), apply(settings, {"crop": 0})
    return DeviceLoader(
        db,
        settings,
        range(settings.batches.batch_size)[run.group.shard(settings.batches.batch_size)],
        run.compute.device,
    )


def _handed_on(run: Run, db: RoiDB, starts: bool) -> RoiDB:
    """With the last stage's proposals. They are stored, as its RPN may be about to change."""
    file = run.folder.stage_proposals(run.position.stage - 1)
    if starts:
        most = run.settings.model.rpn.handed_on_proposals
        proposed = ShardedPredictor(run.detector.predictor, run.group).with_proposals(db, most)
        run.group.run_on_main(lambda: proposed.save_proposals(file))
        return proposed
    return run.group.run_on_main(lambda: db.with_proposals(file))


@torch.no_grad()
def _prepare_network(run: Run, stage: Stage, feed: DeviceLoader) -> None:
    network = run.model.network
    if stage.restarts == "everything":
        network.load_state_dict(run.first_network().state_dict())
    elif stage.restarts == "outputs":
        seed_torch(run.settings.run.seed, Purpose.NETWORK, 1)
        network.head.reset_outputs()
    if feed.batches.target_means is not None:
        network.head.means.copy_(torch.tensor(feed.batches.target_means))
        network.head.stds.copy_(torch.tensor(feed.batches.target_stds))

    # A part that has learnt from a backbone is lost once that backbone moves on without it.
    still_trained = () if "backbone" in stage.trains else run.model.trained
    trained = tuple(own for own in ("rpn", "head") if own in (*stage.trains, *still_trained))
    run.model.trained = run.position.trained = trained


def _pace(run: Run, stages: Sequence[Stage]) -> StepPace | ClockPace:
    position, settings = run.position, run.settings
    done, later = position.step - position.stage_start, len(stages) - 1 - position.stage
    ends_at = stages[position.stage].ends_at if later else 1.0
    if steps := total_steps(settings, len(run.data.train.db), len(stages)):
        last_step = min(max(round(ends_at * steps), position.stage_start + 1), steps - later)
        return StepPace(last_step - position.stage_start, done)
    val = None if later else run.data.val_sample(settings)
    deadline = 60 * (settings.budget.minutes or 0) * ends_at
    val_batches = len(val or ()) / settings.batches.batch_size
    return ClockPace(run.clock, deadline, done, position.progress, val_batches)
