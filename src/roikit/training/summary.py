"""The messages at the start and the end of a run."""

import math

import numpy as np

from roikit import fitting
from roikit.metrics import threshold
from roikit.metrics.tables import counted
from roikit.metrics.voc import object_counts
from roikit.training.callbacks.metrics_file import read_records
from roikit.training.data.splits import RunData
from roikit.training.run import Run
from roikit.utils.console import listed, say, warn

# Below either, accuracy was still rising quickly on every dataset that we measured.
FEW_STEPS, FEW_EPOCHS = 200, 1
ENOUGH_STEPS, ENOUGH_EPOCHS = 2000, 24
ENOUGH_OBJECTS = 100  # of each class


def print_plan(run: Run, reason: str) -> None:
    data, settings, db = run.data, run.settings, run.data.train.db
    count = f"{len(db)} of {len(db) + data.num_unused}" if data.num_unused else len(db)
    say(f"Training on {count} images with {len(db.objects.labels)} objects: {listed(db.classes)}")
    if num_prelabels := int(db.is_prelabel.sum()):
        say(f"{num_prelabels} of them have pre-labels that nobody has corrected")
    if data.scored and settings.run.validations:
        _print_validation_plan(data, settings.run.val_images)
    else:
        say("There is no validation, so the last weights are kept")
    budget = next(f"{limit:g} {unit}" for unit, limit in vars(settings.budget).items() if limit)
    processes = f", in {run.group.world_size} processes" if run.group.world_size > 1 else ""
    say(f"Preset {settings.run.preset} on {run.compute}{processes}, for {budget}")
    if reason:
        say(f"It was chosen because {reason}")
    say(f"Using {fitting.describe(settings)}")


def _print_validation_plan(data: RunData, limit: int) -> None:
    assert data.val and data.scored
    total, num_held_out = len(data.scored), len(data.hold_out.validated)
    count = f"{limit} of {total}" if limit < total else total
    if num_held_out == len(data.val.db):
        say(f"Validating on {count} held-out images")
    else:
        held_out = f", with {num_held_out} held out of the training data" if num_held_out else ""
        say(f"Validating on {count} images{held_out}")
    if left_out := len(data.val.db) - total:
        say(f"{left_out} more are left out, as training images or uncorrected pre-labels")
    if unused := len(data.hold_out.unused):
        say(f"{unused} images are left out as too like the held-out ones, such as adjacent frames")


def print_threshold(run: Run) -> None:
    """Say which score threshold the finished model has, and what it rests on."""
    val = run.data.val_sample(run.settings) if run.settings.run.validations else None
    subject = f"The score threshold is {run.model.min_score:.2f}"
    advice = "check it on other labelled images with roikit evaluate"
    if val is None or run.model.min_score == threshold.DEFAULT_THRESHOLD:
        cause = "no images were validated on" if val is None else "validation found no object"
        say(f"{subject}, the default, as {cause}; {advice}")
        return
    objects = int(object_counts(val).sum())
    say(
        f"{subject}, from {counted(len(val), 'validation image')} with {counted(objects, 'object')}"
    )
    if threshold.is_rough(len(val), objects):
        say(f"That is too few for a reliable threshold; {advice}")


def print_score(run: Run) -> None:
    """Say what the kept weights score on the whole validation split."""
    records = read_records(run.folder.metrics) if run.group.is_main else []
    scored = [record for record in records if "ap" in record.get("validation", {})]
    if not (scored and run.data.scored):
        return
    best = max(reversed(scored), key=lambda record: record["validation"]["ap"])
    images = counted(len(run.data.scored), "validation image")
    if "ap50_range" in best:
        low, high = best["ap50_range"].values()
        advice = "the range comes from a sample, and roikit evaluate scores them all"
        say(f"AP50 is from {low:.2f} to {high:.2f} on the {images}; {advice}")
    else:
        scores = (f"{name.upper()} is {value:.3f}" for name, value in best["validation"].items())
        say(f"{' and '.join(scores)} on the {images}")


def print_ending(run: Run) -> None:
    """Say how much the run has seen, and whether more time or more labels would help."""
    steps, data = run.state.step, run.data
    steps_per_epoch = len(data.train.db) / run.settings.batches.batch_size
    epochs = steps / steps_per_epoch
    say(f"Finished after {counted(steps, 'step')}, {epochs:.3g} epochs")
    unit = next(unit for unit, limit in vars(run.settings.budget).items() if limit)
    fewest_steps = max(FEW_STEPS, FEW_EPOCHS * steps_per_epoch)
    factor = max(4, math.ceil(fewest_steps / max(steps, 1)))
    more = f"try --{unit} {factor * getattr(run.settings.budget, unit):g}"
    if steps < fewest_steps:
        warn(f"this run was too short to learn much; {more} or more")
    elif data.num_unused:
        remedy = "--train-images 0" if run.settings.run.train_images else "--resume"
        say(f"{data.num_unused} images were left out; to use them, {more} with {remedy}")
    elif run.state.validations_since_gain == 0 and (steps < ENOUGH_STEPS or epochs < ENOUGH_EPOCHS):
        say(f"More time would probably help; {more}, with --resume to go on from here")

    counts = object_counts(data.train.db)
    scarce = [
        label for label in np.argsort(counts, kind="stable") if counts[label] < ENOUGH_OBJECTS
    ]
    if scarce and not data.num_unused:
        names = [f"{data.train.db.classes[label]} ({counts[label]})" for label in scarce]
        say(f"More labels would help, above all of {listed(names, most=5)}")
