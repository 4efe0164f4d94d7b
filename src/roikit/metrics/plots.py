"""Plots for the reports. Names stay in the page's tables, where any script can be shown."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps, colors, ticker

from roikit.metrics import voc
from roikit.metrics.counts import Counts
from roikit.viz import html_report

THRESHOLDS = np.arange(2, 100) / 100

_MEASURES = {
    "precision": ("Precision", "of the detections, right"),
    "recall": ("Recall", "of the objects, found"),
    "count_bias": ("Count bias", "too many in all"),
    "count_error": ("Count error", "objects in an image"),
}


class Line(NamedTuple):
    counts: Counts  # at `THRESHOLDS`
    column: int
    colour: str


def colour(index: int) -> str:
    return colors.to_hex(colormaps["tab10"](index % 10))


def precision_recall(curves: Iterable[tuple[voc.Curve, str]]) -> str:
    """A data URL of precision-recall curves, each in its colour."""
    axes = html_report.new_plot("Precision and recall at IoU 0.5", "recall", "precision")
    for curve, line_colour in curves:
        axes.plot(*curve, color=line_colour)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    return html_report.plot_url(axes)


def against_threshold(lines: list[Line], marks: list[tuple[float, str]]) -> dict[str, str]:
    """Data URLs of a plot of each measure, by title. `marks` are thresholds and their colours."""
    urls = {}
    for measure, (title, label) in _MEASURES.items():
        axes = html_report.new_plot(title, "score threshold", label)
        series = [getattr(line.counts, measure)[:, line.column] for line in lines]
        for line, values in zip(lines, series, strict=True):
            axes.plot(THRESHOLDS, values, color=line.colour)
        for threshold, mark_colour in marks:
            axes.axvline(threshold, color=mark_colour, linestyle=":", linewidth=1)
        if measure == "count_error":  # low thresholds would flatten the part that matters
            axes.set_ylim(0, 1.5 * max(values[-1] for values in series) or 1)
        else:
            axes.set_ylim(-1.02 if measure == "count_bias" else 0, 1.02)
            axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        axes.set_xlim(0, 1)
        axes.grid(alpha=0.3)
        urls[f"{title} against the threshold"] = html_report.plot_url(axes)
    return urls
