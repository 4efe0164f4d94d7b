"""The files of a run."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from roikit.errors import DataError
from roikit.inference.model_file import FILE_NAME
from roikit.settings.flat import is_run_config, write_config
from roikit.training.files.checkpoint import Checkpoint, checkpoint_files
from roikit.utils.console import say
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
        self._earlier_model_mark = self.path / ".earlier-model"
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

    def keep_model_until_finished(self) -> None:
        """Have any model that is here now stay in place, until `publish_model`."""
        if self.model.exists():
            self._earlier_model_mark.touch()

    def best_model(self) -> Path:
        """The file for the best weights. While an earlier model is kept, it is a separate one."""
        is_beside = self._earlier_model_mark.exists() or self._unfinished_model.exists()
        return self._unfinished_model if is_beside else self.model

    def publish_model(self) -> None:
        """Make the best weights the folder's model."""
        if self._unfinished_model.exists():
            self._unfinished_model.replace(self.model)
        self._earlier_model_mark.unlink(missing_ok=True)

    def write_settings(self, values: Mapping[str, Any]) -> None:
        """Write the run's settings. A file that a person wrote or edited is first moved aside."""
        if self.settings.exists() and not is_run_config(self.settings):
            names = (self.settings.with_stem(f"settings-{n}") for n in itertools.count(1))
            kept = self.settings.rename(next(name for name in names if not name.exists()))
            say(f"Your {self.settings.name} is kept as {kept}")
        write_config(self.settings, values)

    def tracker_id(self, tracker: str) -> Path:
        """The file that holds the run's id in an experiment tracker."""
        return self.path / f"{tracker}-id.txt"

    def stage_model(self, stage: int) -> Path:
        return self.path / f"stage-{stage + 1}.safetensors"

    def stage_proposals(self, stage: int) -> Path:
        return self.path / f"stage-{stage + 1}-proposals.safetensors"

    def files(self) -> list[Path]:
        """The run's files that exist."""
        paths = [*checkpoint_files(self.checkpoints), *self.tensorboard.glob("events.out.*")]
        paths += self.path.glob("stage-[1-4]*.safetensors")
        paths += map(self.tracker_id, ("mlflow", "wandb"))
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
        # A run that died before any checkpoint has nothing to lose, unless there is a model.
        has_no_model = not self.model.exists() or self._earlier_model_mark.exists()
        died_early = resume and has_no_model and not self.curves.exists()
        if self.files() and not overwrite and not died_early:
            advice = "choose another --out, or pass " + ("" if resume else "--resume or ")
            message = f"it already holds a run; {advice}--overwrite"
            raise DataError.of("run-exists", self.path, message)
        return None

    def clear(self, inputs: Sequence[str | None]) -> None:
        """Remove the earlier run's files, but not its model, its settings or any of `inputs`.

        Those stay until the new run replaces them, and a copy of an input stays after that.
        """
        self.keep_model_until_finished()
        paths = [Path(name) for name in inputs if name]
        kept = {(path / FILE_NAME if path.is_dir() else path).resolve() for path in paths}
        for file in self.files():
            if file.resolve() in kept:
                with atomic_write(file.with_name(_INPUT_PREFIX + file.name)) as copy:
                    shutil.copyfile(file, copy)
            elif file not in (self.model, self.settings):
                file.unlink()
