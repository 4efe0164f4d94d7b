"""Whether a command describes the run that a checkpoint belongs to."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from roikit.errors import DataError
from roikit.settings.flat import apply, flatten, overlay
from roikit.settings.training import Settings
from roikit.training.checkpoint import Checkpoint
from roikit.training.state import TrainState

# Where the data lies and how it is read may change: what was read is compared instead.
_MAY_CHANGE = {*flatten(Settings().process), *flatten(Settings().source), "device", "proposals"}
_MAY_CHANGE |= {"transformer_weights"}


def defining_settings(settings: Settings) -> dict[str, Any]:
    """All but the process settings, so that as a config they never overwrite or resume a run."""
    process = flatten(settings.process)
    return {name: value for name, value in flatten(settings).items() if name not in process}


def resumed_settings(checkpoint: Checkpoint, given: Mapping[str, Any], folder: Path) -> Settings:
    """The run's settings, updated by `given`. A change that would alter its result is refused."""
    stored = apply(Settings(), checkpoint.settings)
    settings = apply(Settings(), overlay(checkpoint.settings, given))
    may_change = _MAY_CHANGE
    if _can_be_extended(stored) and settings.budget.steps:
        may_change = may_change | {"steps"}
    old, new = flatten(stored), flatten(settings)
    changed = [name for name in old if old[name] != new[name] and name not in may_change]
    if changed:
        changes = [f"{name} was {old[name]} and is now {new[name]}" for name in changed]
        raise _cannot_resume(folder, "; ".join(changes))
    return settings


def resumed_state(checkpoint: Checkpoint, settings: Settings) -> TrainState:
    """The checkpoint's state, measured against the new length if the run was extended."""
    state, steps = checkpoint.state, settings.budget.steps
    if not steps or steps == checkpoint.settings["steps"]:
        return state
    return replace(state, progress=min(state.step / steps, 1), finished=state.step >= steps)


def check_same_data(checkpoint: Checkpoint, data_hashes: Mapping[str, str], folder: Path) -> None:
    for aspect, digest in data_hashes.items():
        if checkpoint.data_hashes[aspect] != digest:
            raise _cannot_resume(folder, f"the data differs in its {aspect}")


def _can_be_extended(settings: Settings) -> bool:
    """Whether a longer run would have taken the very same steps so far."""
    ignores_length = settings.solver.schedule == "steps" and settings.run.validations == 0
    return ignores_length and settings.run.scheme != "alternating" and bool(settings.budget.steps)


def _cannot_resume(folder: Path, cause: str) -> DataError:
    advice = "repeat the first command, or choose another --out"
    return DataError.of("other-run", folder, f"cannot resume, as {cause}; {advice}")
