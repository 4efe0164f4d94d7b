"""Decoded images, no larger than training needs, cached until memory runs out."""

import threading

import numpy as np

from roikit.images.decoding import decode
from roikit.images.resizing import downsample, fitted_size
from roikit.roidb import RoiDB
from roikit.settings.data import BatchSettings


class ImageCache:
    """A dataset's images by row. Every epoch reads them all, so eviction would gain no hits."""

    def __init__(self, db: RoiDB, settings: BatchSettings, capacity_bytes: int) -> None:
        self._db, self._settings = db, settings
        self._free_bytes = capacity_bytes
        self._images: dict[int, np.ndarray] = {}
        self._lock = threading.Lock()

    def __getitem__(self, row: int) -> np.ndarray:
        """The (h, w, 3) uint8 image, the same whether it was cached or not."""
        if row in self._images:
            return self._images[row]
        settings = self._settings
        size = fitted_size(self._db.size_of(row), max(settings.scales), settings.max_size)
        image = downsample(decode(self._db.paths[row], size, settings.pixel_range), size)
        with self._lock:
            if image.nbytes <= self._free_bytes:
                self._free_bytes -= image.nbytes
                self._images[row] = image
        return image

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickles as an empty cache, for another process."""
        return ImageCache, (self._db, self._settings, self._free_bytes)
