"""Confidence intervals for scores, by bootstrap resampling of the images."""

import numpy as np

from roikit.metrics import voc
from roikit.roidb import RoiDB

Interval = tuple[float, float]

_RESAMPLES = 400
_CHUNK_CELLS = 2**22  # resamples times detections, that are held at once


def ap50_range(sample: RoiDB, matches: voc.MatchedDetections, whole: RoiDB) -> Interval:
    """A range that nearly always holds the AP50 of the `whole` split, from a sample of it."""
    (measured,) = mean_ap(sample, matches, np.ones((1, len(sample)), np.float32))
    resampled = mean_ap(sample, matches, image_weights(len(sample)))
    centre = 2 * measured - resampled.mean()  # few images flatter AP, and resampling does again

    # Resampling shows no doubt about a class that the sample has in one image, or in none.
    occurrences = np.unique([sample.objects.labels, sample.object_image_rows()], axis=1)
    images = np.bincount(occurrences[0], minlength=len(whole.classes))[voc.object_counts(whole) > 0]
    variance = resampled.var() + np.mean((0.5 / (images + 1)) ** 2) / len(images)
    spread = 3 * np.sqrt(variance * (1 - len(sample) / len(whole)))
    return float(max(centre - spread, 0)), float(min(centre + spread, 1))


def resampled_deviations(
    db: RoiDB, matches: voc.MatchedDetections, is_kept: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Deviations from the mean in B resamples: (B,) for each figure, and (K, B) for class AP50s.

    `is_kept` is the (D,) mask of the detections that reach the threshold.
    """
    weights = image_weights(len(db))
    by_iou = [class_aps(db, matches, weights, iou) for iou in voc.IOU_THRESHOLDS]
    is_true, is_false = matches.true_and_false_positives()
    rows = [matches.images[is_kept & is_true], matches.images[is_kept & (is_true | is_false)]]
    rows.append(db.object_image_rows()[~db.objects.ignored])
    right, counted, objects = (weights @ np.bincount(each, minlength=len(db)) for each in rows)
    figures = {
        "ap50": by_iou[0].mean(axis=0),
        "ap": np.ma.stack(by_iou).mean(axis=(0, 1)),
        "precision": np.ma.divide(right, counted),
        "recall": np.ma.divide(right, objects),
        "count_bias": np.ma.divide(counted - objects, objects),
    }
    # From their own mean, since resampling itself flatters AP.
    deviations = {name: np.ma.filled(values - values.mean(), 0) for name, values in figures.items()}
    return deviations, (by_iou[0] - by_iou[0].mean(axis=1, keepdims=True)).filled(0)


def interval(value: float, deviations: np.ndarray, least: float = 0, most: float = 1) -> Interval:
    """The 95% interval around a figure, from its (B,) deviations."""
    low, high = np.percentile(deviations, [2.5, 97.5])
    return float(max(value + min(low, 0), least)), float(min(value + max(high, 0), most))


def image_weights(num_images: int) -> np.ndarray:
    """(B, N) times that each image is drawn in each resample. They depend on N alone."""
    chances = np.full(num_images, 1 / num_images)
    return np.random.default_rng(0).multinomial(num_images, chances, _RESAMPLES).astype(np.float32)


def mean_ap(db: RoiDB, matches: voc.MatchedDetections, weights: np.ndarray) -> np.ndarray:
    """(B,) VOC's AP50 under each of the (B, N) image weights, over the classes that are drawn."""
    return np.asarray(class_aps(db, matches, weights, 0.5).mean(axis=0).filled(0))


def class_aps(
    db: RoiDB, matches: voc.MatchedDetections, weights: np.ndarray, iou: float
) -> np.ma.MaskedArray:
    """(K, B) APs under the (B, N) image weights, masked where a class has no objects."""
    is_true, is_false = matches.true_and_false_positives(iou)
    object_images, areas = db.object_image_rows(), np.zeros((len(db.classes), len(weights)))
    objects = np.zeros_like(areas)
    for label in np.flatnonzero(voc.object_counts(db)):
        rows = np.flatnonzero((matches.labels == label) & (is_true | is_false))
        rows = rows[: len(np.trim_zeros(is_true[rows], "b"))]  # the rest add no area
        is_object = (db.objects.labels == label) & ~db.objects.ignored
        objects[label] = weights @ np.bincount(object_images[is_object], minlength=len(db)).astype(
            "f4"
        )
        parts = np.array_split(weights, len(weights) * len(rows) // _CHUNK_CELLS + 1)
        by_part = [_areas(part[:, matches.images[rows]], is_true[rows]) for part in parts]
        areas[label] = np.concatenate(by_part)
    return np.ma.divide(areas, objects)


def _areas(counts: np.ndarray, is_true: np.ndarray) -> np.ndarray:
    """(B,) sums of the best precision at or after each true one of (B, D) counted detections."""
    found = counts[:, is_true]
    precision = found.cumsum(axis=1) / counts.cumsum(axis=1)[:, is_true].clip(min=1)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return np.asarray((found * envelope).sum(axis=1))
