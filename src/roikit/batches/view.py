"""How one image is shown at one position of the stream: its size and its augmentation."""

from dataclasses import dataclass

import cv2
import numpy as np

from roikit import boxes, images
from roikit.images import Size
from roikit.settings.data import BatchSettings


@dataclass(frozen=True)
class View:
    """A plan that is cheap to make, and moves pixels and boxes alike."""

    source_size: Size
    size: Size
    mirrored: bool
    gain: float

    @classmethod
    def draw(
        cls, source_size: Size, short_side: int, settings: BatchSettings, rng: np.random.Generator
    ) -> "View":
        flip, brightness = rng.random(2)
        return cls(
            source_size=source_size,
            size=images.fitted_size(source_size, short_side, settings.max_size),
            mirrored=settings.flip and bool(flip < 0.5),
            gain=1 + settings.brightness * (2 * brightness - 1),
        )

    @property
    def scale(self) -> np.ndarray:
        """(2,) factors along x and y. Rounding the size makes them differ slightly."""
        return np.asarray(np.divide(self.size, self.source_size))

    def move(self, source_boxes: np.ndarray) -> np.ndarray:
        """(N, 4) boxes on the source image -> float32 boxes on this view."""
        moved = source_boxes * np.tile(self.scale, 2)
        if self.mirrored:
            moved = boxes.mirror(moved, self.size[0])
        return np.asarray(moved, np.float32)

    def paint(self, pixels: np.ndarray, canvas: np.ndarray) -> None:
        """Write this view of (h, w, 3) `pixels` into the top left of the (H, W, 3) `canvas`."""
        width, height = self.size
        if self.mirrored:
            pixels = cv2.flip(pixels, 1)
        shown = images.resize(pixels, self.size, out=canvas[:height, :width])
        if self.gain != 1:
            cv2.convertScaleAbs(shown, dst=shown, alpha=self.gain)
        canvas[height:] = 0
        canvas[:height, width:] = 0
