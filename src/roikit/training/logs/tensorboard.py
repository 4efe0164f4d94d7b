"""A run's records and sample detections, for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np


class TensorBoardWriter:
    """Writes from `step` on, hiding whatever an interrupted run wrote after it."""

    def __init__(self, folder: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), purge_step=step + 1, flush_secs=10)

    def add_record(self, record: Mapping[str, Any]) -> None:
        for key, value in record.items():
            if isinstance(value, dict):
                for name, number in value.items():
                    self._writer.add_scalar(f"{key}/{name}", number, record["step"])
            elif key != "step":
                self._writer.add_scalar(key, value, record["step"])

    def add_detections(self, picture: np.ndarray, step: int) -> None:
        self._writer.add_image("detections", picture, step, dataformats="HWC")

    def close(self) -> None:
        self._writer.close()
