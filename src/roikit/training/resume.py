"""Whether a command describes the run that a checkpoint belongs to."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from roikit.errors import DataError
from roikit.settings.flat import apply, flatten, overlay
from roikit.settings.training import Settings
from roikit.training.checkpoint import Checkpoint

# Where the data lies and how it is read may change: what was read is compared instead.
_FREE = {*flatten(Settings().process), *flatten(Settings().source), "device", "proposals"}


def lasting(settings: Settings) -> dict[str, Any]:
    """What defines a run. As a config, it cannot overwrite or resume one unasked."""
    return {k: own for k, own in flatten(settings).items() if k not in vars(settings.process)}


def resumed_settings(checkpoint: Checkpoint, given: Mapping[str, Any], folder: Path) -> Settings:
    """The run's own settings, with those of `given` that do not change its result."""
    before = apply(Settings(), checkpoint.settings)
    now = apply(Settings(), overlay(checkpoint.settings, given))
    free = _FREE | ({"steps"} if _can_be_extended(before) and now.budget.steps else set())
    old, new = flatten(before), flatten(now)
    changes = [
        f"{k} was {old[k]} and is now {new[k]}" for k in old if old[k] != new[k] and k not in free
    ]
    if changes:
        raise _refusal(folder, "; ".join(changes))
    return now


def refuse_other_data(checkpoint: Checkpoint, data: Mapping[str, str], folder: Path) -> None:
    for aspect, digest in data.items():
        if checkpoint.data[aspect] != digest:
            raise _refusal(folder, f"the data differs in its {aspect}")


def _can_be_extended(settings: Settings) -> bool:
    """Whether a longer run would have taken the very same steps so far."""
    fixed_course = settings.solver.schedule == "steps" and settings.run.validations == 0
    return fixed_course and settings.run.scheme != "alternating" and bool(settings.budget.steps)


def _refusal(folder: Path, cause: str) -> DataError:
    advice = "repeat the first command, or choose another --out"
    return DataError.of("other-run", folder, f"cannot resume, as {cause}; {advice}")
