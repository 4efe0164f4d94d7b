"""Evaluating a detector, or a file of its results, by the VOC and COCO metrics."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np

from roikit.datasets.results import read_results
from roikit.detections import Detections
from roikit.errors import RoikitError
from roikit.metrics import coco, voc
from roikit.roidb import RoiDB, class_names
from roikit.roidb.provenance import Provenance, digests
from roikit.utils.console import warn
from roikit.utils.files import StrPath


class Predictor(Protocol):
    """What is needed of `inference.predictor.Predictor`, which lies above this layer."""

    @property
    def classes(self) -> tuple[str, ...]: ...
    @property
    def provenance(self) -> Provenance: ...
    def detect_dataset(self, db: RoiDB) -> Iterator[Detections]: ...


class Detector(Protocol):
    """What is needed of `roikit.Detector`."""

    @property
    def backend(self) -> Predictor: ...


@dataclass(frozen=True)
class ClassScore:
    """One class's counts and APs. With no objects its APs are None, and no mean includes them."""

    objects: int
    detections: int
    ap50: float | None = None
    ap50_11point: float | None = None
    coco_ap: float | None = None


@dataclass(frozen=True)
class Evaluation:
    images: int
    ap50: float  # VOC's mean AP, as the area under the curve
    ap50_11point: float  # the same, as VOC 2007 computed it
    coco: dict[str, float | None]  # ap, ap50, ap75, ap_small, ... ar_large
    classes: dict[str, ClassScore]
    min_score: float | None  # the threshold with the best F1; None with no true positive
    f1: float

    def to_dict(self) -> dict[str, Any]:
        """What `roikit evaluate --json` prints."""
        return asdict(self)

    def __str__(self) -> str:
        num_objects = sum(scores.objects for scores in self.classes.values())
        mean = ClassScore(num_objects, 0, self.ap50, self.ap50_11point, self.coco["ap"])
        width = max(len(name) for name in ["class", *self.classes])
        lines = [f"{'class':<{width}}  objects  AP50 area  AP50 11-point  COCO AP"]
        for name, scores in [*self.classes.items(), ("mean", mean)]:
            area, eleven, coco_ap = map(_format, (scores.ap50, scores.ap50_11point, scores.coco_ap))
            aps = f"{area:>9}  {eleven:>13}  {coco_ap:>7}"
            lines.append(f"{name:<{width}}  {scores.objects:>7}  {aps}")
        summary = ", ".join(f"{name} {_format(self.coco[name])}" for name in coco.AP_NAMES)
        best_f1 = f"Best F1 {self.f1:.3f}, at --min-score {_format(self.min_score)}"
        return "\n".join([*lines, "", f"COCO, on {self.images} images: {summary}", best_f1])


def evaluate(detector: Detector | StrPath, db: RoiDB) -> Evaluation:
    """Score a `Detector`, or COCO or VOC result files, on `db`. Classes are matched by name."""
    if isinstance(detector, str | os.PathLike):
        return score(db, read_results(detector, db))
    return score(db, check_and_detect(detector.backend, db))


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


def score(db: RoiDB, results: Sequence[Detections]) -> Evaluation:
    """Every metric for each image's detections, whose labels index `db.classes`."""
    counts = voc.object_counts(db).tolist()
    if not any(counts):
        raise RoikitError("these images have no objects to score detections against")
    matches = voc.match_dataset(db, results)
    curves = voc.curves(db, matches)
    summary, coco_aps = coco.score(db, results)
    num_detections = np.bincount(matches.labels, minlength=len(counts)).tolist()
    classes = {}
    for label, name in enumerate(db.classes):
        curve = curves.get(label)
        aps = (curve.area(), curve.eleven_point(), float(coco_aps[label])) if curve else ()
        classes[name] = ClassScore(counts[label], num_detections[label], *aps)
    min_score, f1 = voc.best_threshold(db, matches) or (None, 0.0)
    return Evaluation(
        images=len(db),
        ap50=float(np.mean([curve.area() for curve in curves.values()])),
        ap50_11point=float(np.mean([curve.eleven_point() for curve in curves.values()])),
        coco=summary,
        classes=classes,
        min_score=min_score,
        f1=f1,
    )


def _format(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
