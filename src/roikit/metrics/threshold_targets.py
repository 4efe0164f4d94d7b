"""The score threshold that gives a wanted precision or recall."""

import numpy as np

from roikit.errors import RoikitError, SettingsError
from roikit.metrics import voc
from roikit.roidb import RoiDB
from roikit.utils.console import warn


def threshold_for(
    db: RoiDB,
    matches: voc.MatchedDetections,
    precision: float | None,
    recall: float | None,
    per_class: bool,
) -> float | dict[str, float]:
    """One threshold for all classes together, or one for each that can reach the target."""
    target = precision if recall is None else recall
    if target is None or None not in (precision, recall) or not 0 < target <= 1:
        raise SettingsError("give a precision or a recall, above 0 and up to 1")
    measure, counts = "recall" if precision is None else "precision", voc.object_counts(db)
    if not per_class:
        return _threshold(matches, counts.sum(), measure, target)
    thresholds = {}
    for label in np.flatnonzero(counts):
        try:
            of_class = matches.take(matches.labels == label)
            thresholds[db.classes[label]] = _threshold(of_class, counts[label], measure, target)
        except RoikitError as error:
            warn(f"{db.classes[label]} keeps its threshold, as {error}")
    if not thresholds:
        raise RoikitError(f"no class reaches a {measure} of {target:g}")
    return thresholds


def _threshold(matches: voc.MatchedDetections, objects: int, measure: str, target: float) -> float:
    """The threshold that reaches the target at the least cost to the other measure."""
    scores, curve = matches.scores, voc.Curve.of(matches, objects)
    next_scores, values = np.append(scores[1:], 0), getattr(curve, measure)
    can_cut = scores > next_scores[: len(scores)]
    cuts = np.flatnonzero(can_cut & (values >= target))
    if not len(cuts):
        best = values[can_cut].max(initial=0)
        raise RoikitError(f"no threshold gives a {measure} of {target:g}; the most is {best:.3f}")
    cuts = cuts[curve.recall[cuts] == curve.recall[cuts].max()] if measure == "precision" else cuts
    return float(scores[cuts[0]] + next_scores[cuts[0]]) / 2
