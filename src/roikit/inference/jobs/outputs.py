"""The output writers of `roikit predict`. Each takes an image at a time, to bound memory."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from roikit import images
from roikit.datasets.formats import writable_format
from roikit.datasets.formats.base import Prelabels
from roikit.detections import Detections
from roikit.inference.pipeline import Prediction
from roikit.roidb import Objects
from roikit.settings.data import OutputFormat
from roikit.utils.outputs import COUNTS, DETECTIONS, atomic_write


class Input(NamedTuple):
    """An image, a video or a camera."""

    source: Path | int
    relative_path: Path  # to the folder that holds all the inputs

    @property
    def name(self) -> str:
        return f"camera {self.source}" if isinstance(self.source, int) else str(self.source)


OutputWriter = Callable[[Input, Prediction], object]
CountWriter = Callable[[Input, Counter[str], Detections | None], None]


def save_visualisation(out: Path, image: Input, prediction: Prediction) -> None:
    drawn = prediction.detections.plot(prediction.pixels)
    images.save(out / f"{image.relative_path}{images.DRAWING_SUFFIX}", drawn)


def json_row(name: str, size: images.Size, detections: Detections) -> dict[str, Any]:
    """One image's or frame's entry in `--json`."""
    row: dict[str, Any] = {"image": name, "width": size[0], "height": size[1]}
    if detections.time is not None:
        row |= {"frame": detections.frame, "time": round(detections.time, 5)}
    columns = (detections.names, detections.scores.tolist(), detections.boxes.tolist())
    entries = [
        {"class": name, "score": round(score, 5), "box": [round(x, 2) for x in box]}
        for name, score, box in zip(*columns, strict=True)
    ]
    if detections.ids is not None:
        for entry, track_id in zip(entries, detections.ids.tolist(), strict=True):
            entry["id"] = track_id
    return row | {"detections": entries}


@contextmanager
def json_writer(stream: TextIO) -> Iterator[OutputWriter]:
    """Yield a function that appends one row to a JSON list."""
    separator = ""

    def append(source: Input, prediction: Prediction) -> None:
        nonlocal separator
        row = json_row(source.name, prediction.size, prediction.detections)
        print(separator, json.dumps(row), sep="", end="", file=stream, flush=True)
        separator = ",\n"

    stream.write("[")
    yield append
    stream.write("]\n")


@contextmanager
def json_file_writer(path: Path) -> Iterator[OutputWriter]:
    with (
        atomic_write(path, DETECTIONS) as temporary,
        temporary.open("w", encoding="utf-8") as stream,
        json_writer(stream) as append,
    ):
        yield append


@contextmanager
def csv_writer(path: Path, classes: Sequence[str], by_frame: bool) -> Iterator[CountWriter]:
    """Yield a function that appends a row of counts by class, for an input or one of its frames."""
    # Excel takes a file for UTF-8 only if it starts with a byte order mark.
    with (
        atomic_write(path, COUNTS) as temporary,
        temporary.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as stream,
    ):
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        moment_columns = ["frame", "time"] if by_frame else []
        writer.writerow(["image", *moment_columns, *map(_escape_cell, classes)])

        def append(source: Input, counts: Counter[str], frame: Detections | None) -> None:
            moment: list[object] = [""] * len(moment_columns)
            if frame is not None and frame.time is not None:
                moment = [frame.frame, round(frame.time, 5)]
            name = _escape_cell(source.relative_path.as_posix())
            writer.writerow([name, *moment, *(counts[class_name] for class_name in classes)])

        yield append


def _escape_cell(name: str) -> str:
    """The name, after an apostrophe if a spreadsheet would run (=1+1) or convert (007) it."""
    is_file_name = name[:1].isdigit() and name.lower().endswith(images.SUFFIXES)
    return name if name[:1].isalpha() or is_file_name else f"'{name}"


@contextmanager
def label_writer(
    out: Path, label_format: OutputFormat, classes: Sequence[str], relative_paths: Sequence[Path]
) -> Iterator[OutputWriter]:
    """Writes label files for the images at `relative_paths`, and never replaces one."""
    with writable_format(label_format).label_writer(out, classes, relative_paths) as write:

        def add(image: Input, prediction: Prediction) -> None:
            objects = Objects.of(prediction.detections.boxes, prediction.detections.labels)
            scores = prediction.detections.scores.tolist()
            write(
                Prelabels(image.relative_path, Path(image.name), prediction.size, objects, scores)
            )

        yield add
