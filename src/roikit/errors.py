"""Errors and warnings that name the file and the cause."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike, fspath
from typing import Self


@dataclass(frozen=True)
class Problem:
    """One fault in one file. docs/checks.md lists the kinds."""

    kind: str
    file: str
    message: str
    # For the report's thumbnails: the image concerned, and optionally a box on it.
    image: str | None = field(default=None, repr=False, compare=False)
    box: Sequence[float] | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"


class RoikitError(Exception):
    """A failure that the user can act on. The command line shows it without a traceback."""


class SettingsError(RoikitError, ValueError):
    """A setting is unknown, out of range, or in conflict with another."""


class DataError(RoikitError):
    """Files that cannot be used. `problems` holds every fault that was found."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    @classmethod
    def of(cls, kind: str, file: str | PathLike[str], message: str) -> Self:
        return cls([Problem(kind, fspath(file), message)])

    def __str__(self) -> str:
        return str(self.problems[0]) if len(self.problems) == 1 else summarise(self.problems)


def group_by_kind(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    groups: dict[str, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(problem.kind, []).append(problem)
    return groups


def summarise(problems: Iterable[Problem], examples: int = 3) -> str:
    """A count and a few examples of each kind, so that the text stays short."""
    lines = []
    for kind, group in group_by_kind(problems).items():
        lines.append(f"{kind} ({len(group)})")
        lines += [f"  {problem}" for problem in group[:examples]]
        if len(group) > examples:
            lines.append(f"  ... and {len(group) - examples} more")
    return "\n".join(lines)
