"""Precision, recall and counting error, as they depend on the score threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from roikit.detections import Detections
from roikit.metrics import voc
from roikit.roidb import RoiDB

ALL = -1  # the column of all classes together


@dataclass(frozen=True)
class Counts:
    """Counts at T thresholds, with a column for each of K classes and a last one for all.

    Ignored objects, and the detections on them, are in none. A ratio with no divisor is NaN.
    """

    thresholds: np.ndarray  # (T,)
    images: int
    objects: np.ndarray  # (K + 1,)
    counted: np.ndarray  # (T, K + 1) detections that reach the threshold
    correct: np.ndarray  # (T, K + 1) those of them that are true at IoU 0.5
    miscounted: np.ndarray  # (T, K + 1) the sum over images of |counted - objects|

    @classmethod
    def of(cls, db: RoiDB, results: Sequence[Detections], thresholds: np.ndarray) -> "Counts":
        """From each image's detections, best first, whose labels index `db.classes`."""
        shape = (3, len(thresholds), len(db.classes) + 1)
        counted, correct, miscounted = np.zeros(shape, np.int64)
        for row, detections in enumerate(results):
            is_true, is_false = voc.match_image(db, row, detections).true_and_false_positives()
            labels = db.ground_truth_of(row)[1]
            columns = np.append(np.union1d(labels, detections.labels), ALL)
            is_kept = (detections.scores >= thresholds[:, None]) & (is_true | is_false)
            membership = _membership(detections.labels, columns)
            in_image = is_kept @ membership
            counted[:, columns] += in_image
            correct[:, columns] += (is_kept & is_true) @ membership
            miscounted[:, columns] += np.abs(in_image - _membership(labels, columns).sum(axis=0))
        objects = voc.object_counts(db)
        objects = np.append(objects, objects.sum())
        return cls(thresholds, len(db), objects, counted, correct, miscounted)

    @property
    def precision(self) -> np.ndarray:
        return _ratio(self.correct, self.counted)

    @property
    def recall(self) -> np.ndarray:
        return _ratio(self.correct, self.objects)

    @property
    def f1(self) -> np.ndarray:
        return _ratio(2 * self.correct, self.counted + self.objects)

    @property
    def count_bias(self) -> np.ndarray:
        """The error of the total count as a fraction of the true one: 0.17 is 17% too many."""
        return _ratio(self.counted - self.objects, self.objects)

    @property
    def count_error(self) -> np.ndarray:
        """The mean absolute error of one image's count."""
        return self.miscounted / self.images


def _membership(labels: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(N, C) ones where a label counts towards a column."""
    return ((labels[:, None] == columns) | (columns == ALL)).astype(np.int64)


def _ratio(numerator: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    return numerator / np.where(divisor > 0, divisor, np.nan)
