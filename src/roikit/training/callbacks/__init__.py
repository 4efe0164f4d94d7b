"""A run's callbacks. The built-in logs use the same hooks as a user's."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from roikit.inference import Detector

Hook = Literal["on_start", "on_step", "on_log", "on_validation", "on_checkpoint", "on_end"]


@dataclass(frozen=True)
class Event:
    """The argument of each hook. docs/extending.md lists the fields that each one fills."""

    step: int
    seconds: float
    progress: float  # through the budget, from 0 to 1
    folder: Path
    detector: Detector  # with the weights as they are now
    stop: Callable[[], None]  # has the run validate, save its model and finish
    settings: Mapping[str, Any] = field(default_factory=dict)
    losses: Mapping[str, float] = field(default_factory=dict)
    seconds_left: float = 0.0
    record: Mapping[str, Any] = field(default_factory=dict)  # a line of metrics.jsonl
    scores: Mapping[str, float] = field(default_factory=dict)
    is_best: bool = False
    validations_since_gain: int = 0
    path: Path | None = None


def checked(callbacks: Iterable[object]) -> list[object]:
    """The callbacks as a list. One with no hook, or with a misspelt one, would never be called."""
    hooks = set(get_args(Hook))
    for callback in (callbacks := list(callbacks)):
        methods = {name for name in dir(callback) if name.startswith("on_")}
        if isinstance(callback, type) or not methods or methods - hooks:
            wanted = f"an object with some of the methods {', '.join(get_args(Hook))}"
            has = f", which has {', '.join(sorted(methods - hooks))}" if methods - hooks else ""
            raise TypeError(f"a callback is {wanted}, not {callback!r:.60}{has}")
    return callbacks


def scalars(record: Mapping[str, Any]) -> dict[str, float]:
    """A record's figures by flat names, such as losses/box."""
    flat: dict[str, float] = {}
    for key, value in record.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}/{name}": number for name, number in value.items()}
        elif key != "step":
            flat[key] = value
    return flat
