"""An evaluation as one HTML page: where the detector fails, with pictures."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, colors

from roikit import boxes
from roikit.detections import Detections
from roikit.metrics import mistakes, voc
from roikit.metrics.evaluation import Evaluation
from roikit.metrics.mistakes import NOTHING, Outcome
from roikit.roidb import RoiDB
from roikit.utils.files import StrPath
from roikit.viz import pages
from roikit.viz.drawing import GREEN, RED, Marks

PICTURES_PER_KIND, GAPS_LISTED, CLASSES_PLOTTED, CLASSES_IN_MATRIX = 8, 50, 10, 20
CONFIDENT = 0.8


def write_report(
    path: StrPath, title: str, db: RoiDB, found: Sequence[Detections], evaluation: Evaluation
) -> None:
    min_score = 0.5 if evaluation.min_score is None else evaluation.min_score
    every = mistakes.outcomes(db, found, min_score)
    worst_first = sorted(every, key=lambda own: (-own.score, -boxes.area(own.box)))
    by_kind = {kind: [own for own in worst_first if own.kind == kind] for kind in mistakes.KINDS}
    gaps = [own for own in by_kind["background"] if own.score >= CONFIDENT]
    plot, colours = _curves(db, found)
    pages.write_page(
        path,
        "evaluation.html",
        title=f"Evaluation of {title}",
        figures={
            "images": f"{len(db):,}",
            "AP50": f"{evaluation.ap50:.3f}",
            "COCO AP": f"{evaluation.coco['ap'] or 0:.3f}",
            "best F1": f"{evaluation.f1:.3f}",
            "score threshold for it": f"{min_score:.2f}",
        },
        evaluation=evaluation,
        plots={"Precision and recall": plot},
        colours=colours,
        matrix=_matrix(db, every),
        meanings=mistakes.KINDS,
        counts={kind: len(own) for kind, own in by_kind.items()},
        pictures={
            kind: [_picture(db, one) for one in own[:PICTURES_PER_KIND]]
            for kind, own in by_kind.items()
        },
        confident=CONFIDENT,
        gap_count=len(gaps),
        gaps=[
            f"{_caption(db, own)} at {own.box.round().astype(int).tolist()}"
            for own in gaps[:GAPS_LISTED]
        ],
    )


def _curves(db: RoiDB, found: Sequence[Detections]) -> tuple[str, dict[str, str]]:
    """The plot of the weakest classes, and their colours. The page's table is its legend."""
    curves = voc.curves(db, voc.rank(db, found))
    weakest = sorted(curves, key=lambda label: curves[label].area())[:CLASSES_PLOTTED]
    axes, colours = pages.new_plot("Precision and recall at IoU 0.5", "recall", "precision"), {}
    for place, label in enumerate(sorted(weakest)):
        colours[db.classes[label]] = colors.to_hex(colormaps["tab10"](place))
        axes.plot(*curves[label], color=colours[db.classes[label]])
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    return pages.plotted(axes), colours


def _matrix(db: RoiDB, every: Sequence[Outcome]) -> dict[str, Any]:
    counts = mistakes.confusion(every, len(db.classes))
    involved = (counts.sum(axis=0) + counts.sum(axis=1))[:-1]
    wrong = involved - 2 * counts.diagonal()[:-1]
    most_wrong = [k for k in np.argsort(-wrong, kind="stable") if involved[k]][:CLASSES_IN_MATRIX]
    shown = [*sorted(most_wrong), NOTHING]
    return {
        "names": [*(db.classes[label] for label in shown[:-1]), "(nothing)"],
        "counts": counts[np.ix_(shown, shown)].tolist(),
        "is_whole": len(most_wrong) == np.count_nonzero(involved),
    }


def _picture(db: RoiDB, outcome: Outcome) -> tuple[str | None, str]:
    labelled = Marks.plain(db.objects_of(outcome.row).boxes, GREEN)
    marks = labelled.under(Marks(outcome.box[None], [RED], [" "]))
    return pages.picture(db.paths[outcome.row], marks, outcome.box), _caption(db, outcome)


def _caption(db: RoiDB, outcome: Outcome) -> str:
    file = os.path.basename(db.paths[outcome.row])
    if outcome.kind == "missed":
        return f"{file}: {db.classes[outcome.truly]}"
    confused = outcome.truly not in (NOTHING, outcome.said)
    truly = f", labelled {db.classes[outcome.truly]}" if confused else ""
    return f"{file}: {db.classes[outcome.said]} {outcome.score:.2f}{truly}"
