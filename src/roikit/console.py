"""Progress and notes for people. They go to stderr, which leaves stdout to results."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import rich.progress
from rich.console import Console

from roikit.errors import Problem, summarise

T = TypeVar("T")

# Markup is off because file and class names may hold brackets.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


def warn(message: str) -> None:
    console.print(f"warning: {message}", style="yellow")


def warn_about(problems: Sequence[Problem]) -> None:
    if problems:
        warn(summarise(problems, examples=2))


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Show a passing progress bar over `items` when someone is watching."""
    if not console.is_terminal:
        return items
    return rich.progress.track(items, description, total, console=console, transient=True)
