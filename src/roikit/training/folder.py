"""The files of a run."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import filelock

from roikit.errors import DataError
from roikit.inference.model_file import FILE_NAME
from roikit.training.checkpoint import Checkpoint, checkpoint_files
from roikit.utils.files import SCRATCH_PREFIX, StrPath


class RunFolder:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.model = self.path / FILE_NAME
        self.settings = self.path / "settings.toml"
        self.metrics = self.path / "metrics.jsonl"
        self.curves = self.path / "curves.png"
        self.held_back = self.path / "held-back.txt"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"

    @classmethod
    def named(cls, name: str, resume: bool) -> "RunFolder":
        """Of runs/NAME, runs/NAME-2, ...: the first that is free or, to resume, the last in use."""
        names = itertools.chain([name], (f"{name}-{count}" for count in itertools.count(2)))
        last_used = None
        while (folder := cls(Path("runs", next(names)))).files():
            last_used = folder
        return last_used if resume and last_used else folder

    def stage_model(self, stage: int) -> Path:
        return self.path / f"stage-{stage + 1}.safetensors"

    def stage_proposals(self, stage: int) -> Path:
        return self.path / f"stage-{stage + 1}-proposals.safetensors"

    def files(self) -> list[Path]:
        ours = [*checkpoint_files(self.checkpoints), *self.tensorboard.glob("events.out.*")]
        ours += self.path.glob("stage-[1-4]*.safetensors")
        ours += [self.model, self.settings, self.metrics, self.curves, self.held_back]
        return [file for file in ours if file.exists()]

    @contextlib.contextmanager
    def locked(self) -> Iterator["RunFolder"]:
        """The system lets go of the lock when its holder dies, so none is ever stale."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise DataError.of("run-in-use", self.path, "another run is using it") from None
        try:
            for folder in (self.path, self.checkpoints):
                for unfinished in folder.glob(f"{SCRATCH_PREFIX}*"):
                    unfinished.unlink()
            yield self
        finally:
            lock.release()

    def claim(self, resume: bool, overwrite: bool) -> Checkpoint | None:
        """The checkpoint to go on from, or None if a new run may start here."""
        if resume and (checkpoint := Checkpoint.newest(self.checkpoints)):
            return checkpoint
        # The curves are drawn last, so without them this is a run that died before any checkpoint.
        if self.files() and not overwrite and not (resume and not self.curves.exists()):
            ways = "choose another --out, or pass " + ("" if resume else "--resume or ")
            message = f"it already holds a run; {ways}--overwrite"
            raise DataError.of("run-exists", self.path, message)
        return None

    def clear(self) -> None:
        for file in self.files():
            file.unlink()
