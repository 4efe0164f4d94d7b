"""The eight ways to lay a picture down again: quarter turns, each plain or mirrored."""

from typing import NamedTuple

import cv2
import numpy as np

from roikit import boxes


class Orientation(NamedTuple):
    """Applied in this order, to pixels and boxes alike. Sizes are `(width, height)`."""

    swap: bool = False  # the axes
    mirror: bool = False  # left to right
    upend: bool = False  # top to bottom

    def size(self, before: tuple[int, int]) -> tuple[int, int]:
        return (before[1], before[0]) if self.swap else before

    def boxes(self, corners: np.ndarray, size_before: tuple[int, int]) -> np.ndarray:
        """`corners` is (N, 4)."""
        width, height = self.size(size_before)
        turned = boxes.transpose(corners) if self.swap else corners
        turned = boxes.mirror(turned, width) if self.mirror else turned
        return boxes.upend(turned, height) if self.upend else turned

    def pixels(self, picture: np.ndarray) -> np.ndarray:
        turned = cv2.transpose(picture) if self.swap else picture
        turned = cv2.flip(turned, 1) if self.mirror else turned
        return cv2.flip(turned, 0) if self.upend else turned
