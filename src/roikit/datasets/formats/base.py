"""The protocols that a format's module follows, and the helpers that formats share."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from roikit import boxes
from roikit.datasets.annotations import AnnotationSet, Corners, ImageAnnotation, Label, Units
from roikit.datasets.discovery import uploads
from roikit.datasets.discovery.finder import PathIndex
from roikit.datasets.discovery.location import DatasetLocation
from roikit.errors import Problem
from roikit.images import Size
from roikit.roidb import Objects, RoiDB, class_names

MIN_CONFIDENCE = 0.25  # the threshold below which detectors do not show a box by default


@dataclass(frozen=True, eq=False)
class LabelSource:
    """A label file that covers many images, or a folder with a label file for each image."""

    path: Path
    split: str | None  # as the dataset spells it, such as "valid" or "train2017"
    read: Callable[[], AnnotationSet]
    is_declared: bool = False  # a config puts it in the split, beside any lists of images


class Layout(NamedTuple):
    """The labels that one format finds. A split is some of the sources, or lists of images."""

    sources: list[LabelSource]
    split_lists: dict[str, list[Path]]
    warnings: Sequence[Problem] = ()  # about the layout itself, so they hold for every split

    @property
    def splits(self) -> list[str]:
        source_splits = [source.split for source in self.sources if source.split]
        return list(dict.fromkeys([*self.split_lists, *source_splits]))


class LabelledImage(NamedTuple):
    """One image and its labels, for a writer."""

    path: Path
    size: Size
    labels: Sequence[Label]
    is_prelabel: bool = False


class Prelabels(NamedTuple):
    """A model's detections in one image."""

    path: Path  # relative to the folder that holds all the images
    file: Path  # where the image lies
    size: Size
    objects: Objects
    scores: Sequence[float]


WriteImage = Callable[[Prelabels], None]
LabelWriter = AbstractContextManager[WriteImage]


class StoredDetection(NamedTuple):
    image_index: int
    label: int
    score: float
    corners: Corners


class LabelFormat(Protocol):
    """A format that can be read. Repairs, classes, splits and caching are done for it."""

    TITLE: str  # its name in messages

    def find(self, location: DatasetLocation) -> Layout:
        """The label sources in this format, if any. A fault in one is raised when it is read."""


@runtime_checkable
class WritableFormat(LabelFormat, Protocol):
    """A format that `convert` and `predict --labels` can write too."""

    IMAGE_FOLDER: str  # where a dataset's images go; may contain "{split}"

    def write_dataset(self, splits: Mapping[str, RoiDB], out: Path) -> None:
        """Write all labels. Paths are bare file names; a dataset without splits has the key ""."""

    def labelled(self, out: Path, paths: Sequence[Path]) -> set[Path]:
        """The relative `paths` of the images that have labels or pre-labels in `out`."""

    def label_writer(self, out: Path, classes: Sequence[str], paths: Sequence[Path]) -> LabelWriter:
        """A writer for the images at these relative paths. It never replaces a label file."""

    def count_export_losses(self, db: RoiDB) -> dict[str, int]:
        """The number of things in `db` that the format cannot hold, by the kind of loss."""


@runtime_checkable
class ResultFormat(Protocol):
    """A format that also has files of detections, which `evaluate` can score."""

    def is_results(self, path: Path) -> bool: ...

    def read_results(self, path: Path, db: RoiDB) -> Iterator[StoredDetection]: ...


class ImageLookup:
    """Finds an image's index in a RoiDB from its id or its file name."""

    def __init__(self, db: RoiDB) -> None:
        self._by_id = defaultdict(list)
        for index, image_id in enumerate(db.image_ids):
            self._by_id[id_key(image_id)].append(index)
        self._by_path = PathIndex([Path(path) for path in db.paths])

    def index(self, name: object) -> int:
        indices = self._by_id.get(id_key(name)) or self._by_path.match(str(name))
        if len(indices) != 1:
            cause = "is the id of several images" if indices else "is not among the images scored"
            raise ValueError(f"image {name!r:.80} {cause}; is --split right?")
        return indices[0]


def id_key(value: object) -> str:
    """One key for 7, 7.0 and "7", which tools mix."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def parse_number(value: object, field: str) -> float:
    """A finite number, from a number or from text. The `ValueError` names the field."""
    if value is None or value == "":
        raise ValueError(f"{field} is missing")
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number) or isinstance(value, bool):
        raise ValueError(f"{field} is {value!r:.40}, which is not a number")
    return number


def parse_four_numbers(values: object, field: str) -> Corners:
    if not isinstance(values, list) or len(values) != 4:
        raise ValueError(f"{field} must be four numbers, but is {values!r:.60}")
    first, second, third, fourth = (parse_number(value, f"a value of {field}") for value in values)
    return first, second, third, fourth


def parse_name(value: object, field: str) -> str:
    """The name of a class or an image, from text or a number. The `ValueError` names the field."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not id_key(value):
        raise ValueError(f"{field} is missing")
    return id_key(value)


def shared_file_annotation(file: Path, name: str, units: Units = "pixels") -> ImageAnnotation:
    """An annotation with no labels yet, for one of a file's images. Its id is the image's stem."""
    stem = PureWindowsPath(uploads.unescaped(name)).stem
    return ImageAnnotation(file, name, stem, units, shares_file=True)


def check_confidence(confidence: float) -> None:
    """Raise `ValueError` for a row that a detector wrote, and itself thought to be wrong."""
    if confidence < MIN_CONFIDENCE:
        raise ValueError(
            f"with a confidence of {confidence:g}, this is a detector's guess and no label; "
            "delete such rows or, if they are right, that column"
        )


def parse_flag(value: object, field: str) -> bool:
    word = str(value).strip().lower()
    if word in ("0", "0.0", "false", "no", "", "none", "unspecified"):
        return False
    if word in ("1", "1.0", "true", "yes"):
        return True
    raise ValueError(f"{field} is {value!r:.40}, but must be 0 or 1")


def parse_size(width: object, height: object) -> Size | None:
    """The declared size; None for the 0, -1 or blank that tools write when they do not know it."""
    try:
        size = round(parse_number(width, "width")), round(parse_number(height, "height"))
    except ValueError:
        return None
    return size if 0 < min(size) <= max(size) < 2**31 else None


def to_labels(objects: Objects, classes: Sequence[str]) -> list[Label]:
    rows = zip(*(column.tolist() for column in objects), strict=True)
    return [Label(classes[label], tuple(box), *rest) for box, label, *rest in rows]


def labelled_images(db: RoiDB) -> Iterator[LabelledImage]:
    for row, path in enumerate(db.paths):
        labels = to_labels(db.objects_of(row), db.classes)
        yield LabelledImage(Path(path), db.size_of(row), labels, bool(db.is_prelabel[row]))


def count_mask_areas(objects: Objects) -> int:
    """The number of objects whose area differs from their box's."""
    return int((~np.isclose(objects.areas, boxes.area(objects.boxes), rtol=1e-3)).sum())


def count_flag_losses(db: RoiDB) -> dict[str, int]:
    """The export losses of a format that holds nothing but boxes and classes."""
    return {
        "crowds and ignored regions are left out": db.objects.crowd.sum(),
        "difficult objects become ordinary ones": db.objects.difficult.sum(),
        "mask areas are left out": count_mask_areas(db.objects),
    }


def count_undeclared_class_losses(db: RoiDB) -> dict[str, int]:
    """The export losses of a format that has no list of classes."""
    used = sorted((db.classes[k] for k in np.unique(db.objects.labels)), key=class_names.key)
    return {
        "classes with no objects are left out": len(db.classes) - len(used),
        "classes will be read in alphabetical order": len(used) if used != list(db.classes) else 0,
    }


def printable(text: str) -> str:
    """`text` without the control characters that XML cannot hold."""
    return "".join(letter if letter.isprintable() else "_" for letter in text)
