"""Placing pre-label files beside a folder's existing labels, without replacing any."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path

from roikit.datasets.annotations import ImageAnnotation
from roikit.datasets.discovery import uploads
from roikit.datasets.discovery.finder import fold_case
from roikit.datasets.discovery.location import DatasetLocation, dataset_root
from roikit.datasets.discovery.splits import canonical_split, split_from_path
from roikit.datasets.discovery.tree import FileTree
from roikit.datasets.formats.base import (
    LabelledImage,
    LabelWriter,
    Layout,
    Prelabels,
    WriteImage,
    to_labels,
)
from roikit.errors import DataError
from roikit.settings.data import SourceSettings
from roikit.utils.console import say, warn
from roikit.utils.outputs import create_text

Find = Callable[[DatasetLocation], Layout]


class Destination:
    """The folder `out`, and the labels of one format in the dataset that it is part of.

    Images are given by their paths relative to the folder that holds them all.
    """

    def __init__(self, out: Path, find: Find) -> None:
        self.out = Path(os.path.abspath(out))
        self.root = dataset_root(self.out)
        self.location: DatasetLocation | None = None
        self.layout = Layout([], {})
        # Faults in the labels are for `check` to report. A faulty file is still never replaced.
        with suppress(DataError):
            self.location = DatasetLocation(self.root, SourceSettings(), FileTree())
            self.layout = find(self.location)

    @cached_property
    def annotations(self) -> list[ImageAnnotation]:
        """The annotations that a label file holds, without implied backgrounds."""
        annotations = []
        for source in self.layout.sources:
            with suppress(DataError):
                annotations += source.read().annotations
        return [annotation for annotation in annotations if not annotation.is_implied]

    def image(self, path: Path) -> Path | None:
        """The image at a relative path, if it lies in this dataset."""
        if (self.out / path).is_file():
            return self.out / path
        if not self.location or not self._neighbours:
            return None
        similar = self.location.finder.candidates(path.as_posix())
        matches = [file for file in similar if file.parts[-len(path.parts) :] == path.parts]
        return matches[0] if len(matches) == 1 else None

    def label_file(self, path: Path, suffix: str) -> Path:
        """An image's own label file: placed as those of the nearest labelled images are."""
        if image := self.image(path):
            for folder in image.parents:
                if label_folder := self._label_folders.get(folder):
                    file = (label_folder / image.relative_to(folder)).with_suffix(suffix)
                    if file.is_relative_to(self.out):
                        return file
        return (self.out / path).with_suffix(suffix)

    def shared_file(self, path: Path, name: str) -> Path:
        """A path like `name` for a shared file, in the folder and split of its neighbours."""
        image = self.image(path)
        if image and (neighbour := self._neighbours.get(image.parent)):
            file = neighbour.source
            splits = (split_from_path(one, self.root) for one in (file, image.parent))
            # An image with no split of its own must not join the validation images by chance.
            if file.is_relative_to(self.out) and _may_join(*map(canonical_split, splits)):
                split = split_from_path(file.with_suffix(""), file.parent)
                beside = file.with_name(name)
                return beside.with_stem(f"{beside.stem}_{split}") if split else beside
        return self.out / name

    def with_per_image_file(self, paths: Iterable[Path], suffix: str) -> set[Path]:
        """The `paths` that have a label file of their own."""
        return {path for path in paths if self.label_file(path, suffix).exists()}

    def in_shared_files(self, paths: Iterable[Path]) -> set[Path]:
        """The `paths` that a file for many images has an entry for."""
        images = {one.image for one in self.annotations if one.image}
        lost = (a for a in self.annotations if not a.image and a.source.is_relative_to(self.out))
        names = set()
        for name in (annotation.name for annotation in lost):
            local_file = uploads.unescaped(name)  # Label Studio's may start a folder higher
            names |= {local_file, local_file.partition("/")[2]} if "?d=" in name else {name}
        return {path for path in paths if path.as_posix() in names or self.image(path) in images}

    @cached_property
    def _neighbours(self) -> dict[Path, ImageAnnotation]:
        """For each folder of images, one of its annotations; a training image's if it has any."""

        def is_held_out(annotation: ImageAnnotation) -> bool:
            return canonical_split(split_from_path(annotation.source, self.root)) in ("val", "test")

        ranked = sorted(self.annotations, key=is_held_out)
        return {one.image.parent: one for one in reversed(ranked) if one.image}

    @cached_property
    def _label_folders(self) -> dict[Path, Path]:
        """Label folders by image folder. images/a with labels/a also pairs images with labels."""
        paired = {folder: one.source.parent for folder, one in self._neighbours.items()}
        above = {}
        for images, labels in paired.items():
            while images.name == labels.name and self.root in images.parents:
                images, labels = images.parent, labels.parent
                above[images] = labels
        return above | paired


def _may_join(file_split: str | None, image_split: str | None) -> bool:
    return file_split not in ("val", "test") or file_split == image_split


def per_image_writer(
    destination: Destination,
    classes: Sequence[str],
    paths: Sequence[Path],
    suffix: str,
    encode: Callable[[LabelledImage], str],
) -> LabelWriter:
    """A writer that puts each image's labels in a file of their own, at once.

    `encode` gets the image's path from that file's folder.
    """
    files = {path: destination.label_file(path, suffix) for path in paths}
    _check_distinct(files.values())

    def write(image: Prelabels) -> None:
        file, source = files[image.path], destination.image(image.path) or image.file
        with suppress(ValueError):  # on another drive, it stays absolute
            source = Path(os.path.relpath(source, file.parent))
        labels = to_labels(image.objects, classes)
        text = encode(LabelledImage(source, image.size, labels, is_prelabel=True))
        if not create_text(file, text):
            warn(f"{file} was saved meanwhile, and is kept as it is")

    return nullcontext(write)


@contextmanager
def shared_file_writer(
    out: Path, find: Find, name: str, encode: Callable[[list[Prelabels], Destination], str]
) -> Iterator[WriteImage]:
    """A writer that gathers all images' labels, and at the end adds a file for each split."""
    rows: list[Prelabels] = []
    yield rows.append

    destination = Destination(out, find)  # only now, as labels may have been saved meanwhile
    labelled = destination.in_shared_files(row.path for row in rows)
    by_file = defaultdict(list)
    for row in rows:
        if row.path not in labelled:
            by_file[destination.shared_file(row.path, name)].append(row)
    for file, group in by_file.items():
        text = encode(group, destination)
        numbered = (file.with_stem(f"{file.stem}_{count}") for count in itertools.count(2))
        created = next(one for one in itertools.chain([file], numbered) if create_text(one, text))
        say(f"The labels of {len(group)} images are in {created}")


def _check_distinct(files: Iterable[Path]) -> None:
    taken = set()
    for file in files:
        if fold_case(str(file)) in taken:
            message = "two images would share this label file; rename one"
            raise DataError.of("ambiguous", file, message)
        taken.add(fold_case(str(file)))
