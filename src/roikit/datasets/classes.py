"""One class list for all splits of a dataset, after the user's renames and drops."""

from collections import Counter
from collections.abc import Iterable

from roikit.datasets.annotations import Contents
from roikit.errors import Problem, SettingsError
from roikit.roidb import class_names
from roikit.settings.data import SourceSettings


class ClassList:
    """Declared classes in their order, or else the classes in use, sorted."""

    def __init__(self, parts: Iterable[Contents], settings: SourceSettings) -> None:
        declared: dict[str, int | str] = {}
        uses: Counter[str] = Counter()
        self._first_file: dict[str, str] = {}
        for contents in parts:
            declared = {**declared, **contents.classes, **declared}
            for entry in contents.entries:
                for label in entry.labels:
                    uses[label.name] += 1
                    if uses[label.name] == 1:
                        self._first_file[label.name] = str(entry.source)
        # Within a class the commonest spelling comes first, and so names it.
        spellings = [*declared, *sorted(uses, key=lambda s: (class_names.key(s), -uses[s], s))]
        self._own = class_names.union(spellings)

        new_names = _renamed(self._own, settings)
        kept = [name for name in new_names if name is not None]
        self.names = class_names.union(kept)
        own_labels = class_names.lookup([name or "" for name in new_names], self.names)
        labels = own_labels[class_names.lookup(spellings, self._own)].tolist()
        self.label_of: dict[str, int] = dict(zip(spellings, labels, strict=True))  # -1: dropped

        ids = {self.label_of[name]: key for name, key in reversed(declared.items())}
        self.ids = tuple(ids.get(label, name) for label, name in enumerate(self.names))

    def warnings(self) -> list[Problem]:
        meant = class_names.lookup(self._first_file, self._own)
        return [
            Problem("class-spelling", file, f"the class {spelling!r} is read as {self._own[own]!r}")
            for (spelling, file), own in zip(self._first_file.items(), meant, strict=True)
            if class_names.tidy(spelling) != self._own[own]
        ]


def _renamed(classes: tuple[str, ...], settings: SourceSettings) -> list[str | None]:
    """Each class's new name, or None if it is dropped."""
    changes: dict[str, str | None] = {}
    for rule in settings.rename:
        old, _, new = rule.partition("=")
        if not old.strip() or not new.strip():
            raise SettingsError(f"rename takes OLD=NEW, not {rule!r}")
        changes[old] = new
    changes.update(dict.fromkeys(settings.drop))

    new_names: list[str | None] = list(classes)
    for (old, new_name), label in zip(
        changes.items(), class_names.lookup(changes, classes), strict=True
    ):
        if label < 0:
            raise SettingsError(f"there is no class {old!r} to change; found {', '.join(classes)}")
        new_names[label] = new_name
    return new_names
