"""How one image is shown at one position of the stream: its size and its augmentation."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from roikit import boxes, images
from roikit.images import Size
from roikit.images.orientation import Orientation
from roikit.settings.data import BatchSettings

AIMED_CROPS = 0.875  # the rest teach the background that lies far from every object


@dataclass(frozen=True)
class View:
    """Orientation, resize, crop, recolour. The plan is cheap to make, and moves pixels and boxes alike."""

    source_size: Size
    turn: Orientation
    resized: Size  # of the whole turned image
    origin: tuple[int, int]  # of the window that is shown
    size: Size  # of that window
    brightness: float

    @classmethod
    def draw(
        cls,
        source_size: Size,
        objects: tuple[np.ndarray, np.ndarray],
        short_side: int,
        settings: BatchSettings,
        rng: np.random.Generator,
    ) -> "View":
        """`objects` are the (G, 4) boxes and (G,) labels that a crop may be aimed at."""
        mirror, upend, quarter, half = (rng.random(4) < 0.5).tolist()
        quarter, half = quarter and settings.quarter_turns, half and settings.quarter_turns
        turn = Orientation(
            swap=quarter,
            mirror=(mirror and settings.flip) ^ half ^ quarter,
            upend=(upend and settings.vertical_flip) ^ half,
        )
        brightness = 1 + settings.brightness * rng.uniform(-1, 1)
        size = images.fitted_size(turn.size(source_size), short_side, settings.max_size)
        whole = cls(source_size, turn, size, (0, 0), size, brightness)
        return whole._cropped(settings.crop, *objects, rng) if settings.crop else whole

    @property
    def scale(self) -> tuple[float, float]:
        """Factors along x and y. Rounding the size makes them differ slightly."""
        width, height = self.turn.size(self.source_size)
        return self.resized[0] / width, self.resized[1] / height

    def move(self, source_boxes: np.ndarray) -> np.ndarray:
        """(N, 4) boxes on the source image -> float32 boxes here, not yet cut to the window."""
        moved = self.turn.boxes(source_boxes, self.source_size) * (*self.scale, *self.scale)
        return np.asarray(moved - (*self.origin, *self.origin), np.float32)

    def paint(self, pixels: np.ndarray, canvas: np.ndarray) -> None:
        """Write this view of (h, w, 3) `pixels` into the top left of the (H, W, 3) `canvas`."""
        (left, top), (width, height) = self.origin, self.size
        shown = canvas[:height, :width]
        turned = self.turn.pixels(pixels)
        if self.size == self.resized:
            images.resize(turned, self.size, out=shown)
        else:
            shown[:] = images.resize(turned, self.resized)[top : top + height, left : left + width]
        if self.brightness != 1:
            cv2.convertScaleAbs(shown, shown, self.brightness)
        canvas[height:] = 0
        canvas[:height, width:] = 0

    def _cropped(
        self, side: int, objects: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> "View":
        """Any window that holds one object, drawn at random; or now and then any at all."""
        size = np.minimum(self.resized, side)
        first, last = np.zeros(2), self.resized - size
        if len(objects) and rng.random() < AIMED_CROPS:
            # The class is drawn first, or a rare one would hardly be seen among a common one.
            alike = objects[labels == rng.choice(np.unique(labels))]
            box = self.move(alike[rng.integers(len(alike), size=1)])[0]
            bounds = np.sort([box[2:] - size, box[:2]], axis=0)
            first, last = bounds.clip(0, last)
        left, top = rng.uniform(first, last).round().astype(int).tolist()
        return replace(self, origin=(left, top), size=(int(size[0]), int(size[1])))

    def cut(self, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N, 4) moved boxes cut to the window, and the (N,) share of each that is left."""
        if self.size == self.resized:
            return moved, np.ones(len(moved))
        inside = boxes.clip(moved, *self.size)
        return inside, boxes.area(inside) / boxes.area(moved).clip(min=1e-12)
