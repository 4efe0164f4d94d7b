"""Finding the images that label files and split lists refer to."""

import operator
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import takewhile, zip_longest
from pathlib import Path

from roikit import images
from roikit.datasets.annotations import AnnotationSet, ImageAnnotation
from roikit.datasets.discovery import splits, uploads
from roikit.datasets.discovery.splits import canonical_split, split_from_path
from roikit.datasets.discovery.tree import FileTree
from roikit.errors import DataError, Problem

_SUFFIXES = (*images.SUFFIXES, *images.RARE_SUFFIXES, ".xml")
_IMAGE_FOLDERS = {"images", "jpegimages", "img", "imgs", "data", "image_2"}


class PathIndex:
    """Looks paths up by how they end, since label files hold paths from other machines."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        self._by_folder: dict[tuple[int, int, int], dict[str, list[int]]] = {}
        for row, path in enumerate(paths):
            self._by_stem[fold_case(path.stem)].append(row)

    @cached_property
    def _by_unescaped_stem(self) -> dict[str, list[int]]:
        """Rows by the stem from before an upload, for the paths that show signs of one."""
        return self._regroup(lambda stem: fold_case(uploads.without_hash(uploads.unescaped(stem))))

    @cached_property
    def _by_uploaded_stem(self) -> dict[str, list[int]]:
        return self._regroup(uploads.as_uploaded)

    def _regroup(self, change: Callable[[str], str]) -> dict[str, list[int]]:
        changed: dict[str, list[int]] = defaultdict(list)
        for stem, rows in self._by_stem.items():
            if (key := change(stem)) != stem:
                changed[key] += rows
        return changed

    def has_stem(self, query: str) -> bool:
        """Whether some path has the stem of `query` as it is written."""
        _, name, stem = _split(query)
        return fold_case(stem) in self._by_stem or fold_case(name) in self._by_stem

    def _rows(self, name: str, stem: str) -> list[int]:
        """The rows with this stem, or else with the stem before or after a web tool renamed it."""
        for key in map(fold_case, (stem, name)):
            if rows := self._by_stem.get(key):
                return rows
        for key in map(fold_case, (stem, name)):
            # A hash is dropped from one side only: two different hashes are two images.
            if (original := uploads.without_hash(key)) != key:
                rows = self._by_stem.get(original) or self._by_uploaded_stem.get(original)
            if rows := rows or self._by_unescaped_stem.get(key):
                return rows
        return []

    def match(self, query: str, base: Path | None = None) -> list[int]:
        """The rows of the paths that best match `query`, which may lack its suffix."""
        if "?d=" in query or (("%" in query or "?" in query) and not self.has_stem(query)):
            query = uploads.unescaped(query)
        folders, name, stem = _split(query)
        rows = self._rows(name, stem)
        if len(rows) < 2:
            return rows
        rows = self._narrow(rows, folders)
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

    def _narrow(self, rows: list[int], folders: list[str]) -> list[int]:
        """The rows whose paths share the longest tail with `folders`, among files of one name."""
        for depth, folder in enumerate(reversed(folders), 2):
            key = rows[0], len(rows), depth
            if key not in self._by_folder:
                self._by_folder[key] = defaultdict(list)
                for row in rows:
                    self._by_folder[key][self.paths[row].parts[-depth:][0]].append(row)
            if folder not in self._by_folder[key]:
                break
            rows = self._by_folder[key][folder]
        return rows

    def _prefer_exact(self, rows: list[int], name: str, stem: str) -> list[int]:
        """The rows closest to `name`, among one folder's files that differ in case or suffix."""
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

    @cached_property
    def _rare_index(self) -> PathIndex:
        groups = (self.tree.files(path, images.RARE_SUFFIXES) for path in self.tree.walk(self.root))
        return PathIndex([file for group in groups for file in group])

    def candidates(self, name: str) -> list[Path]:
        """The image files that `name` could refer to."""
        if rows := self._index.match(name):
            return [self._index.paths[row] for row in rows]
        return [self._rare_index.paths[row] for row in self._rare_index.match(name)]

    def has_image(self, name: str) -> bool:
        return self._index.has_stem(name) or bool(self.candidates(name))

    def attach_images(
        self, annotations: Sequence[ImageAnnotation], label_folder: Path, split: str | None
    ) -> None:
        """Set `image` on each annotation of one label source, where there is such an image.

        Splits often reuse names such as 1.jpg, so the annotations vote for their folder, and an
        image that is missing from it is not replaced by one of the same name from further away.
        """
        names = [annotation.name for annotation in annotations]
        candidates = self._nearest_candidates(
            names, label_folder, split
        ) or self._unclaimed_candidates(names)
        votes = Counter(path.parent for paths in candidates for path in paths)
        if not votes:
            return
        closeness = {folder: self._closeness(folder, label_folder, split) for folder in votes}
        highest = max(closeness.values())
        closest = [folder for folder in votes if closeness[folder] == highest]
        rank = {path: (votes[path], path.name.lower() in _IMAGE_FOLDERS) for path in closest}
        for annotation, paths in zip(annotations, candidates, strict=True):
            named_folder = _split(uploads.unescaped(annotation.name))[0][-1:]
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

    def _nearest_candidates(
        self, names: Sequence[str], label_folder: Path, split: str | None
    ) -> list[list[Path]]:
        """Each bare name's images in the folder that would win the vote, if it has them all.

        This saves comparing each image with its namesakes in a thousand other folders.
        """
        folder = twin_folder(label_folder, "labels", "images")
        folder_split = canonical_split(split_from_path(folder, self.root))
        is_nearest = folder != label_folder or folder_split == canonical_split(split)
        if not is_nearest or not folder.is_relative_to(self.root):
            return []
        index = PathIndex(self.tree.images([folder]))
        if any("/" in name or "\\" in name or not index.has_stem(name) for name in names):
            return []
        return [[index.paths[row] for row in index.match(name)] for name in names]

    def _unclaimed_candidates(self, names: Sequence[str]) -> list[list[Path]]:
        """Each name's candidate images. A loose match never takes another name's exact match."""
        candidates = list(map(self.candidates, names))
        has_stem = self._index.has_stem
        is_exact = [has_stem(name) or has_stem(uploads.unescaped(name)) for name in names]
        if all(is_exact):
            return candidates
        pairs = list(zip(candidates, is_exact, strict=True))
        claimed = {path for paths, exact in pairs if exact for path in paths}
        return [[path for path in paths if exact or path not in claimed] for paths, exact in pairs]

    def _closeness(self, folder: Path, label_folder: Path, split: str | None) -> tuple[int, ...]:
        """A sort key for image folders: the twin of labels/, the split, the longest shared path."""
        folder_split = canonical_split(split_from_path(folder, self.root))
        same_split = split is not None and folder_split == canonical_split(split)
        pairs = zip_longest(folder.parts, label_folder.parts, fillvalue="")
        is_twin = [(a.lower(), b.lower()) for a, b in pairs if a != b] == [("images", "labels")]
        shared_length = _prefix_length(folder.parts, label_folder.parts)
        return is_twin, same_split, shared_length, folder == label_folder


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


def twin_folder(folder: Path, old: str, new: str) -> Path:
    """`folder` with its last part called `old` replaced by `new`, if that exists; else itself."""
    parts = folder.parts
    for depth in reversed(range(len(parts))):
        if parts[depth].lower() == old:
            for name in (new, new.capitalize()):
                if (twin := Path(*parts[:depth], name, *parts[depth + 1 :])).is_dir():
                    return twin
    return folder


def unlabelled_warning(image: Path) -> Problem:
    return Problem("unlabelled-image", str(image), "it has no labels, so it is left out")


def fold_case(name: str) -> str:
    """A key that is equal for file names that macOS or Windows take as equal."""
    return unicodedata.normalize("NFC", name).lower()


def _split(query: str) -> tuple[list[str], str, str]:
    """The folders, the name and the stem of a path from any system."""
    *folders, name = query.replace("\\", "/").split("/")
    return folders, name, name.rpartition(".")[0] if name.lower().endswith(_SUFFIXES) else name


def _prefix_length(a: Sequence[str], b: Sequence[str]) -> int:
    """The number of leading names that two sequences share."""
    return sum(takewhile(bool, map(operator.eq, a, b)))
