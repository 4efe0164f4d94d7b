"""Choosing what to score, and getting its detections from a model or from stored results."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol, runtime_checkable

import numpy as np

from roikit.datasets import open_dataset, selection
from roikit.datasets.results import from_detections, read_results
from roikit.detections import Detections
from roikit.errors import RoikitError, SettingsError
from roikit.metrics import voc
from roikit.metrics.evaluation import Evaluation, score
from roikit.roidb import RoiDB, class_names
from roikit.roidb.class_names import MinScore
from roikit.roidb.provenance import Provenance, digests
from roikit.settings.data import SourceSettings
from roikit.utils.console import warn, warn_about
from roikit.utils.files import StrPath


class Predictor(Protocol):
    """The interface of `inference.search.Search`, which this layer cannot import."""

    @property
    def classes(self) -> tuple[str, ...]: ...
    @property
    def provenance(self) -> Provenance: ...
    def detect_dataset(self, db: RoiDB) -> Iterator[Detections]: ...


@runtime_checkable
class Detector(Protocol):
    """The interface of `roikit.Detector`, which this layer cannot import."""

    @property
    def search(self) -> Predictor: ...
    @property
    def min_score(self) -> MinScore: ...


def evaluate(
    detector: Detector | StrPath | Iterable[Detections],
    db: RoiDB | StrPath,
    *,
    split: str | None = None,
    min_score: MinScore | None = None,
) -> Evaluation:
    """Score a `Detector`, its `Detections` or result files on `db`. Classes are matched by name.

    Given a path, it picks the images as `roikit evaluate` does, unless `split` names them.
    Precision, recall and counts are at `min_score`, by default the detector's own.
    """
    if isinstance(min_score, int | float) and not 0 <= min_score <= 1:
        raise SettingsError(f"min_score must lie between 0 and 1, not {min_score}")
    if not isinstance(db, RoiDB):
        db = _load_for(detector.search if isinstance(detector, Detector) else None, db, split)
    elif split:
        raise SettingsError("split says how a dataset is read; give it to roikit.load")
    rows = selection.corrected_rows(db)
    if isinstance(detector, Detector):
        db = selection.with_model_classes(db[rows], [detector.search.provenance])
        return score(
            db, check_and_detect(detector.search, db), threshold_of(detector, db, min_score)
        )
    if isinstance(detector, str | os.PathLike):
        results = read_results(detector, db)
    else:
        results = from_detections(list(detector), db)
    return score(db[rows], [results[row] for row in rows], min_score)


def threshold_of(detector: Detector, db: RoiDB, given: MinScore | None) -> MinScore:
    """The `given` threshold, and otherwise the detector's own, for the classes that `db` has."""
    default = detector.min_score
    if not isinstance(default if given is None else given, Mapping):
        return default if given is None else given
    classes = detector.search.classes
    values = class_names.thresholds(given, classes, class_names.thresholds(default, classes, 0))
    labels = class_names.lookup(classes, db.classes)
    return {
        db.classes[k]: value for k, value in zip(labels, values.tolist(), strict=True) if k >= 0
    }


def _load_for(predictor: Predictor | None, data: StrPath, split: str | None) -> RoiDB:
    """The images to score a model on, or with no model, stored results."""
    if not isinstance(data, str | os.PathLike):
        raise TypeError(f"expected a RoiDB or a dataset's path, not {type(data).__name__}")
    dataset = open_dataset(data, SourceSettings())
    chosen = split or selection.scoring_split(dataset)
    db = dataset.load(chosen, with_images=predictor is not None)
    warn_about(db.warnings)
    if predictor is None or split or dataset.has_implicit_split:
        return db
    return db[selection.unseen_rows(db, chosen, [predictor.provenance])]


def check_and_detect(predictor: Predictor, db: RoiDB) -> list[Detections]:
    """Each image's detections, after checking that the model and the dataset suit each other."""
    unknown = np.flatnonzero(class_names.lookup(db.classes, predictor.classes) < 0)
    if len(unknown) == len(db.classes):
        raise RoikitError(
            f"the model's classes ({', '.join(predictor.classes)}) are not the dataset's "
            f"({', '.join(db.classes)}); match them with --rename"
        )
    if unknown_names := [db.classes[label] for label in unknown if voc.object_counts(db)[label]]:
        warn(f"the model does not know these classes, which score 0: {', '.join(unknown_names)}")
    if leaked := int(np.isin(digests(db.paths), predictor.provenance.trained_on).sum()):
        warn(f"the model trained on {leaked} of these {len(db)} images, which inflates its scores")
    return list(detect(predictor, db))


def detect(predictor: Predictor, db: RoiDB) -> Iterator[Detections]:
    """Each image's detections, down to the lowest score, relabelled by `db.classes`."""
    label_in_db = class_names.lookup(predictor.classes, db.classes)
    for result in predictor.detect_dataset(db):
        labels = label_in_db[result.labels]
        yield Detections(result.boxes, result.scores, labels)[labels >= 0]
