"""Class names. Spellings that differ in case or spacing are one class, unless declared apart."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from roikit.errors import SettingsError

MinScore = float | Mapping[str, float]  # a threshold for all classes, or for some by name
Renames = Mapping[str, str | None]  # the new name of each class that changes; None drops it


def normalise(name: str) -> str:
    """The name with single spaces, in Unicode NFC form."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def key(name: str) -> str:
    """The form in which names are compared."""
    return normalise(name).casefold()


def identity(name: str, apart: Collection[str]) -> str:
    """A key that all spellings of one class share. Case counts for the keys in `apart`."""
    return normalise(name) if key(name) in apart else key(name)


def union(names: Iterable[str], apart: Collection[str] = ()) -> tuple[str, ...]:
    """Each class once, in order of appearance, under its first spelling."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(identity(name, apart), normalise(name))
    return tuple(spellings.values())


def differing_in_case(names: Iterable[str]) -> set[str]:
    """The keys that several of a class list's names share, such as that of K and k."""
    counts = Counter(map(key, set(map(normalise, names))))
    return {shared for shared, count in counts.items() if count > 1}


def lookup(names: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """The index of each name in `classes`, or -1. Case counts where either list needs it."""
    names = list(names)
    apart = differing_in_case(names) | differing_in_case(classes)
    labels = {identity(name, apart): label for label, name in enumerate(classes)}
    return np.array([labels.get(identity(name, apart), -1) for name in names], np.int64)


def thresholds(
    min_score: MinScore | None, classes: Sequence[str], defaults: float | np.ndarray
) -> np.ndarray:
    """(K,) each class's threshold: as `min_score` has it, or else the default."""
    values = np.full(len(classes), defaults, np.float64)
    if isinstance(min_score, Mapping):
        labels = lookup(min_score, classes)
        if (labels < 0).any():
            unknown = list(min_score)[labels.argmin()]
            raise SettingsError(f"there is no class {unknown!r}, only {', '.join(classes)}")
        values[labels] = list(min_score.values())
    elif min_score is not None:
        values[:] = min_score
    if not (values <= 1).all():
        raise SettingsError(f"min_score must lie between 0 and 1, not {min_score}")
    return values
