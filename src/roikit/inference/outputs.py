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
from roikit.settings.data import Format
from roikit.utils.files import atomic
from roikit.viz.drawing import draw_detections

PICTURE_SUFFIX = ".detections.jpg"


class Prediction(NamedTuple):
    file: Path
    relative: Path  # to the folder that holds all the images
    pixels: np.ndarray
    found: Detections

    @property
    def size(self) -> images.Size:
        return self.pixels.shape[1], self.pixels.shape[0]


Output = Callable[[Prediction], object]


def pictures(out: Path, classes: Sequence[str]) -> Output:
    def save(own: Prediction) -> None:
        drawn = draw_detections(own.pixels, own.found, classes)
        images.save(out / f"{own.relative}{PICTURE_SUFFIX}", drawn)

    return save


@contextmanager
def json_list(stream: TextIO, classes: Sequence[str]) -> Iterator[Output]:
    separator = ""

    def add(own: Prediction) -> None:
        nonlocal separator
        columns = (own.found.labels.tolist(), own.found.scores.tolist(), own.found.boxes.tolist())
        detections = [
            {"class": classes[label], "score": round(score, 5), "box": [round(x, 2) for x in box]}
            for label, score, box in zip(*columns, strict=True)
        ]
        image = {"image": str(own.file), "width": own.size[0], "height": own.size[1]}
        stream.write(separator + json.dumps({**image, "detections": detections}))
        separator = ",\n"

    stream.write("[")
    yield add
    stream.write("]\n")


@contextmanager
def json_file(path: Path, classes: Sequence[str]) -> Iterator[Output]:
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8") as stream,
        json_list(stream, classes) as add,
    ):
        yield add


@contextmanager
def counts_csv(path: Path, classes: Sequence[str]) -> Iterator[Output]:
    # Excel takes a file for UTF-8 only if it starts with the mark.
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as stream,
    ):
        rows = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        rows.writerow(["image", *map(_as_text, classes)])

        def add(own: Prediction) -> None:
            counts = np.bincount(own.found.labels, minlength=len(classes)).tolist()
            rows.writerow([_as_text(own.relative.as_posix()), *counts])

        yield add


def _as_text(name: str) -> str:
    """A spreadsheet would run =1+1, and make a number or a date of 007 or 1-2."""
    is_file_name = name[:1].isdigit() and name.lower().endswith(images.SUFFIXES)
    return name if name[:1].isalpha() or is_file_name else f"'{name}"


@contextmanager
def labels(
    out: Path, to: Format, classes: Sequence[str], relative: Sequence[Path]
) -> Iterator[Output]:
    """Writes label files for the images at these `relative` paths, and never replaces one."""
    with writable_format(to).label_writer(out, classes, relative) as write:

        def add(prediction: Prediction) -> None:
            objects = Objects.of(prediction.found.boxes, prediction.found.labels)
            write(prediction.relative, prediction.size, objects)

        yield add
