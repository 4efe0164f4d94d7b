"""A run's records and sample detections, for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from roikit.utils.extras import require


class Board:
    def __init__(self, folder: Path, step: int) -> None:
        """Whatever an interrupted run wrote after `step` is hidden."""
        require("tensorboard", "tensorboard")
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), purge_step=step + 1, flush_secs=10)

    def add(self, record: Mapping[str, Any]) -> None:
        for key, value in record.items():
            named = value.items() if isinstance(value, dict) else [("", value)]
            for name, number in named if key != "step" else ():
                self._writer.add_scalar(f"{key}/{name}".rstrip("/"), number, record["step"])

    def show(self, picture: np.ndarray, step: int) -> None:
        self._writer.add_image("detections", picture, step, dataformats="HWC")

    def close(self) -> None:
        self._writer.close()
