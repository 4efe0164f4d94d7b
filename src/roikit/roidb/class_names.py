"""Class names. Two spellings that differ only in case or spacing are one class."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np


def normalise(name: str) -> str:
    """The name with single spaces, in Unicode NFC form."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def key(name: str) -> str:
    """The form in which names are compared."""
    return normalise(name).casefold()


def union(names: Iterable[str]) -> tuple[str, ...]:
    """Each class once, in order of appearance, under its first spelling."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(key(name), normalise(name))
    return tuple(spellings.values())


def lookup(names: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """The index of each name in `classes`, or -1."""
    labels = {key(name): label for label, name in enumerate(classes)}
    return np.array([labels.get(key(name), -1) for name in names], np.int64)
