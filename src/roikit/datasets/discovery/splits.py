"""Split names, and the text files that list a split's images."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from roikit.datasets.annotations import Contents, Entry
from roikit.datasets.discovery.finder import ImageFinder, PathIndex
from roikit.datasets.discovery.split_names import role
from roikit.datasets.discovery.tree import Tree
from roikit.errors import Problem
from roikit.utils.files import read_text

# VOC's per-class lists add 1, 0 or -1 to say whether the class is present.
_PRESENCE_FLAG = re.compile(r"[\s,;]+(-1|0|1)$")


def find_lists(tree: Tree, folders: Iterable[Path]) -> dict[Path, dict[str, list[Path]]]:
    """For each dataset root among `folders`, its split lists by name."""
    found: dict[Path, dict[str, list[Path]]] = {}
    for folder in folders:
        if folder.name.lower() == "imagesets":
            main = [name for name in tree.listing(folder).folders if name.lower() == "main"]
            files = tree.files(folder.joinpath(*main[:1]), ".txt")
            found.setdefault(folder.parent, {}).update({file.stem: [file] for file in files})
    return {root: lists for root, lists in found.items() if lists}


def loose_lists(tree: Tree, folder: Path) -> dict[str, list[Path]]:
    """Lists such as `train.txt` that lie in `folder` itself."""
    plain = ("train", "val", "valid", "validation", "test", "trainval")
    names = [name for name in tree.listing(folder).files if name.lower().endswith(".txt")]
    return {name[:-4]: [folder / name] for name in names if name[:-4].lower() in plain}


def matching(wanted: str, names: Iterable[str]) -> list[str]:
    """The splits that `wanted` means: itself, or for a word like "val" each spelling of it."""
    names = list(names)
    exact = [name for name in names if name.lower() == wanted.lower()]
    if exact or not wanted.isalpha() or role(wanted) is None:
        return exact
    return [name for name in names if role(name) == role(wanted)]


def read_lines(file: Path) -> list[tuple[int, str]]:
    lines = (line.strip().strip('"') for line in read_text(file).splitlines())
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def read_ids(file: Path) -> list[str]:
    """The image ids of a devkit's list, without any presence flags."""
    lines = [line for _, line in read_lines(file)]
    flagged = all(_PRESENCE_FLAG.search(line) for line in lines)
    return [_PRESENCE_FLAG.sub("", line) for line in lines] if flagged else lines


def select(files: Sequence[Path], entries: Sequence[Entry], finder: ImageFinder) -> Contents:
    """The entries that the lists name, in their order."""
    index = PathIndex([entry.image or entry.source for entry in entries])
    chosen = Contents()
    seen: set[int] = set()
    for file in files:
        for number, line in read_lines(file):
            name = line if index.best(line) else _PRESENCE_FLAG.sub("", line)
            rows = index.best(name, beside=file.parent)
            where = f"line {number}: {name!r:.200}"
            if len({index.paths[row] for row in rows}) > 1:
                message = f"{where} could be {index.paths[rows[0]]} or {index.paths[rows[-1]]}"
                chosen.errors.append(Problem("ambiguous", str(file), message))
            elif rows and rows[0] in seen:
                message = f"{where} is listed again; it is used once"
                chosen.warnings.append(Problem("repeated-line", str(file), message))
            elif rows:
                seen.update(rows)
                chosen.entries += [entries[row] for row in rows]
            elif unlabelled := finder.index.best(name):
                chosen.warnings.append(left_out(finder.index.paths[unlabelled[0]]))
            elif not line.startswith("#"):
                message = f"{where} is missing: there is no image or label file of that name"
                chosen.errors.append(Problem("missing-image", str(file), message))
    return chosen


def left_out(image: Path) -> Problem:
    return Problem("unlabelled-image", str(image), "it has no labels, so it is left out")
