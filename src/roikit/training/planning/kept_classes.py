"""Adding classes to a trained detector, without teaching it that its old ones are background."""

from dataclasses import replace

import numpy as np

from roikit import boxes
from roikit.detections import Detections
from roikit.errors import SettingsError
from roikit.inference.model_file import Model
from roikit.inference.predictor import Predictor
from roikit.inference.sharded import ShardedPredictor
from roikit.roidb import Objects, RoiDB, class_names
from roikit.runtime.compute import Compute
from roikit.runtime.process_group import ProcessGroup
from roikit.settings.training import Settings
from roikit.training.planning.initial_weights import read_initial_weights
from roikit.utils.console import listed, say, warn

_SAME_OBJECT_IOU = 0.5
_FEW_OBJECTS = 10


def with_kept_classes(db: RoiDB, settings: Settings, group: ProcessGroup) -> RoiDB:
    """`db` with the starting detector's classes first. It labels those that `db` has none of."""
    named = {"weights": settings.run.weights, "classes": settings.run.classes}
    model = read_initial_weights(named, "fast", download=False).detector
    if model is None or not all(model.classes):
        raise SettingsError("keep_classes needs --weights that are a detector with named classes")
    db = db.with_classes(model.classes)
    absent = np.setdiff1d(np.arange(len(model.classes)), db.objects.labels)
    if not len(absent):
        return db

    predictor = ShardedPredictor(Predictor(model, Compute.choose(settings.compute)), group)
    objects = []
    for row, detections in enumerate(predictor.detect_dataset(db)):
        of_absent = detections[np.isin(detections.labels, absent)]
        objects.append(_with_pseudo_labels(db.objects_of(row), of_absent, model.min_score))
    joined = RoiDB.of(db.classes, db.paths, db.sizes, objects)
    db = replace(db, offsets=joined.offsets, objects=joined.objects)

    counts = np.bincount(db.objects.labels[~db.objects.ignored], minlength=len(db.classes))
    say(f"The starting detector labelled {counts[absent].sum()} objects of its own classes")
    if scarce := [db.classes[label] for label in absent if counts[label] < _FEW_OBJECTS]:
        advice = "name their own dataset too, as in: roikit train OLD NEW"
        warn(f"{listed(scarce)} will be forgotten, as these images hardly show them; {advice}")
    return db


def _with_pseudo_labels(objects: Objects, detections: Detections, min_score: float) -> Objects:
    """`objects` and the detections that lie on none of them. Doubtful ones are ignored regions."""
    overlaps = boxes.iou(objects.boxes, detections.boxes.astype(np.float64)).max(axis=0, initial=0)
    kept = detections[(overlaps < _SAME_OBJECT_IOU) & (detections.scores >= min_score / 2)]
    kept = kept[boxes.sides(kept.boxes).min(axis=1) >= 2]  # still a pixel wide once rounded
    # Whole pixels, so that a resumed run finds the same labels although it rounds differently.
    added = Objects.of(kept.boxes.round(), kept.labels, difficult=kept.scores < min_score)
    return Objects(*map(np.concatenate, zip(objects, added, strict=True)))


def warn_of_dropped_classes(start: Model, classes: tuple[str, ...]) -> None:
    """Warn if a run loses classes of a detector that roikit trained."""
    is_dropped = class_names.lookup(start.classes, classes) < 0
    if is_dropped.any() and len(start.provenance.trained_on):
        dropped = [start.classes[label] for label in np.flatnonzero(is_dropped)]
        warn(f"this data lacks {listed(dropped)}, and so will the model; see --keep-classes")
