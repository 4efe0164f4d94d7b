"""Progress bars and messages. They go to stderr, which leaves stdout to results."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from roikit.errors import Problem, summarise
from roikit.utils.extras import has

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

T = TypeVar("T")

quiet = False  # in all processes of a group but the main one


def say(message: str) -> None:
    if not quiet:
        print(message, file=sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


def warn_about(problems: Sequence[Problem]) -> None:
    if problems:
        warn(summarise(problems, examples=2))


def listed(names: Sequence[str], most: int = 12) -> str:
    """The first names, joined by commas, with an ellipsis for any others."""
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """`items`, with a transient progress bar if stderr is a terminal."""
    if shows_bars():
        return _with_progress_bar(items, description, total)
    return items


def shows_bars() -> bool:
    return not quiet and sys.stderr.isatty() and has("rich")  # roikit-runtime lacks it


def progress_bar(*columns: "ProgressColumn", refresh_per_second: float = 10) -> "Progress":
    """A transient bar on stderr. What is printed meanwhile appears above it."""
    from rich.console import Console
    from rich.progress import Progress

    # Markup is off because file and class names may hold brackets.
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    return Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=refresh_per_second,
        redirect_stdout=sys.stdout.isatty(),
        disable=not shows_bars(),
    )


def _with_progress_bar(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    with progress_bar() as bar:
        yield from bar.track(items, total, description=description)
