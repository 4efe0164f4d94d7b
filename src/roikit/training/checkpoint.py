"""Checkpoints: all that a run needs to go on exactly as it would have (docs/files.md)."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from roikit.errors import DataError
from roikit.utils.archive import read_stamp, stamp
from roikit.utils.console import warn
from roikit.utils.files import atomic

VERSION = 1
KEPT = 3


@dataclass
class Position:
    """How far a run has come. `step` is all the state that its data has."""

    step: int = 0
    seconds: float = 0.0
    stage: int = 0
    stage_start: int = 0  # the step at which this stage began
    progress: float = 0.0  # through this stage
    validations: int = 0
    best_score: float = -1.0
    validations_since_gain: int = 0
    records: int = 0  # lines of the metrics file
    unlogged: list[dict[str, float]] = field(default_factory=list)  # losses since the last one
    trained: tuple[str, ...] = ()
    finished: bool = False


@dataclass(frozen=True)
class Checkpoint:
    position: Position
    settings: dict[str, Any]
    data: dict[str, str]  # a hash of each aspect of it
    trained_on: Tensor  # (N,) image digests, those of the detector that it started from too
    network: Mapping[str, Tensor]
    solver: Mapping[str, Tensor]

    def save(self, folder: Path) -> None:
        """Older ones are removed only once this one is whole and on disk."""
        parts = {"network": self.network, "solver": self.solver}
        tensors = {
            f"{part}/{name}": tensor.detach().cpu().contiguous()
            for part, state in parts.items()
            for name, tensor in state.items()
        }
        tensors["trained_on"] = self.trained_on
        facts = {"position": asdict(self.position), "settings": self.settings, "data": self.data}
        metadata = stamp("checkpoint", VERSION, {**facts, "checksum": _checksum(tensors)})
        file = folder / f"step-{self.position.step:08}.safetensors"
        with atomic(file) as scratch:
            safetensors.torch.save_file(tensors, scratch, metadata)
        files = checkpoint_files(folder)
        newest = files.index(file) + 1  # any after it could not be read
        for spare in files[:newest][:-KEPT] + files[newest:]:
            spare.unlink()

    @classmethod
    def load(cls, file: Path) -> "Checkpoint":
        facts = read_stamp(file, "checkpoint", VERSION)
        tensors = safetensors.torch.load(file.read_bytes())  # a mapped file could not be removed
        if _checksum(tensors) != facts["checksum"]:
            raise DataError.of("bad-file", file, "the checkpoint is damaged")
        seen = tensors.pop("trained_on")
        parts: dict[str, dict[str, Tensor]] = {"network": {}, "solver": {}}
        for full_name, tensor in tensors.items():
            part, _, name = full_name.partition("/")
            parts[part][name] = tensor
        return cls(Position(**facts["position"]), facts["settings"], facts["data"], seen, **parts)

    @classmethod
    def newest(cls, folder: Path) -> "Checkpoint | None":
        """The last that is whole; None if none was written yet."""
        files = checkpoint_files(folder)
        for file in reversed(files):
            try:
                return cls.load(file)
            except DataError as error:
                if file == files[0] or error.problems[0].kind == "newer-file":
                    raise
                warn(f"{error}; going back to the one before")
        return None


def checkpoint_files(folder: Path) -> list[Path]:
    """Oldest first."""
    ours = [own for own in folder.glob("step-*.safetensors") if re.fullmatch(r"step-\d+", own.stem)]
    return sorted(ours, key=lambda own: int(own.stem.removeprefix("step-")))


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    value = 0
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, value)
    return value
