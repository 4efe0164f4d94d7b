"""Progress bars and messages. They go to stderr, which leaves stdout to results."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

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
    """`items`, with a transient progress bar if stderr is a terminal."""
    if console.is_terminal and not console.quiet:
        return _with_progress_bar(items, description, total)
    return items


def _with_progress_bar(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    # Results printed meanwhile appear above the bar, unless stdout is redirected.
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield from bar.track(items, total, description=description)
