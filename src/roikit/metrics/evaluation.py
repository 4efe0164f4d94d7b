"""The scores of a set of detections, by the VOC and COCO metrics."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from roikit.detections import Detections
from roikit.errors import RoikitError
from roikit.metrics import bootstrap, coco, label_review, threshold_targets, voc
from roikit.metrics.bootstrap import Interval
from roikit.metrics.coco import MAX_DETECTIONS
from roikit.metrics.counts import ALL, Counts
from roikit.metrics.label_review import LabelError
from roikit.metrics.tables import aligned, decimal, signed_percent, with_interval
from roikit.metrics.threshold import DEFAULT_THRESHOLD, is_rough
from roikit.roidb import RoiDB, class_names
from roikit.roidb.class_names import MinScore

HEADLINES = {"ap50": "AP50", "ap": "COCO AP", "precision": "precision", "recall": "recall"}
HEADLINES |= {"count_bias": "count bias"}
_FEWEST_IMAGES = 5  # below which resampling shows too little of chance


@dataclass(frozen=True)
class Difference:
    """One model's figure minus another's, on the same images."""

    value: float
    interval: Interval
    is_significant: bool  # the interval leaves out 0, so it is larger than chance


@dataclass(frozen=True)
class ClassScore:
    """One class's counts and APs. With no objects its APs are None, and no mean includes them."""

    objects: int
    detections: int
    ap50: float | None = None
    ap50_11point: float | None = None
    coco_ap: float | None = None
    ap50_interval: Interval | None = None
    # The rest are at the evaluation's `threshold`.
    counted: int = 0
    precision: float | None = None
    recall: float | None = None
    count_bias: float | None = None  # of the total count: 0.17 is 17% too many
    count_error: float = 0.0  # the mean absolute error of one image's count


@dataclass(frozen=True)
class Evaluation:
    images: int
    ap50: float  # VOC's mean AP, as the area under the curve
    ap50_11point: float  # the same, as VOC 2007 computed it
    coco: dict[str, float | None]  # ap, ap50, ap75, ap_small, ... ar_large
    classes: dict[str, ClassScore]
    min_score: float | None  # the threshold with the best F1; None with no true positive
    f1: float
    threshold: MinScore  # at which the rest are measured, over all classes together
    counted: int
    precision: float | None
    recall: float | None
    count_bias: float | None
    count_error: float
    coco_max_detections: int  # scored for each class in an image
    # These are internal: what was scored, and each headline figure's bootstrap deviations.
    db: RoiDB = field(repr=False, compare=False)
    results: Sequence[Detections] = field(repr=False, compare=False)
    deviations: dict[str, np.ndarray] = field(repr=False, compare=False)

    @property
    def objects(self) -> int:
        return sum(scores.objects for scores in self.classes.values())

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        """The 95% interval of each headline figure."""
        limits = {"count_bias": (-1, np.inf)}
        return {
            name: bootstrap.interval(self._figure(name) or 0, deviations, *limits.get(name, (0, 1)))
            for name, deviations in self.deviations.items()
        }

    @cached_property
    def label_errors(self) -> list[LabelError]:
        """The likely errors in the labels, worst first."""
        return label_review.label_errors(self.db, self.results)

    def threshold_for(
        self, precision: float | None = None, recall: float | None = None, per_class: bool = False
    ) -> MinScore:
        """The threshold that gives this precision or recall here; `per_class`, a dict of them."""
        matches = voc.match_dataset(self.db, self.results)
        return threshold_targets.threshold_for(self.db, matches, precision, recall, per_class)

    def compare(self, baseline: "Evaluation") -> dict[str, Difference]:
        """Its `ap50` and `ap` minus the baseline's, with intervals from paired resamples."""
        if self.db.paths != baseline.db.paths:
            raise RoikitError("only scores on the same images, in one order, can be compared")
        differences = {}
        for name in ("ap50", "ap"):
            value = (self._figure(name) or 0) - (baseline._figure(name) or 0)
            low, high = bootstrap.interval(
                value, self.deviations[name] - baseline.deviations[name], -1
            )
            is_significant = self.images >= _FEWEST_IMAGES and (low > 0 or high < 0)
            differences[name] = Difference(value, (low, high), is_significant)
        return differences

    def to_dict(self) -> dict[str, Any]:
        """The scores as `roikit evaluate --json` prints them."""
        values = {one.name: getattr(self, one.name) for one in fields(self) if one.compare} | {
            "classes": {name: asdict(scores) for name, scores in self.classes.items()},
            "intervals": self.intervals,
            "label_errors": list(map(asdict, self.label_errors)),
        }
        return json.loads(json.dumps(values))  # with lists for tuples

    def kept(self, row: int) -> Detections:
        """One image's detections that reach the threshold."""
        found, thresholds = self.results[row], self._thresholds
        return found[found.scores >= thresholds[found.labels]]

    @property
    def f1_at_threshold(self) -> float:
        return 2 * (self.recall or 0) * self.objects / (self.objects + self.counted)

    @property
    def threshold_text(self) -> str:
        if isinstance(self.threshold, Mapping):
            return "each class's own threshold"
        return f"the threshold of {self.threshold:.3f}"

    def headline(self, name: str) -> str:
        """A figure as text, with its interval."""
        form = "+.0%" if name == "count_bias" else ".3f"
        return with_interval(self._figure(name), self.intervals[name], form)

    @cached_property
    def _thresholds(self) -> np.ndarray:
        return class_names.thresholds(self.threshold, self.db.classes, 0)

    def _figure(self, name: str) -> float | None:
        return self.coco[name] if name == "ap" else getattr(self, name)

    def __str__(self) -> str:
        mean = ClassScore(self.objects, 0, self.ap50, self.ap50_11point, self.coco["ap"])
        rows = [["class", "objects", "AP50 area", "AP50 11-point", "COCO AP"]]
        for name, one in [*self.classes.items(), ("mean", mean)]:
            aps = map(decimal, (one.ap50, one.ap50_11point, one.coco_ap))
            rows.append([name, str(one.objects), *aps])
        summary = ", ".join(f"{name} {decimal(self.coco[name])}" for name in coco.AP_NAMES)
        if self.coco_max_detections != MAX_DETECTIONS:
            summary += f"; with up to {self.coco_max_detections} detections, not {MAX_DETECTIONS}"
        best_f1 = f"Best F1 {self.f1:.3f}, at --min-score {decimal(self.min_score)}"
        if is_rough(self.images, self.objects):
            best_f1 += f"; {self.images} images with {self.objects} objects make that unreliable"
        lines = [*aligned(rows), "", f"At {self.threshold_text}:", *aligned(count_table(self)), ""]
        lines += [f"COCO, on {self.images} images: {summary}", best_f1, "", "With 95% intervals:"]
        lines += [f"{title:<11}{self.headline(name)}" for name, title in HEADLINES.items()]
        return "\n".join(lines)


def count_table(evaluation: Evaluation) -> list[list[str]]:
    """A header, then a row for each class and one for all, at the evaluation's threshold."""
    rows = [["class", "objects", "counted", "precision", "recall", "count bias", "count error"]]
    scores: list[tuple[str, ClassScore | Evaluation]] = list(evaluation.classes.items())
    for name, one in [*scores, ("all", evaluation)]:
        ratios = decimal(one.precision), decimal(one.recall), signed_percent(one.count_bias)
        rows.append([name, str(one.objects), str(one.counted), *ratios, f"{one.count_error:.2f}"])
    if isinstance(evaluation.threshold, Mapping):
        cells = ["threshold", *map(decimal, evaluation.threshold.values()), "-"]
        rows = [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    return rows


def score(
    db: RoiDB, results: Sequence[Detections], threshold: MinScore | None = None
) -> Evaluation:
    """Every metric for each image's detections, whose labels index `db.classes`.

    With no `threshold`, precision, recall and counts are at the one with the best F1.
    """
    counts = voc.object_counts(db).tolist()
    if not any(counts):
        raise RoikitError("these images have no objects to score detections against")
    matches = voc.match_dataset(db, results)
    curves = voc.curves(db, matches)
    summary, coco_aps = coco.score(db, results)
    num_detections = np.bincount(matches.labels, minlength=len(counts)).tolist()
    min_score, f1 = voc.best_threshold(db, matches) or (None, 0.0)
    best = DEFAULT_THRESHOLD if min_score is None else min_score
    threshold = best if threshold is None else threshold
    thresholds = class_names.thresholds(threshold, db.classes, best)
    kept = [found[found.scores >= thresholds[found.labels]] for found in results]
    counted = Counts.of(db, kept, np.array([-np.inf]))
    deviations, class_deviations = bootstrap.resampled_deviations(
        db, matches, matches.scores >= thresholds[matches.labels]
    )

    classes = {}
    for label, name in enumerate(db.classes):
        scores = ClassScore(counts[label], num_detections[label], **_at_threshold(counted, label))
        if curve := curves.get(label):
            scores = replace(
                scores,
                ap50=curve.area(),
                ap50_11point=curve.eleven_point(),
                coco_ap=float(coco_aps[label]),
                ap50_interval=bootstrap.interval(curve.area(), class_deviations[label]),
            )
        classes[name] = scores
    if isinstance(threshold, Mapping):
        threshold = dict(zip(db.classes, thresholds.tolist(), strict=True))
    return Evaluation(
        images=len(db),
        ap50=float(np.mean([curve.area() for curve in curves.values()])),
        ap50_11point=float(np.mean([curve.eleven_point() for curve in curves.values()])),
        coco=summary,
        classes=classes,
        min_score=min_score,
        f1=f1,
        threshold=threshold if isinstance(threshold, Mapping) else float(threshold),
        coco_max_detections=coco.max_detections(db),
        **_at_threshold(counted, ALL),
        db=db,
        results=results,
        deviations=deviations,
    )


def _at_threshold(counts: Counts, column: int) -> dict[str, Any]:
    """One column's fields, at the only threshold of `counts`."""
    names = ("counted", "precision", "recall", "count_bias", "count_error")
    values = {name: getattr(counts, name)[0, column].item() for name in names}
    return {name: None if np.isnan(value) else value for name, value in values.items()}
