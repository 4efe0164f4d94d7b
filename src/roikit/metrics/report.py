"""The HTML report of `roikit evaluate`: where the detector fails, with examples."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, colors

from roikit import boxes
from roikit.detections import Detections
from roikit.metrics import error_analysis, voc
from roikit.metrics.error_analysis import BACKGROUND, ERROR_KINDS, Outcome
from roikit.metrics.evaluation import Evaluation
from roikit.roidb import RoiDB
from roikit.utils.files import StrPath
from roikit.viz import html_report
from roikit.viz.drawing import GREEN, Overlay

_IMAGES_PER_KIND, _MAX_GAPS, _MAX_CURVES, _MAX_MATRIX_CLASSES = 8, 50, 10, 20
_GAP_MIN_SCORE = 0.8  # so confident a detection on background is likely a gap in the labels


def write_report(
    path: StrPath, title: str, db: RoiDB, results: Sequence[Detections], evaluation: Evaluation
) -> None:
    min_score = 0.5 if evaluation.min_score is None else evaluation.min_score
    outcomes = list(error_analysis.outcomes(db, results, min_score))
    outcomes.sort(key=lambda outcome: (-outcome.score, -boxes.area(outcome.box)))  # worst first
    counts, examples = {}, {}
    for kind in ERROR_KINDS:
        errors = [outcome for outcome in outcomes if outcome.kind == kind]
        counts[kind] = len(errors)
        examples[kind] = [_example(db, error) for error in errors[:_IMAGES_PER_KIND]]
    gaps = [
        f"{_caption(db, outcome)} at {outcome.box.round().astype(int).tolist()}"
        for outcome in outcomes
        if outcome.kind == "background" and outcome.score >= _GAP_MIN_SCORE
    ]
    plot, colours = _plot_curves(db, results)
    html_report.write(
        path,
        "evaluation.html",
        title=f"Evaluation of {title}",
        summary={
            "images": f"{len(db):,}",
            "AP50": f"{evaluation.ap50:.3f}",
            "COCO AP": f"{evaluation.coco['ap'] or 0:.3f}",
            "best F1": f"{evaluation.f1:.3f}",
            "score threshold for it": f"{min_score:.2f}",
        },
        evaluation=evaluation,
        plots={"Precision and recall": plot},
        colours=colours,
        matrix=_confusion_table(db, outcomes),
        descriptions=ERROR_KINDS,
        counts=counts,
        examples=examples,
        gap_min_score=_GAP_MIN_SCORE,
        gap_count=len(gaps),
        gaps=gaps[:_MAX_GAPS],
    )


def _plot_curves(db: RoiDB, results: Sequence[Detections]) -> tuple[str, dict[str, str]]:
    """A data URL of the weakest classes' precision-recall curves, and colours for the legend."""
    curves, colours = voc.curves(db, voc.match_dataset(db, results)), {}
    weakest = sorted(curves, key=lambda label: curves[label].area())[:_MAX_CURVES]
    axes = html_report.new_plot("Precision and recall at IoU 0.5", "recall", "precision")
    for index, label in enumerate(sorted(weakest)):
        colours[db.classes[label]] = colors.to_hex(colormaps["tab10"](index))
        axes.plot(*curves[label], color=colours[db.classes[label]])
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    return html_report.plot_url(axes), colours


def _confusion_table(db: RoiDB, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The template's values for the confusion matrix of the classes with most errors."""
    counts = error_analysis.confusion_matrix(outcomes, len(db.classes))
    totals = (counts.sum(axis=0) + counts.sum(axis=1))[:-1]
    errors = totals - 2 * counts.diagonal()[:-1]
    worst_first = [label for label in np.argsort(-errors, kind="stable") if totals[label]]
    shown = [*sorted(worst_first[:_MAX_MATRIX_CLASSES]), BACKGROUND]
    return {
        "names": [*(db.classes[label] for label in shown[:-1]), "(nothing)"],
        "counts": counts[np.ix_(shown, shown)].tolist(),
        "shows_all": len(worst_first) <= _MAX_MATRIX_CLASSES,
    }


def _example(db: RoiDB, error: Outcome) -> tuple[str | None, str]:
    """A data URL of the error in red over the ground truth in green, and its caption."""
    ground_truth = Overlay.uniform(db.objects_of(error.row).boxes, GREEN)
    overlay = ground_truth.with_on_top(Overlay.highlight(error.box[None]))
    return html_report.image_url(db.paths[error.row], overlay, error.box), _caption(db, error)


def _caption(db: RoiDB, error: Outcome) -> str:
    file = os.path.basename(db.paths[error.row])
    if error.kind == "missed":
        return f"{file}: {db.classes[error.true_label]}"
    confused = error.true_label not in (BACKGROUND, error.predicted_label)
    suffix = f", labelled {db.classes[error.true_label]}" if confused else ""
    return f"{file}: {db.classes[error.predicted_label]} {error.score:.2f}{suffix}"
