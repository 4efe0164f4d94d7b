"""Finding the images that label files and split lists refer to."""

import operator
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from roikit import images
from roikit.datasets.annotations import AnnotationSet, ImageAnnotation
from roikit.datasets.discovery import splits
from roikit.datasets.discovery.splits import canonical_split, split_from_path
from roikit.datasets.discovery.tree import FileTree
from roikit.errors import DataError, Problem

_SUFFIXES = (*images.SUFFIXES, ".xml")
_IMAGE_FOLDERS = {"images", "jpegimages", "img", "imgs", "data"}


class PathIndex:
    """Looks paths up by how they end, since label files hold paths from other machines."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for row, path in enumerate(paths):
            self._by_stem[fold_case(path.stem)].append(row)

    def match(self, query: str, base: Path | None = None) -> list[int]:
        """The rows of the paths that best match `query`, which may lack its suffix."""
        *folders, name = query.replace("\\", "/").split("/")
        stem = name.rpartition(".")[0] if name.lower().endswith(_SUFFIXES) else name
        rows = self._by_stem.get(fold_case(stem)) or self._by_stem.get(fold_case(name), [])
        if len(rows) < 2:
            return rows
        exact_folder = Path(os.path.normpath(base.joinpath(*folders))) if base and folders else None

        def score(row: int) -> tuple[bool, int]:
            path = self.paths[row]
            return path.parent == exact_folder, _prefix_length(folders[::-1], path.parts[-2::-1])

        best_score = max(map(score, rows))
        by_folder = defaultdict(list)
        for row in rows:
            if score(row) == best_score:
                by_folder[self.paths[row].parent].append(row)
        groups = by_folder.values()
        return [row for group in groups for row in self._prefer_exact(group, name, stem)]

    def _prefer_exact(self, rows: list[int], name: str, stem: str) -> list[int]:
        """Of one folder's files that differ in case or suffix, those closest to `name`."""
        exact = [row for row in rows if self.paths[row].name == name]
        return exact or [row for row in rows if self.paths[row].stem == stem] or rows


class ImageFinder:
    """Pairs annotations with the image files below `root`."""

    def __init__(self, tree: FileTree, root: Path) -> None:
        self.tree = tree
        self.root = root

    @cached_property
    def _index(self) -> PathIndex:
        return PathIndex(self.tree.images(self.tree.walk(self.root)))

    def candidates(self, name: str) -> list[Path]:
        """The image files that `name` could refer to."""
        return [self._index.paths[row] for row in self._index.match(name)]

    def attach_images(
        self, annotations: Sequence[ImageAnnotation], label_folder: Path, split: str | None
    ) -> None:
        """Set `image` on each annotation of one label source, where there is such an image.

        Splits often reuse names such as 1.jpg, so the annotations vote for their folder, and an
        image that is missing from it is not replaced by one of the same name from further away.
        """
        candidates = [self.candidates(annotation.name) for annotation in annotations]
        votes = Counter(path.parent for paths in candidates for path in paths)
        if not votes:
            return
        closeness = {folder: self._closeness(folder, label_folder, split) for folder in votes}
        highest = max(closeness.values())
        closest = [folder for folder in votes if closeness[folder] == highest]
        rank = {path: (votes[path], path.name.lower() in _IMAGE_FOLDERS) for path in closest}
        for annotation, paths in zip(annotations, candidates, strict=True):
            named_folder = annotation.name.replace("\\", "/").split("/")[-2:-1]
            if len(paths) == 1 and named_folder == [paths[0].parent.name]:
                annotation.image = paths[0]
                continue
            ranked = sorted((p for p in paths if p.parent in rank), key=lambda p: rank[p.parent])
            if len(ranked) > 1 and rank[ranked[-1].parent] == rank[ranked[-2].parent]:
                second, best = ranked[-2:]
                if best.parent != second.parent:
                    hint = f"{second.parent} or {best.parent}; choose with --images"
                    raise DataError.of("ambiguous", label_folder, f"the images could be in {hint}")
                annotation.add_error("ambiguous", f"its image could be {second} or {best}")
            annotation.image = ranked[-1] if ranked else None

    def _closeness(self, folder: Path, label_folder: Path, split: str | None) -> tuple[int, ...]:
        """A sort key for image folders: the labels' split first, then the longest shared path."""
        folder_split = canonical_split(split_from_path(folder, self.root))
        same_split = split is not None and folder_split == canonical_split(split)
        return same_split, _prefix_length(folder.parts, label_folder.parts), folder == label_folder


def select_listed(
    list_files: Sequence[Path], annotations: Sequence[ImageAnnotation], finder: ImageFinder
) -> AnnotationSet:
    """The annotations of the images that split lists name, in the lists' order."""
    index = PathIndex([annotation.image or annotation.source for annotation in annotations])
    selected = AnnotationSet()
    seen: set[int] = set()
    for file in list_files:
        for line_number, line in splits.read_lines(file):
            name = line if index.match(line) else splits.PRESENCE_FLAG.sub("", line)
            rows = index.match(name, base=file.parent)
            subject = f"line {line_number}: {name!r:.200}"
            if len({index.paths[row] for row in rows}) > 1:
                message = f"{subject} could be {index.paths[rows[0]]} or {index.paths[rows[-1]]}"
                selected.errors.append(Problem("ambiguous", str(file), message))
            elif rows and rows[0] in seen:
                message = f"{subject} is listed again; it is used once"
                selected.warnings.append(Problem("repeated-line", str(file), message))
            elif rows:
                seen.update(rows)
                selected.annotations += [annotations[row] for row in rows]
            elif unlabelled := finder.candidates(name):
                selected.warnings.append(unlabelled_warning(unlabelled[0]))
            elif not line.startswith("#"):
                message = f"{subject} is missing: there is no image or label file of that name"
                selected.errors.append(Problem("missing-image", str(file), message))
    return selected


def unlabelled_warning(image: Path) -> Problem:
    return Problem("unlabelled-image", str(image), "it has no labels, so it is left out")


def fold_case(name: str) -> str:
    """A key that is equal for file names that macOS or Windows take as equal."""
    return unicodedata.normalize("NFC", name).lower()


def _prefix_length(a: Sequence[str], b: Sequence[str]) -> int:
    """How many leading names two sequences have in common."""
    return sum(takewhile(bool, map(operator.eq, a, b)))
