"""A run's metrics.jsonl, and the curves that are drawn from it."""

import json
from pathlib import Path
from typing import Any

from roikit.training.callbacks import Event
from roikit.training.files.curves import draw_curves
from roikit.training.files.folder import RunFolder
from roikit.utils.outputs import append_text, write_text


class MetricsFile:
    """Appends each record. A resumed run first cuts the file back to its checkpoint's records."""

    def __init__(self, folder: RunFolder, num_records: int) -> None:
        self._folder, self._num_records = folder, num_records

    def on_start(self, _: Event) -> None:
        records = read_records(self._folder.metrics)[: self._num_records]
        write_text(self._folder.metrics, "".join(json.dumps(record) + "\n" for record in records))

    def on_log(self, event: Event) -> None:
        append_text(self._folder.metrics, json.dumps(event.record) + "\n")

    def on_end(self, event: Event) -> None:
        if event.path:
            draw_curves(read_records(self._folder.metrics), self._folder.curves)


def read_records(path: Path) -> list[dict[str, Any]]:
    """The records of a metrics file, without a last line that a killed run left unfinished."""
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]
