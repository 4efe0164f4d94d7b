"""Finding the image that a label file means."""

import operator
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from roikit import images
from roikit.datasets.annotations import Entry
from roikit.datasets.discovery.split_names import role, split_of
from roikit.datasets.discovery.tree import Tree
from roikit.errors import DataError

_SUFFIXES = (*images.SUFFIXES, ".xml")
_USUAL_FOLDERS = {"images", "jpegimages", "img", "imgs", "data"}


def fold(name: str) -> str:
    """Equal for names that macOS or Windows take as equal."""
    return unicodedata.normalize("NFC", name).lower()


class PathIndex:
    """Looks paths up by how they end, since label files hold paths of other people's machines."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._rows: dict[str, list[int]] = defaultdict(list)
        for row, path in enumerate(paths):
            self._rows[fold(path.stem)].append(row)

    def best(self, written: str, beside: Path | None = None) -> list[int]:
        """The rows whose paths agree with most of `written`, which may lack its suffix."""
        *folders, name = written.replace("\\", "/").split("/")
        stem = name.rpartition(".")[0] if name.lower().endswith(_SUFFIXES) else name
        rows = self._rows.get(fold(stem)) or self._rows.get(fold(name), [])
        if len(rows) < 2:
            return rows
        literal = Path(os.path.normpath(beside.joinpath(*folders))) if beside and folders else None

        def agreement(row: int) -> tuple[bool, int]:
            path = self.paths[row]
            return path.parent == literal, shared_length(folders[::-1], path.parts[-2::-1])

        most = max(map(agreement, rows))
        by_folder = defaultdict(list)
        for row in rows:
            if agreement(row) == most:
                by_folder[self.paths[row].parent].append(row)
        return [row for twins in by_folder.values() for row in self._as_spelt(twins, name, stem)]

    def _as_spelt(self, rows: list[int], name: str, stem: str) -> list[int]:
        """Among files of one folder that differ in case or suffix, those spelt as `name` is."""
        exact = [row for row in rows if self.paths[row].name == name]
        return exact or [row for row in rows if self.paths[row].stem == stem] or rows


class ImageFinder:
    def __init__(self, tree: Tree, root: Path) -> None:
        self.tree = tree
        self.root = root

    @cached_property
    def index(self) -> PathIndex:
        folders = self.tree.walk(self.root)
        return PathIndex(
            [file for own in folders for file in self.tree.files(own, images.SUFFIXES)]
        )

    def attach(self, entries: Sequence[Entry], labels: Path, split: str | None) -> None:
        """Give each entry of the folder `labels` its image, where there is one.

        Splits often reuse names such as 1.jpg, so the entries choose their folder together, and
        an image that is missing from it is not replaced by a namesake from further away.
        """
        options = [[self.index.paths[row] for row in self.index.best(e.name)] for e in entries]
        votes = Counter(path.parent for paths in options for path in paths)
        if not votes:
            return
        nearness = {folder: self._nearness(folder, labels, split) for folder in votes}
        nearest = max(nearness.values())
        rank = {
            folder: (votes[folder], folder.name.lower() in _USUAL_FOLDERS)
            for folder in votes
            if nearness[folder] == nearest
        }
        for entry, paths in zip(entries, options, strict=True):
            if len(paths) == 1 and self._spells_out(entry.name, paths[0]):
                entry.image = paths[0]
                continue
            near = sorted((p for p in paths if p.parent in rank), key=lambda p: rank[p.parent])
            if len(near) > 1 and rank[near[-1].parent] == rank[near[-2].parent]:
                if near[-1].parent != near[-2].parent:
                    choice = f"{near[-2].parent} or {near[-1].parent}; choose with --images"
                    raise DataError.of("ambiguous", labels, f"the images could be in {choice}")
                entry.refuse("ambiguous", f"its image could be {near[-2]} or {near[-1]}")
            entry.image = near[-1] if near else None

    def _nearness(self, folder: Path, labels: Path, split: str | None) -> tuple[bool, int, bool]:
        same_split = split is not None and role(split_of(folder, self.root)) == role(split)
        return same_split, shared_length(folder.parts, labels.parts), folder == labels

    @staticmethod
    def _spells_out(written: str, path: Path) -> bool:
        """Whether the label file names the image's folder too."""
        return written.replace("\\", "/").split("/")[-2:-1] == [path.parent.name]


def shared_length(a: Sequence[str], b: Sequence[str]) -> int:
    """How many leading names two sequences have in common."""
    return sum(takewhile(bool, map(operator.eq, a, b)))
