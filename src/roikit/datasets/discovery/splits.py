"""Recognising split names, and finding the text files that list a split's images."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from roikit.datasets.discovery.tree import FileTree
from roikit.utils.files import read_text

# VOC's per-class lists add 1, 0 or -1 to say whether the class is present.
PRESENCE_FLAG = re.compile(r"[\s,;]+(-1|0|1)$")

_CANONICAL = {name: name for name in ("train", "val", "test", "trainval")}
_CANONICAL |= {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_LIST_STEMS = ("train", "val", "valid", "validation", "test", "trainval")
_WORD = re.compile(r"([a-z]+)\d*", re.IGNORECASE)


@lru_cache(maxsize=4096)
def canonical_split(name: str | None) -> str | None:
    """The standard name of a split, or None: "valid2017" gives "val"."""
    word = _WORD.fullmatch(name or "")
    return _CANONICAL.get(word[1].lower()) if word else None


def split_from_path(path: Path, root: Path) -> str | None:
    """The last word below `root` that names a split: "instances_val2017" gives "val2017"."""
    relative = str(path.relative_to(root)) if path.is_relative_to(root) else ""
    words = [word[0] for word in _WORD.finditer(relative) if word[1].lower() in _CANONICAL]
    return words[-1] if words else None


def matching_splits(split: str, names: Sequence[str]) -> list[str]:
    """The `names` that `split` selects: itself, or for a word like "val" all its spellings."""
    exact = [name for name in names if name.lower() == split.lower()]
    if exact or not split.isalpha() or canonical_split(split) is None:
        return exact
    return [name for name in names if canonical_split(name) == canonical_split(split)]


def find_split_lists(tree: FileTree, folder: Path) -> dict[str, list[Path]]:
    """Lists such as `train.txt` that lie in `folder` itself, by split."""
    names = [name for name in tree.listing(folder).files if name.lower().endswith(".txt")]
    return {name[:-4]: [folder / name] for name in names if name[:-4].lower() in _LIST_STEMS}


def read_lines(file: Path) -> list[tuple[int, str]]:
    """The number and the unquoted text of each line that is not blank."""
    lines = (line.strip().strip('"') for line in read_text(file).splitlines())
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def read_ids(file: Path) -> list[str]:
    """The image ids of a devkit's list, without any presence flags."""
    lines = [line for _, line in read_lines(file)]
    flagged = all(PRESENCE_FLAG.search(line) for line in lines)
    return [PRESENCE_FLAG.sub("", line) for line in lines] if flagged else lines
