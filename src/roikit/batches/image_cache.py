"""Decoded images, no larger than training needs, and kept while there is room."""

import threading

import numpy as np

from roikit import images
from roikit.roidb import RoiDB
from roikit.settings.data import BatchSettings


class Pixels:
    """Nothing is evicted: every epoch asks for every image, so a swap would gain no hit."""

    def __init__(self, db: RoiDB, settings: BatchSettings, room_bytes: int) -> None:
        self._db = db
        self._largest = max(settings.scales), settings.max_size
        self._room = room_bytes
        self._kept: dict[int, np.ndarray] = {}
        self._lock = threading.Lock()

    def __getitem__(self, row: int) -> np.ndarray:
        """(h, w, 3) uint8, the same whether it was kept or not."""
        if row in self._kept:
            return self._kept[row]
        width, height = self._db.sizes[row].tolist()
        needed = images.fitted_size((width, height), *self._largest)
        pixels = images.halved(images.decode(self._db.paths[row], at_least=needed), needed)
        with self._lock:
            if pixels.nbytes <= self._room:
                self._room -= pixels.nbytes
                self._kept[row] = pixels
        return pixels

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy for another process starts empty."""
        scale, max_size = self._largest
        return Pixels, (self._db, BatchSettings(scales=(scale,), max_size=max_size), self._room)
