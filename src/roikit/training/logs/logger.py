"""What a run tells its user: a progress bar, a line at each validation, and the metrics file."""

import json
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Self

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from roikit.settings.training import ProcessSettings
from roikit.training.checkpoint import Position
from roikit.training.folder import RunFolder
from roikit.training.logs.tensorboard import Board
from roikit.utils.console import console, say
from roikit.utils.files import write_text

STEPS_PER_RECORD = 10

Figures = Mapping[str, float]


class Log:
    """Its state is in the run's `position`, so a resumed run logs what an unbroken one would."""

    def __init__(
        self, folder: RunFolder | None, position: Position, settings: ProcessSettings
    ) -> None:
        """With no `folder`, nothing is written."""
        self._folder, self._position, self._settings = folder, position, settings
        self._latest = ""
        self.board = (
            Board(folder.tensorboard, position.step) if folder and settings.tensorboard else None
        )
        if folder:
            kept = read_records(folder)[: position.records]
            write_text(folder.metrics, "".join(json.dumps(record) + "\n" for record in kept))
            position.records = len(kept)
        columns = (BarColumn(bar_width=16), TaskProgressColumn(), TextColumn("{task.description}"))
        watched = console.is_terminal and not console.quiet
        self._bar = Progress(
            *columns, console=console, transient=True, refresh_per_second=2, disable=not watched
        )
        self._task = self._bar.add_task("", total=1)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if self.board:
            self.board.close()

    def step(self, losses: dict[str, float], rate: float, flush: bool) -> None:
        """Note one step. A record holds the mean losses since the one before."""
        step, recent = self._position.step, self._position.unlogged
        recent.append(losses)
        prints = self._settings.print_every and step % self._settings.print_every == 0
        if step % STEPS_PER_RECORD == 0 or flush or prints:
            means = {name: sum(own[name] for own in recent) / len(recent) for name in losses}
            recent.clear()
            self._write(rate=rate, loss=sum(means.values()), losses=means)
            self._latest = _listed(means, 2)
        if prints:
            self._say(f"rate {rate:.3g}")

    def show(self, seconds_left: float) -> None:
        left = str(timedelta(seconds=round(seconds_left))).removeprefix("0:")
        description = f"{left} left  {self._latest}"
        self._bar.update(self._task, completed=self._position.progress, description=description)

    def validation(self, scores: Figures, best: bool) -> None:
        self._write(validation=scores)
        self._say(_listed(scores, 3) + ("  (best)" if best and scores else ""))

    def validation_losses(self, losses: Figures) -> None:
        self._write(validation_losses=losses)
        say(f"step {self._position.step}  validation losses: {_listed(losses, 2)}")

    def _say(self, news: str) -> None:
        position = self._position
        say(f"step {position.step}  {position.seconds:.0f} s  {self._latest}  {news}".rstrip())

    def _write(self, **values: Any) -> None:
        record = {
            "step": self._position.step,
            "seconds": round(self._position.seconds, 2),
            **values,
        }
        self._position.records += 1
        if self._folder:
            with self._folder.metrics.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
        if self.board:
            self.board.add(record)


def read_records(folder: RunFolder) -> list[dict[str, Any]]:
    """A last line that a killed run left unfinished is dropped."""
    text = folder.metrics.read_text(encoding="utf-8") if folder.metrics.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def _listed(figures: Figures, places: int) -> str:
    return "  ".join(f"{name} {value:.{places}f}" for name, value in figures.items())
