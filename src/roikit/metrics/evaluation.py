"""One call from a detector, or a file of its results, to every figure."""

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
    def predictor(self) -> Predictor: ...


@dataclass(frozen=True)
class ClassScore:
    """The APs are None for a class with no objects, which no mean includes."""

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
    min_score: float | None  # the threshold with the best F1; None if nothing right was found
    f1: float

    def to_dict(self) -> dict[str, Any]:
        """What `roikit evaluate --json` prints."""
        return asdict(self)

    def __str__(self) -> str:
        objects = sum(own.objects for own in self.classes.values())
        detections = sum(own.detections for own in self.classes.values())
        mean = ClassScore(objects, detections, self.ap50, self.ap50_11point, self.coco["ap"])
        width = max(len(name) for name in ["class", *self.classes])
        lines = [f"{'class':<{width}}  objects  AP50 area  AP50 11-point  COCO AP"]
        for name, own in [*self.classes.items(), ("mean", mean)]:
            figures = (
                f"{_show(own.ap50):>9}  {_show(own.ap50_11point):>13}  {_show(own.coco_ap):>7}"
            )
            lines.append(f"{name:<{width}}  {own.objects:>7}  {figures}")
        summary = [f"{name} {_show(self.coco[name])}" for name in coco.SUMMARY[:6]]
        lines += ["", f"COCO, on {self.images} images: {', '.join(summary)}"]
        return "\n".join([*lines, f"Best F1 {self.f1:.3f}, at --min-score {_show(self.min_score)}"])


def evaluate(detector: Detector | StrPath, db: RoiDB) -> Evaluation:
    """Score a `Detector`, or COCO or VOC result files, on `db`. Classes are matched by name."""
    if isinstance(detector, str | os.PathLike):
        return score(db, read_results(detector, db))
    return score(db, detections_for(detector.predictor, db))


def detections_for(predictor: Predictor, db: RoiDB) -> list[Detections]:
    """One entry for each image, labelled by `db.classes`."""
    unknown = np.flatnonzero(class_names.lookup(db.classes, predictor.classes) < 0)
    if len(unknown) == len(db.classes):
        raise RoikitError(
            f"the model's classes ({', '.join(predictor.classes)}) are not the dataset's "
            f"({', '.join(db.classes)}); match them with --rename"
        )
    if missed := [db.classes[label] for label in unknown if voc.object_counts(db)[label]]:
        warn(f"the model does not know these classes, which score 0: {', '.join(missed)}")
    if seen := int(np.isin(digests(db.paths), predictor.provenance.trained_on).sum()):
        warn(f"the model trained on {seen} of these {len(db)} images, which flatters its scores")
    return list(detect(predictor, db))


def detect(predictor: Predictor, db: RoiDB) -> Iterator[Detections]:
    """Each image's detections, down to the lowest score, relabelled by `db.classes`."""
    label_in_db = class_names.lookup(predictor.classes, db.classes)
    for found in predictor.detect_dataset(db):
        labels = label_in_db[found.labels]
        yield Detections(found.boxes, found.scores, labels)[labels >= 0]


def score(db: RoiDB, found: Sequence[Detections]) -> Evaluation:
    counts = voc.object_counts(db).tolist()
    if not any(counts):
        raise RoikitError("these images have no objects to score detections against")
    ranking = voc.rank(db, found)
    curves = voc.curves(db, ranking)
    summary, coco_aps = coco.score(db, found)
    detections = np.bincount(ranking.labels, minlength=len(counts)).tolist()
    classes = {}
    for label, name in enumerate(db.classes):
        curve = curves.get(label)
        aps = (curve.area(), curve.eleven_point(), float(coco_aps[label])) if curve else ()
        classes[name] = ClassScore(counts[label], detections[label], *aps)
    min_score, f1 = voc.best_threshold(db, ranking) or (None, 0.0)
    return Evaluation(
        images=len(db),
        ap50=float(np.mean([curve.area() for curve in curves.values()])),
        ap50_11point=float(np.mean([curve.eleven_point() for curve in curves.values()])),
        coco=summary,
        classes=classes,
        min_score=min_score,
        f1=f1,
    )


def _show(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.3f}"
