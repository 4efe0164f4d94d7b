"""Recognising a split from the name of a folder or a file."""

import re
from functools import lru_cache
from pathlib import Path

_ROLES = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_WORD = re.compile(r"([a-z]+)\d*", re.IGNORECASE)


def split_word(name: str) -> str | None:
    """The word of `name` that names a split: "instances_val2017" gives "val2017"."""
    words = [word[0] for word in _WORD.finditer(name) if word[1].lower() in _ROLES]
    return words[-1] if words else None


@lru_cache(maxsize=4096)
def role(name: str | None) -> str | None:
    """One of train, val, test and trainval, however `name` spells it."""
    word = _WORD.fullmatch(name or "")
    return _ROLES.get(word[1].lower()) if word else None


def split_of(path: Path, root: Path) -> str | None:
    """The split that the innermost telling name between `root` and `path` gives."""
    names = path.relative_to(root).parts if path.is_relative_to(root) else ()
    return next(filter(None, map(split_word, reversed(names))), None)
