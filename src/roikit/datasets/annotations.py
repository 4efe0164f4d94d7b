"""What every reader produces: labels as they were written, before any image is opened."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from roikit.errors import Problem
from roikit.images import Size

Corners = tuple[float, float, float, float]

# "edges" are our own coordinates, "ordinals" count pixels from 1, "fractions" run from 0 to 1.
Units = Literal["edges", "ordinals", "fractions"]


class Label(NamedTuple):
    name: str
    corners: Corners
    difficult: bool = False
    crowd: bool = False
    area: float | None = None


@dataclass(slots=True)
class Entry:
    """One image's labels."""

    source: Path  # the file that holds them
    name: str  # what that file calls the image
    id: int | str
    units: Units
    image: Path | None = None
    implied: bool = False  # no file speaks of this image, and the format takes it as background
    size: Size | None = None  # as declared
    labels: list[Label] = field(default_factory=list)
    errors: list[Problem] = field(default_factory=list)

    def problem(self, kind: str, message: str, box: Corners | None = None) -> Problem:
        """A fault in these labels. Where one file describes many images, it says which."""
        where = f"{self.name}: " if self.source.suffix.lower() == ".json" else ""
        image = str(self.image) if self.image else None
        return Problem(kind, str(self.source), where + message, image, box)

    def refuse(self, kind: str, message: str) -> None:
        self.errors.append(self.problem(kind, message))


@dataclass
class Contents:
    """All that one part holds. Its own problems are those that belong to no single image."""

    entries: list[Entry] = field(default_factory=list)
    classes: dict[str, int | str] = field(default_factory=dict)  # declared names and their ids
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def extend(self, other: "Contents") -> None:
        self.entries += other.entries
        self.errors += other.errors
        self.warnings += other.warnings


@dataclass(frozen=True, eq=False)
class Part:
    """A COCO file, or a folder of label files."""

    origin: Path
    split: str | None  # as the dataset spells it, such as "valid" or "train2017"
    read: Callable[[], Contents]


@dataclass(frozen=True)
class Layout:
    """One reading of a folder. A split is either some of the parts, or lists of images."""

    parts: list[Part]
    lists: dict[str, list[Path]] = field(default_factory=dict)

    @property
    def splits(self) -> list[str]:
        return list(
            dict.fromkeys([*self.lists, *(part.split for part in self.parts if part.split)])
        )


def number(value: object, what: str) -> float:
    """A finite number, from a number or from text. The `ValueError` says what was wrong."""
    if value is None or value == "":
        raise ValueError(f"{what} is missing")
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result) or isinstance(value, bool):
        raise ValueError(f"{what} is {value!r:.40}, which is not a number")
    return result


def flag(value: object, what: str) -> bool:
    word = str(value).strip().lower()
    if word in ("0", "0.0", "false", "no", "", "none", "unspecified"):
        return False
    if word in ("1", "1.0", "true", "yes"):
        return True
    raise ValueError(f"{what} is {value!r:.40}, but must be 0 or 1")


def declared_size(width: object, height: object) -> Size | None:
    """Tools write 0, -1 or nothing when they do not know the size; the pixels decide anyway."""
    try:
        size = round(number(width, "width")), round(number(height, "height"))
    except ValueError:
        return None
    return size if 0 < min(size) <= max(size) < 2**31 else None
