"""What `roikit predict` writes, an image at a time, so that memory stays bounded."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from roikit import images
from roikit.datasets.formats import writable_format
from roikit.detections import Detections
from roikit.roidb import Objects
from roikit.settings.data import OutputFormat
from roikit.utils.files import atomic_write
from roikit.viz.drawing import draw_detections

VISUALISATION_SUFFIX = ".detections.jpg"


class Prediction(NamedTuple):
    file: Path
    relative_path: Path  # to the folder that holds all the images
    pixels: np.ndarray
    detections: Detections

    @property
    def size(self) -> images.Size:
        return self.pixels.shape[1], self.pixels.shape[0]


OutputWriter = Callable[[Prediction], object]


def save_visualisation(out: Path, classes: Sequence[str], prediction: Prediction) -> None:
    drawn = draw_detections(prediction.pixels, prediction.detections, classes)
    images.save(out / f"{prediction.relative_path}{VISUALISATION_SUFFIX}", drawn)


@contextmanager
def json_writer(stream: TextIO, classes: Sequence[str]) -> Iterator[OutputWriter]:
    """Yield a function that appends one image's detections to a JSON list."""
    separator = ""

    def append(prediction: Prediction) -> None:
        nonlocal separator
        result, (width, height) = prediction.detections, prediction.size
        columns = (result.labels.tolist(), result.scores.tolist(), result.boxes.tolist())
        detections = [
            {"class": classes[label], "score": round(score, 5), "box": [round(x, 2) for x in box]}
            for label, score, box in zip(*columns, strict=True)
        ]
        image = {"image": str(prediction.file), "width": width, "height": height}
        stream.write(separator + json.dumps({**image, "detections": detections}))
        separator = ",\n"

    stream.write("[")
    yield append
    stream.write("]\n")


@contextmanager
def json_file_writer(path: Path, classes: Sequence[str]) -> Iterator[OutputWriter]:
    with (
        atomic_write(path) as temporary,
        temporary.open("w", encoding="utf-8") as stream,
        json_writer(stream, classes) as append,
    ):
        yield append


@contextmanager
def csv_writer(path: Path, classes: Sequence[str]) -> Iterator[OutputWriter]:
    """Yield a function that appends a row of one image's counts of each class."""
    # Excel takes a file for UTF-8 only if it starts with a byte order mark.
    with (
        atomic_write(path) as temporary,
        temporary.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as stream,
    ):
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["image", *map(_escape_cell, classes)])

        def append(prediction: Prediction) -> None:
            counts = np.bincount(prediction.detections.labels, minlength=len(classes)).tolist()
            writer.writerow([_escape_cell(prediction.relative_path.as_posix()), *counts])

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

        def add(prediction: Prediction) -> None:
            objects = Objects.of(prediction.detections.boxes, prediction.detections.labels)
            write(prediction.relative_path, prediction.size, objects)

        yield add
