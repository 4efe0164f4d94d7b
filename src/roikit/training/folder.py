"""The files of a run."""

import itertools
from pathlib import Path

from roikit.errors import DataError
from roikit.files import StrPath
from roikit.inference.model_file import FILE_NAME


class RunFolder:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.model = self.path / FILE_NAME
        self.settings = self.path / "settings.toml"
        self.metrics = self.path / "metrics.jsonl"
        self.curves = self.path / "curves.png"
        self.held_back = self.path / "held-back.txt"

    @classmethod
    def unused(cls, name: str) -> "RunFolder":
        """runs/NAME, or else the first of runs/NAME-2, runs/NAME-3, ... that holds no run."""
        names = itertools.chain([name], (f"{name}-{count}" for count in itertools.count(2)))
        return next(run for own in names if not (run := cls(Path("runs", own))).files())

    def files(self) -> list[Path]:
        ours = (self.model, self.settings, self.metrics, self.curves, self.held_back)
        return [file for file in ours if file.exists()]

    def refuse_if_used(self) -> None:
        if self.files():
            message = "it already holds a run; choose another --out, or pass --overwrite"
            raise DataError.of("run-exists", self.path, message)

    def clear(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        for file in self.files():
            file.unlink()
