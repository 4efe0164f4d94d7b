"""What a run tells its user: a progress bar, a line at each validation, and the metrics file."""

import json
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from roikit.console import console, say

STEPS_PER_RECORD = 10


class Log:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._recent: list[Mapping[str, float]] = []
        self._latest = ""
        self.records: list[dict[str, Any]] = []
        columns = (BarColumn(bar_width=16), TaskProgressColumn(), TextColumn("{task.description}"))
        self._bar = Progress(
            *columns,
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("", total=1)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def step(self, facts: Mapping[str, float], losses: Mapping[str, float], last: bool) -> None:
        """Note one step. A record holds the mean losses since the one before."""
        self._recent.append(losses)
        if facts["step"] % STEPS_PER_RECORD and not last:
            return
        means = {
            name: sum(own[name] for own in self._recent) / len(self._recent) for name in losses
        }
        self._recent.clear()
        self._write({**facts, "loss": sum(means.values()), "losses": means})
        self._latest = "  ".join(f"{name} {value:.2f}" for name, value in means.items())

    def show(self, progress: float, seconds_left: float) -> None:
        left = str(timedelta(seconds=round(seconds_left))).removeprefix("0:")
        self._bar.update(self._task, completed=progress, description=f"{left} left  {self._latest}")

    def validation(
        self, facts: Mapping[str, float], scores: Mapping[str, float], best: bool
    ) -> None:
        self._write({**facts, "validation": scores})
        figures = "".join(f"  {name} {value:.3f}" for name, value in scores.items())
        mark = "  (best)" if best and scores else ""
        say(f"step {facts['step']}  {facts['seconds']:.0f} s  {self._latest}{figures}{mark}")

    def _write(self, record: dict[str, Any]) -> None:
        self.records.append(record)
        with self._file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
