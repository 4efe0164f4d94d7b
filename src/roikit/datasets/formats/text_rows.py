"""Helpers for formats with one text file for each image, and one row for each object."""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from roikit.datasets.annotations import ImageAnnotation, Label
from roikit.datasets.discovery import sniffing
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.formats import sources
from roikit.datasets.formats.base import Layout
from roikit.errors import DataError
from roikit.utils.files import read_text

IsRow = Callable[[str], object]
ParseRow = Callable[[str], Label | None]  # raises `ValueError` for a faulty row

_FILES_SNIFFED, _ROWS_SNIFFED = 20, 3
_CELL = re.compile(r'[^\s,;"]+')
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?,])")  # a spreadsheet's #REF! is a faulty value


def find(
    location: DatasetLocation, is_row: IsRow, parse_row: ParseRow, classes: Sequence[str] = ()
) -> Layout:
    """The folders whose files start with such rows. A format may have fixed `classes`."""
    folders = {
        folder: [f for f in files if location.is_named_after_image(f) or start_with([f], is_row)]
        for folder, files in location.label_files(".txt").items()
        if start_with(files, is_row)
    }
    return sources.folder_layout(folders, partial(_read_file, parse_row), location, classes)


def start_with(files: Sequence[Path], is_row: IsRow) -> bool:
    """Whether one of the first files that are not empty has such a row near its start."""
    try:
        texts = filter(None, (content_rows(sniffing.head(file)) for file in files))
        starts = (rows[:_ROWS_SNIFFED] for rows in itertools.islice(texts, _FILES_SNIFFED))
        return any(is_row(row) for rows in starts for _, row in rows)
    except DataError:
        return False


def content_rows(text: str) -> list[tuple[int, str]]:
    """The number and the text of each line that is neither blank nor a comment."""
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    return [(number, line) for number, line in lines if cells(line) and not _COMMENT.match(line)]


def cells(row: str) -> list[str]:
    """The row's values, whether commas, semicolons or spaces part them."""
    return _CELL.findall(row)


def _read_file(parse_row: ParseRow, file: Path) -> ImageAnnotation:
    annotation = ImageAnnotation(file, file.stem, file.stem, "pixels")
    try:
        for number, row in content_rows(read_text(file)):
            try:
                if label := parse_row(row):
                    annotation.labels.append(label._replace(line=number))
            except ValueError as error:
                annotation.add_error("bad-label", f"line {number}: {error}")
                break
    except DataError as error:
        annotation.errors += error.problems
    return annotation
