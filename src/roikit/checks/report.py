"""An inspection as one HTML page."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from roikit import fitting
from roikit.checks.inspection import Inspection
from roikit.errors import Problem, by_kind
from roikit.roidb import RoiDB
from roikit.settings.model import ModelSettings
from roikit.utils.files import StrPath
from roikit.viz import pages
from roikit.viz.drawing import RED, Marks

LINES_PER_KIND, PICTURES_PER_KIND, SAMPLES = 25, 4, 12


def write_report(path: StrPath, inspection: Inspection) -> None:
    db, model = inspection.db, inspection.model
    counts = inspection.to_dict()["counts"]
    top = os.path.join(os.path.abspath(inspection.data), "")
    groups = [
        _group(severity, group, top)
        for severity, problems in (("error", inspection.errors), ("warning", inspection.warnings))
        for group in by_kind(problems).values()
    ]
    rows = np.linspace(0, len(db) - 1, min(SAMPLES, len(db))).astype(int)
    samples = []
    for record in db[rows]:
        marks = Marks.of_classes(record.boxes, record.labels, db.classes)
        samples.append((pages.picture(str(record.path), marks), record.path.name))
    pages.write_page(
        path,
        "check.html",
        title=f"Check of {os.path.basename(top[:-1])}",
        figures={name: f"{counts[name]:,}" for name in ("images", "objects", "errors", "warnings")},
        groups=groups,
        counts=counts["classes"],
        by_split={split: inspection.class_counts(split) for split in inspection.splits},
        fitted=fitting.describe(model) if model else "",
        plots=_plots(db, model) if model else {},
        samples=samples,
    )


def _group(severity: str, problems: Sequence[Problem], top: str) -> dict[str, Any]:
    pictures = []
    for problem in problems[:PICTURES_PER_KIND]:
        if problem.image:
            box = np.reshape(problem.box or [], (-1, 4))
            marks = Marks(box, [RED] * len(box), [" "] * len(box))
            source = pages.picture(problem.image, marks, box[0] if len(box) else None)
            pictures.append((source, os.path.basename(problem.image)))
    return {
        "severity": severity,
        "kind": problems[0].kind,
        "count": len(problems),
        "lines": [str(problem).replace(top, "") for problem in problems[:LINES_PER_KIND]],
        "pictures": pictures,
    }


def _plots(db: RoiDB, model: ModelSettings) -> dict[str, str]:
    width, height = fitting.object_sides(db, model.input.image_size, model.input.max_size).T
    panels = {
        "Object sizes": (
            np.sqrt(width * height),
            "√area in pixels, as trained",
            model.rpn.anchor_sizes,
        ),
        "Object shapes": (height / width, "height / width", model.rpn.anchor_ratios),
    }
    plots = {}
    for title, (values, across, anchors) in panels.items():
        axes = pages.new_plot(title, across, "objects")
        bins = np.geomspace(values.min() / 1.2, values.max() * 1.2, 50).tolist()
        axes.hist(values, bins, color=pages.INK)
        for anchor in anchors:
            axes.axvline(anchor, color="black", linestyle="--", linewidth=0.8)
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(2), major_formatter=FormatStrFormatter("%g"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        plots[title] = pages.plotted(axes)
    return plots
