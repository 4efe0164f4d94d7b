"""PASCAL VOC average precision."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from roikit import boxes
from roikit.detections import Detections
from roikit.roidb import RoiDB
from roikit.targets.match import match

# As in the VOC devkit, three of these lie a hair above 0.3, 0.6 and 0.7.
_ELEVEN_RECALLS = np.arange(11) * 0.1
_TEN_THRESHOLDS = np.linspace(0.5, 0.95, 10)


class Ranking(NamedTuple):
    """D detections by falling score, each with the object of its class that it overlaps most."""

    scores: np.ndarray  # (D,)
    labels: np.ndarray  # (D,)
    objects: np.ndarray  # (D,) rows of the table's objects; meaningless where the overlap is 0
    overlaps: np.ndarray  # (D,) IoU with that object
    on_ignored: np.ndarray  # (D,) whether that object is difficult or a crowd
    in_crowd: np.ndarray  # (D,) the largest share of the detection inside a crowd of its class

    def take(self, rows: np.ndarray) -> "Ranking":
        return Ranking(*(column[rows] for column in self))

    def outcomes(self, threshold: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
        """(D,) true positives and (D,) false positives. Some detections are neither."""
        close = self.overlaps > threshold
        hits = np.flatnonzero(close & ~self.on_ignored)
        true = np.zeros(len(close), bool)
        true[hits[np.unique(self.objects[hits], return_index=True)[1]]] = True
        excused = (close & self.on_ignored) | (self.in_crowd > threshold)
        return true, ~true & ~excused


class Curve(NamedTuple):
    """Recall and precision after each detection of one class."""

    recall: np.ndarray
    precision: np.ndarray

    @classmethod
    def of(cls, ranking: Ranking, objects: int, threshold: float = 0.5) -> "Curve":
        true, false = (np.cumsum(outcome) for outcome in ranking.outcomes(threshold))
        return cls(true / max(objects, 1), true / np.maximum(true + false, 1))

    def area(self) -> float:
        """AP as VOC has computed it since 2010."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(np.diff(self.recall, prepend=0) @ envelope)

    def eleven_point(self) -> float:
        """AP as VOC 2007 computed it."""
        best = [self.precision[self.recall >= least].max(initial=0) for least in _ELEVEN_RECALLS]
        return float(np.mean(best))


def rank(db: RoiDB, found: Sequence[Detections]) -> Ranking:
    """`found` has one entry for each image, labelled by `db.classes`."""
    per_image = [match_image(db, row, detections) for row, detections in enumerate(found)]
    joined = Ranking(*map(np.concatenate, zip(*per_image, strict=True)))
    return joined.take(np.argsort(-joined.scores, kind="stable"))


def object_counts(db: RoiDB) -> np.ndarray:
    """(K,) objects that a detector is expected to find."""
    return np.bincount(db.objects.labels[~db.objects.ignored], minlength=len(db.classes))


def curves(db: RoiDB, ranking: Ranking, threshold: float = 0.5) -> dict[int, Curve]:
    """By label, for the classes that have objects."""
    return {
        label: Curve.of(ranking.take(ranking.labels == label), count, threshold)
        for label, count in enumerate(object_counts(db).tolist())
        if count
    }


def mean_areas(db: RoiDB, ranking: Ranking) -> np.ndarray:
    """(10,) mean AP at IoU 0.5, 0.55, ... 0.95; zeros if there are no objects."""
    areas = [[own.area() for own in curves(db, ranking, iou).values()] for iou in _TEN_THRESHOLDS]
    return np.array([np.mean(row or [0.0]) for row in areas])


def best_threshold(db: RoiDB, ranking: Ranking) -> tuple[float, float] | None:
    """The score threshold with the best F1 over all classes, and that F1. None if nothing is found.

    It lies midway between the last score that is kept and the next.
    """
    true, false = (np.cumsum(outcome) for outcome in ranking.outcomes())
    if not true.any():
        return None
    following = np.append(ranking.scores[1:], 0)
    f1 = 2 * true / (true + false + object_counts(db).sum())
    can_cut = np.append(ranking.scores[:-1] > ranking.scores[1:], True)
    best = int(np.argmax(f1 * can_cut))
    return float(ranking.scores[best] + following[best]) / 2, float(f1[best])


def match_image(db: RoiDB, row: int, found: Detections) -> Ranking:
    """One image's detections, in their own order."""
    objects, corners = db.objects_of(row), found.boxes.astype(np.float64)
    same_class = objects.labels[:, None] == found.labels
    nearest = match(boxes.iou(objects.boxes, corners) * same_class)
    crowds = boxes.coverage(objects.boxes[objects.crowd], corners) * same_class[objects.crowd]
    ignored = np.append(objects.ignored, False)  # an image may have no object
    return Ranking(
        scores=found.scores,
        labels=found.labels,
        objects=nearest.objects + db.offsets[row],
        overlaps=nearest.overlaps,
        on_ignored=ignored[nearest.objects],
        in_crowd=crowds.max(axis=0, initial=0),
    )
