"""Checkpoints: all that a run needs to go on exactly as it would have (docs/files.md)."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from roikit.errors import DataError
from roikit.inference.model_file import checksum
from roikit.settings.migration import migrated
from roikit.training.data.held_out import HoldOut
from roikit.training.state import TrainState
from roikit.utils.archive import file_metadata, read_metadata
from roikit.utils.console import warn
from roikit.utils.outputs import atomic_write

VERSION = 3
CHECKPOINTS_KEPT = 3
_DIGEST_KEYS = ("trained_on", "held_back", "unused")


@dataclass
class LogState:
    """The logger's state, so that a resumed run logs as an unbroken one would."""

    records: int = 0  # lines in the metrics file
    unlogged: list[dict[str, float]] = field(default_factory=list)  # losses since the last line


@dataclass(frozen=True)
class Checkpoint:
    state: TrainState
    log: LogState
    settings: dict[str, Any]
    data_hashes: dict[str, str]
    trained_parts: tuple[str, ...]
    trained_on: np.ndarray  # (N,) image digests, including those of the starting detector
    hold_out: HoldOut | None  # None in version 1
    network: Mapping[str, Tensor]
    optimiser: Mapping[str, Tensor]
    version: int = VERSION  # of the file that it was read from

    def save(self, folder: Path) -> Path:
        """Write this checkpoint, and only then remove the oldest ones. Returns its path."""
        assert self.hold_out is not None
        digests = zip(_DIGEST_KEYS, (self.trained_on, *self.hold_out), strict=True)
        tensors = {key: torch.tensor(values) for key, values in digests}
        for prefix, state_dict in (("network", self.network), ("solver", self.optimiser)):
            for name, tensor in state_dict.items():
                tensors[f"{prefix}/{name}"] = tensor.detach().cpu().contiguous()
        metadata = {
            "position": asdict(self.state) | asdict(self.log) | {"trained": self.trained_parts},
            "settings": self.settings,
            "data": self.data_hashes,
            "checksum": checksum(tensors),
        }
        path = folder / f"step-{self.state.step:08}.safetensors"
        with atomic_write(path) as scratch:
            safetensors.torch.save_file(
                tensors, scratch, file_metadata("checkpoint", VERSION, metadata)
            )
        paths = checkpoint_files(folder)
        end = paths.index(path) + 1  # any later ones were passed over as damaged
        for obsolete in paths[:end][:-CHECKPOINTS_KEPT] + paths[end:]:
            obsolete.unlink()
        return path

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        metadata = read_metadata(path, "checkpoint", VERSION)
        tensors = safetensors.torch.load(path.read_bytes())  # a mapped file could not be removed
        if checksum(tensors) != metadata["checksum"]:
            raise DataError.of("bad-file", path, "the checkpoint is damaged")
        position, none = metadata["position"], torch.empty(0, dtype=torch.int64)
        trained_on, held_out, unused = (tensors.get(key, none).numpy() for key in _DIGEST_KEYS)
        return cls(
            log=LogState(position.pop("records"), position.pop("unlogged")),
            trained_parts=tuple(position.pop("trained")),
            state=TrainState(**position),
            settings=migrated(metadata["settings"], metadata["version"]),
            data_hashes=metadata["data"],
            trained_on=trained_on,
            hold_out=HoldOut(held_out, unused) if "held_back" in tensors else None,
            network=_with_prefix(tensors, "network/"),
            optimiser=_with_prefix(tensors, "solver/"),
            version=metadata["version"],
        )

    @classmethod
    def load_newest(cls, folder: Path) -> "Checkpoint | None":
        """The newest undamaged checkpoint, or None if none was written yet."""
        paths = checkpoint_files(folder)
        for path in reversed(paths):
            try:
                return cls.load(path)
            except DataError as error:
                if path == paths[0] or error.problems[0].kind == "newer-file":
                    raise
                warn(f"{error}; going back to the one before")
        return None


def checkpoint_files(folder: Path) -> list[Path]:
    """The checkpoints in a folder, oldest first."""
    paths = [path for path in folder.glob("*.safetensors") if re.fullmatch(r"step-\d+", path.stem)]
    return sorted(paths, key=lambda path: int(path.stem.removeprefix("step-")))


def _with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}
