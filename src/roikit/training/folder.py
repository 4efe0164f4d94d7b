"""The files of a run."""

import contextlib
import filecmp
import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from roikit.errors import DataError
from roikit.inference.model_file import FILE_NAME
from roikit.training.checkpoint import Checkpoint, checkpoint_files
from roikit.utils.files import StrPath
from roikit.utils.outputs import TEMPORARY_PREFIX, atomic_write

_INPUT_PREFIX = "initial-"
_SPLIT_OR_IMAGES = re.compile(r"(train(ing|val)?|val(id|idation)?|test|(jpeg)?images?)\d*", re.I)


def default_run_name(image_paths: Sequence[str]) -> str:
    """The name of the dataset's folder: the nearest above the images that is not a split's."""
    folders = {os.path.dirname(path) for path in image_paths}
    names = Path(os.path.commonpath(folders)).parts[1:] if folders else ()
    return next((name for name in reversed(names) if not _SPLIT_OR_IMAGES.fullmatch(name)), "run")


class RunFolder:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.model = self.path / FILE_NAME
        self._unfinished_model = self.path / f"unfinished-{FILE_NAME}"
        self.settings = self.path / "settings.toml"
        self.metrics = self.path / "metrics.jsonl"
        self.curves = self.path / "curves.png"
        self.held_out = self.path / "held-back.txt"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"

    @classmethod
    def under_runs(cls, name: str, resume: bool) -> "RunFolder":
        """The first free folder of runs/NAME, runs/NAME-2, ...; to resume, the last in use."""
        names = itertools.chain([name], (f"{name}-{count}" for count in itertools.count(2)))
        last_used = None
        while (folder := cls(Path("runs", next(names)))).files():
            last_used = folder
        return last_used if resume and last_used else folder

    def best_model(self) -> Path:
        """Where the best weights go: beside the model that the run started from, until it ends."""
        initial = self.path / f"{_INPUT_PREFIX}{FILE_NAME}"
        is_start = initial.exists() and self.model.exists() and filecmp.cmp(initial, self.model)
        return self._unfinished_model if is_start else self.model

    def publish_model(self) -> None:
        """Make the best weights the folder's model."""
        if self._unfinished_model.exists():
            self._unfinished_model.replace(self.model)

    def stage_model(self, stage: int) -> Path:
        return self.path / f"stage-{stage + 1}.safetensors"

    def stage_proposals(self, stage: int) -> Path:
        return self.path / f"stage-{stage + 1}-proposals.safetensors"

    def files(self) -> list[Path]:
        """The run's files that exist."""
        paths = [*checkpoint_files(self.checkpoints), *self.tensorboard.glob("events.out.*")]
        paths += self.path.glob("stage-[1-4]*.safetensors")
        paths += [self.model, self._unfinished_model]
        paths += [self.settings, self.metrics, self.curves, self.held_out]
        return [path for path in paths if path.exists()]

    @contextlib.contextmanager
    def locked(self) -> Iterator["RunFolder"]:
        """Hold the folder for one run. The system frees the lock if that process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise DataError.of("run-in-use", self.path, "another run is using it") from None
        try:
            for folder in (self.path, self.checkpoints):
                for unfinished in folder.glob(f"{TEMPORARY_PREFIX}*"):
                    unfinished.unlink()
            yield self
        finally:
            lock.release()

    def find_checkpoint(self, resume: bool, overwrite: bool) -> Checkpoint | None:
        """The checkpoint to go on from, or None if a new run may start here."""
        if resume and (checkpoint := Checkpoint.load_newest(self.checkpoints)):
            return checkpoint
        # The curves are drawn last, so without them this is a run that died before any checkpoint.
        has_begun = self.settings.exists() and (self.metrics.exists() or not self.model.exists())
        died_early = resume and has_begun and not self.curves.exists()
        if self.files() and not overwrite and not died_early:
            advice = "choose another --out, or pass " + ("" if resume else "--resume or ")
            message = f"it already holds a run; {advice}--overwrite"
            raise DataError.of("run-exists", self.path, message)
        return None

    def clear(self, inputs: Sequence[str | None]) -> None:
        """Remove the earlier run's files, but none of the new run's `inputs`.

        An input stays until the run replaces it, and a copy stays after that.
        """
        paths = [Path(name) for name in inputs if name]
        kept = {(path / FILE_NAME if path.is_dir() else path).resolve() for path in paths}
        for file in self.files():
            if file.resolve() not in kept:
                file.unlink()
            else:
                with atomic_write(file.with_name(_INPUT_PREFIX + file.name)) as copy:
                    shutil.copyfile(file, copy)
