"""CSV: a row for each box, under any usual header or, as keras-retinanet has it, under none."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from roikit.datasets.annotations import AnnotationSet, Corners, ImageAnnotation, Label
from roikit.datasets.discovery import sniffing
from roikit.datasets.discovery.location import DatasetLocation
from roikit.datasets.formats import base, box_format, class_lists, csv_columns, open_images, sources
from roikit.datasets.formats.base import Layout
from roikit.datasets.formats.csv_columns import Columns
from roikit.errors import DataError, Problem
from roikit.utils import limits
from roikit.utils.files import read_text

TITLE = "CSV"

_DELIMITERS = ",;\t| "
_MAX_TITLE_ROWS = 50
_BACKGROUND_ROW = re.compile(r"[^,]+\.\w+,{5}")
_ONLY_CLASS = "object"
_THOUSANDS = re.compile(r"-?[1-9]\d?[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"-?\d*,\d+")


def find(location: DatasetLocation) -> Layout:
    """The tables of boxes; empty if there are none."""
    suffixes = (".csv", ".tsv", ".txt") if location.file else (".csv", ".tsv")
    groups = [group for suffix in suffixes for group in location.label_files(suffix).values()]
    dialects = {file: _sniff(file) for group in groups for file in group}
    by_convention: dict[box_format.Convention, dict[Path, AnnotationSet]] = defaultdict(dict)
    for file in sources.with_similar_names(filter(dialects.get, dialects), dialects):
        delimiter, columns = dialects[file] or (",", None)
        parse = partial(_parse_file, delimiter=delimiter, columns=columns)
        convention = columns.convention if columns else "xyxy"
        by_convention[convention] |= sources.parse_files([file], parse)
    for convention, group in by_convention.items():
        box_format.settle(group, convention, location.box_format)
    parsed = {file: one for group in by_convention.values() for file, one in group.items()}
    if not open_images.name_classes(parsed, location):
        class_lists.name_numbered_classes(parsed, location)
    return sources.file_layout(parsed, location)


def _sniff(file: Path) -> tuple[str, Columns | None] | None:
    """The delimiter and the columns, if it is a table of boxes; no columns if they are unclear."""
    lines = sniffing.head(file).splitlines()
    tables = {
        delimiter: [_split_line(line, delimiter) for line in lines] for delimiter in _DELIMITERS
    }
    for delimiter, rows in tables.items():
        if columns := next(
            filter(None, map(csv_columns.from_header, rows[:_MAX_TITLE_ROWS])), None
        ):
            return delimiter, columns
    for delimiter, rows in tables.items():
        kinds = list(map(csv_columns.cell_kinds, rows))
        # A full row that names no image is the header of some other table.
        first = next((kind for kind in kinds if "i" in kind or len(kind) > 4), "")
        if "i" in first and any(kind.count("n") >= 4 for kind in kinds):
            return delimiter, next(filter(None, map(csv_columns.from_row, rows)), None)
    if lines and _BACKGROUND_ROW.fullmatch(lines[0].strip()):
        return ",", csv_columns.RETINANET
    return None


def _split_line(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(_reader(line, delimiter, strict=False), [])]


def _reader(text: str, delimiter: str, strict: bool) -> Iterator[list[str]]:
    stream = io.StringIO(text, newline="")
    return csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _read_rows(file: Path, delimiter: str, columns: Columns) -> list[tuple[int, list[str]]]:
    """The number and the cells of each row of data: no titles, headers, comments or blanks."""
    rows: list[tuple[int, list[str]]] = []
    number, has_started = 0, False
    try:
        reader = _reader(read_text(file, limits.JSON_FILE_BYTES), delimiter, strict=True)
        for number, row in enumerate(reader, 1):
            cells = [cell.strip() for cell in row]
            if has_started and cells == columns.header:
                continue  # files were joined, headers and all
            if not has_started and columns.header:
                has_started = csv_columns.from_header(cells) is not None
                continue
            if not has_started or (cells and cells[0].startswith("#")):
                if "i" not in csv_columns.cell_kinds(cells):
                    continue
                has_started = True
            if any(cells):
                rows.append((number, cells))
    except csv.Error:
        message = f"row {number + 1}: cannot parse it; is a quotation mark left open?"
        raise DataError.of("bad-csv", file, message) from None
    return rows


def _parse_file(file: Path, delimiter: str, columns: Columns | None) -> AnnotationSet:
    if columns is None:
        example = "filename,xmin,ymin,xmax,ymax,class"
        message = f"nothing says which column is which; add a header such as {example}"
        raise DataError.of("ambiguous", file, message)
    rows = _read_rows(file, delimiter, columns)
    if "class" not in columns.positions and (other := _possible_class_column(rows, columns)):
        advice = "if so, call it class; if every box is of one class, delete it"
        raise DataError.of(
            "ambiguous", file, f"the column {other!r} may hold the classes; {advice}"
        )
    has_decimal_commas = _has_decimal_commas(rows, columns)
    num_columns = len(columns.header) or max(columns.positions.values()) + 1
    parsed = AnnotationSet()
    by_image: dict[tuple[str, str], ImageAnnotation] = {}
    for number, cells in rows:
        row = {name: cells[k] if k < len(cells) else "" for name, k in columns.positions.items()}
        if not row["image"]:
            parsed.errors.append(Problem("bad-label", str(file), f"row {number} names no image"))
            continue
        key = row["image"], row.get("split", "").lower()
        if (annotation := by_image.get(key)) is None:
            annotation = by_image[key] = base.shared_file_annotation(file, row["image"])
            annotation.size = base.parse_size(row.get("width"), row.get("height"))
            annotation.split = key[1] or None
        try:
            if any(cells[num_columns:]):
                raise ValueError(
                    f"it has more than {num_columns} cells; is a {delimiter!r} unquoted?"
                )
            if row.get("class") or any(row[name] for name in columns.box):  # else a background
                label = _parse_label(row, columns, has_decimal_commas)
                annotation.labels.append(label._replace(line=number))
        except ValueError as error:
            annotation.add_error("bad-label", f"row {number}: {error}")
    parsed.annotations = list(by_image.values())
    if "class" not in columns.positions:
        message = f"no column is called class or label, so every box is an {_ONLY_CLASS!r}"
        parsed.warnings.append(Problem("no-class-names", str(file), message))
    return parsed


def _possible_class_column(rows: list[tuple[int, list[str]]], columns: Columns) -> str | None:
    """The name of an unknown column whose cells differ, and are text or recurring integers."""
    for position, name in enumerate(columns.header):
        cells = [row[position] for _, row in rows if position < len(row) and row[position]]
        values = set(cells)
        if position in columns.positions.values() or len(values) < 2:
            continue
        is_numbered = all(map(str.isdecimal, values)) and len(values) < len(cells)
        if is_numbered or "t" in csv_columns.cell_kinds(list(values)):
            return name
    return None


def _has_decimal_commas(rows: list[tuple[int, list[str]]], columns: Columns) -> bool:
    """Whether some coordinate has a comma that cannot be a thousands separator."""
    indices = [columns.positions[name] for name in columns.box]
    values = (cells[k] for _, cells in rows for k in indices if k < len(cells) and "," in cells[k])
    return any(_DECIMAL_COMMA.fullmatch(text) and not _THOUSANDS.fullmatch(text) for text in values)


def _parse_label(row: dict[str, str], columns: Columns, has_decimal_commas: bool) -> Label:
    if len(columns.box) == 1:
        texts = re.split(r"[\s,;]+", row["box"].strip("[]() "))
    else:
        texts = [_with_decimal_point(row[name], has_decimal_commas) for name in columns.box]
    if base.parse_number(row.get("angle") or 0, "the angle"):
        raise ValueError("the box is turned, and a table does not say about which point")
    if text := row.get("confidence"):
        confidence = base.parse_number(text.replace(",", ".").rstrip("% "), "the confidence")
        is_percent = confidence > 1 or columns.is_percent("confidence") or text.endswith("%")
        base.check_confidence(confidence / 100 if is_percent else confidence)
    return Label(
        base.parse_name(row.get("class", _ONLY_CLASS), "the class"),
        _without_percent(base.parse_four_numbers(texts, "the box"), columns),
        difficult=base.parse_flag(row.get("difficult"), "difficult"),
        # Open Images has -1 where nobody was asked.
        crowd=row.get("crowd") != "-1" and base.parse_flag(row.get("crowd"), "iscrowd"),
    )


def _without_percent(values: Corners, columns: Columns) -> Corners:
    """The box's numbers, as fractions if the header has them in percent."""
    in_percent = set(map(columns.is_percent, columns.box))
    if in_percent == {False}:
        return values
    if len(in_percent) > 1 or max(map(abs, values)) > 101:
        raise ValueError("the header has the box in percent, but not all of its numbers are")
    first, second, third, fourth = (value / 100 for value in values)
    return first, second, third, fourth


def _with_decimal_point(text: str, has_decimal_commas: bool) -> str:
    doubtful_mark = "." if has_decimal_commas else ","
    if doubtful_mark in text and _THOUSANDS.fullmatch(text):
        raise ValueError(f"{text} could be a decimal or thousands; save plain numbers like 1234.5")
    return text.replace(",", ".") if has_decimal_commas else text
