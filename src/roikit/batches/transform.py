"""One image's resizing and augmentation."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from roikit import boxes
from roikit.images.orientation import Orientation
from roikit.images.resizing import Size, fitted_size, resize
from roikit.settings.data import BatchSettings

OBJECT_CROP_PROBABILITY = 0.875  # the other crops supply background far from every object


@dataclass(frozen=True)
class Transform:
    """Reorient, resize, crop, scale brightness. Cheap to sample; applies to pixels and boxes."""

    source_size: Size
    orientation: Orientation
    resized_size: Size  # before cropping
    crop_origin: tuple[int, int]  # left, top
    output_size: Size
    brightness: float
    is_flipped: bool  # by the left-right flip, and not just by a turn

    @classmethod
    def sample(
        cls,
        source_size: Size,
        ground_truth: tuple[np.ndarray, np.ndarray],
        short_side: int,
        settings: BatchSettings,
        rng: np.random.Generator,
    ) -> "Transform":
        """A random transform for an image whose `ground_truth` is (G, 4) boxes and (G,) labels."""
        enabled = [settings.flip, settings.vertical_flip, *[settings.quarter_turns] * 2]
        flip_x, flip_y, rotate_90, rotate_180 = ((rng.random(4) < 0.5) & enabled).tolist()
        # 90° is a transpose and a flip in x; 180° is a flip in both x and y.
        orientation = Orientation(rotate_90, flip_x ^ rotate_90 ^ rotate_180, flip_y ^ rotate_180)
        brightness = 1 + settings.brightness * rng.uniform(-1, 1)
        size = fitted_size(orientation.apply_size(source_size), short_side, settings.max_size)
        transform = cls(source_size, orientation, size, (0, 0), size, brightness, flip_x)
        if settings.crop:
            return transform._with_random_crop(settings.crop, *ground_truth, rng)
        return transform

    @property
    def scale(self) -> tuple[float, float]:
        """The resize factors along x and y. Rounding the size makes them differ slightly."""
        width, height = self.orientation.apply_size(self.source_size)
        return self.resized_size[0] / width, self.resized_size[1] / height

    def apply_boxes(self, source_boxes: np.ndarray) -> np.ndarray:
        """(N, 4) boxes on the source image -> (N, 4) float32 boxes on the output, unclipped."""
        oriented = self.orientation.apply_boxes(source_boxes, self.source_size)
        resized = oriented * (*self.scale, *self.scale)
        return np.asarray(resized - (*self.crop_origin, *self.crop_origin), np.float32)

    def source_fractions(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) points x, y on the output -> where they lie on the source, from 0 to 1."""
        fractions = (points + self.crop_origin) / self.resized_size
        is_reversed = [self.orientation.flip_x, self.orientation.flip_y]
        fractions = np.where(is_reversed, 1 - fractions, fractions)
        return fractions[..., ::-1] if self.orientation.transpose else fractions

    def clip_to_crop(self, unclipped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N, 4) output boxes clipped to the crop, and the (N,) visible fraction of each."""
        if self.output_size == self.resized_size:
            return unclipped, np.ones(len(unclipped))
        clipped = boxes.clip(unclipped, *self.output_size)
        return clipped, boxes.area(clipped) / boxes.area(unclipped).clip(min=1e-12)

    def apply_image(self, image: np.ndarray, out: np.ndarray) -> None:
        """Writes the transformed image into the top left of (H, W, 3) `out`; zeroes the rest."""
        (left, top), (width, height) = self.crop_origin, self.output_size
        unpadded = out[:height, :width]
        image = self.orientation.apply_image(image)
        if self.output_size == self.resized_size:
            resize(image, self.output_size, out=unpadded)
        else:
            unpadded[:] = resize(image, self.resized_size)[top : top + height, left : left + width]
        if self.brightness != 1:
            cv2.convertScaleAbs(unpadded, unpadded, self.brightness)
        out[height:] = 0
        out[:height, width:] = 0

    def _with_random_crop(
        self, side: int, gt_boxes: np.ndarray, gt_labels: np.ndarray, rng: np.random.Generator
    ) -> "Transform":
        """A copy with a crop that usually contains a random object, and otherwise lies anywhere."""
        size = np.minimum(self.resized_size, side)
        min_origin, max_origin = np.zeros(2), self.resized_size - size
        if len(gt_boxes) and rng.random() < OBJECT_CROP_PROBABILITY:
            # The class is drawn first, or a common class would crowd out a rare one.
            class_boxes = gt_boxes[gt_labels == rng.choice(np.unique(gt_labels))]
            box = self.apply_boxes(class_boxes[rng.integers(len(class_boxes), size=1)])[0]
            bounds = np.sort([box[2:] - size, box[:2]], axis=0)
            min_origin, max_origin = bounds.clip(0, max_origin)
        left, top = rng.uniform(min_origin, max_origin).round().astype(int).tolist()
        return replace(self, crop_origin=(left, top), output_size=(int(size[0]), int(size[1])))
