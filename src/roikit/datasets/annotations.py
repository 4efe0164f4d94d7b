"""The output of every format's reader: labels as written, before any image is opened."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

from roikit.errors import Problem
from roikit.images import Size

Corners = tuple[float, float, float, float]  # x1, y1, x2, y2

# "pixels" are roikit's pixel edges, "one_based" are inclusive indices, "normalised" run 0 to 1.
Units = Literal["pixels", "one_based", "normalised"]

# The name of a region in which no class is learnt or scored. It is LabelMe's own.
IGNORED_REGION = "__ignore__"

# An image is in a split, or in a folder with no label files at all that a split names.
Listing = Literal["in split", "background"]


class Label(NamedTuple):
    """One labelled object. `name` is its class."""

    name: str
    corners: Corners
    difficult: bool = False
    crowd: bool = False
    area: float | None = None
    line: int | None = None  # in a label file that has lines


@dataclass(slots=True)
class ImageAnnotation:
    """One image's labels, and the problems met in reading them."""

    source: Path  # the label file
    name: str  # the image, as that file names it
    id: int | str
    units: Units
    image: Path | None = None
    size: Size | None = None  # as declared
    is_implied: bool = False  # there is no label file, which the format may take for a background
    listed_as: Listing | None = None  # what a list or data.yaml says of such an image
    is_prelabel: bool = False  # a model wrote the labels, and nobody has corrected them
    shares_file: bool = False  # the label file covers many images, so messages must name this one
    split: str | None = None  # if the label file gives each image one
    labels: list[Label] = field(default_factory=list)
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    @classmethod
    def implied(cls, image: Path, listed_as: Listing | None = None) -> Self:
        """The annotation of an image that has no label file, as a background."""
        return cls(
            image, image.name, image.stem, "normalised", image, is_implied=True, listed_as=listed_as
        )

    def problem(self, kind: str, message: str, box: Corners | None = None) -> Problem:
        prefix = f"{self.name}: " if self.shares_file else ""
        image = str(self.image) if self.image else None
        return Problem(kind, str(self.source), prefix + message, image, box)

    def add_error(self, kind: str, message: str) -> None:
        self.errors.append(self.problem(kind, message))

    def add_warning(self, kind: str, message: str) -> None:
        self.warnings.append(self.problem(kind, message))

    def skip_shape(self, place: str, shape: str) -> None:
        self.add_warning("skipped-shape", f"{place} is {shape}, which gives no box")


@dataclass
class AnnotationSet:
    """Many images' annotations, with the problems that belong to no single image."""

    annotations: list[ImageAnnotation] = field(default_factory=list)
    category_ids: dict[str, int | str] = field(default_factory=dict)  # by declared class name
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def extend(self, other: "AnnotationSet") -> None:
        self.annotations += other.annotations
        self.errors += other.errors
        self.warnings += other.warnings
