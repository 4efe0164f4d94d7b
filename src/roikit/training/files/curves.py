"""The picture of a run's losses and validation scores."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from roikit.utils.outputs import atomic_write


def draw_curves(records: Sequence[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(10, 4))
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.24, top=0.92, wspace=0.14)
    panels = (("losses", "Training losses", ""), ("validation", "Validation", "o"))
    for axes, (key, title, marker) in zip(figure.subplots(1, 2, sharex=True), panels, strict=True):
        series = defaultdict(list)
        for record in records:
            for name, value in record.get(key, {}).items():
                series[name].append((record["step"], value))
        for name, points in series.items():
            axes.plot(*zip(*points, strict=True), marker=marker, label=name)
        axes.set(title=title, xlabel="step")
        axes.set_ylim(0, 1.02 if key == "validation" else None)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if axes.lines:  # the legend goes below, where it can cover none
            axes.legend(frameon=False, ncols=4, loc="upper center", bbox_to_anchor=(0.5, -0.18))
    with atomic_write(path) as scratch:
        figure.savefig(scratch, dpi=110)
