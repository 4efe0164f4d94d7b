"""Boxes and their labels, drawn on pictures."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from roikit.detections import Detections

Colour = tuple[int, int, int]

SMALLEST_SIDE = 480  # smaller pictures are enlarged, so that labels have room to be read
RED, GREEN, GREY = (255, 90, 90), (70, 230, 110), (170, 170, 170)
_GOLDEN_RATIO = 0.618034


def colour_of(label: int) -> Colour:
    """Light enough for black text, and far in hue from the labels next to it."""
    red, green, blue = colorsys.hsv_to_rgb((0.14 + label * _GOLDEN_RATIO) % 1, 0.62, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


class Marks(NamedTuple):
    """N boxes to draw, the last on top. A box with no text gets a thin line."""

    boxes: np.ndarray  # (N, 4)
    colours: Sequence[Colour]
    texts: Sequence[str]

    @classmethod
    def of_classes(cls, boxes: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> "Marks":
        return cls(boxes, [colour_of(k) for k in labels], [classes[k] for k in labels])

    @classmethod
    def plain(cls, boxes: np.ndarray, colour: Colour) -> "Marks":
        return cls(boxes, [colour] * len(boxes), [""] * len(boxes))

    def under(self, other: "Marks") -> "Marks":
        boxes = np.concatenate([self.boxes, other.boxes])
        return Marks(boxes, [*self.colours, *other.colours], [*self.texts, *other.texts])


def draw_detections(pixels: np.ndarray, found: Detections, classes: Sequence[str]) -> np.ndarray:
    worst_first = found[::-1]
    marks = Marks.of_classes(worst_first.boxes, worst_first.labels, classes)
    texts = [f"{name} {own:.2f}" for name, own in zip(marks.texts, worst_first.scores, strict=True)]
    return draw_boxes(pixels, marks._replace(texts=texts))


def draw_boxes(pixels: np.ndarray, marks: Marks, smallest_side: int = SMALLEST_SIDE) -> np.ndarray:
    """A copy of (H, W, 3) `pixels` with the marks on it."""
    boxes, colours, texts = marks
    picture = Image.fromarray(pixels)
    zoom = max(smallest_side / max(picture.size), 1)
    picture = picture.resize((round(picture.width * zoom), round(picture.height * zoom)))
    pen = ImageDraw.Draw(picture)
    font_size = max(max(picture.size) // 50, 12)
    corners = (boxes * zoom).tolist()
    for box, colour, text in zip(corners, colours, texts, strict=True):
        pen.rectangle(box, outline=colour, width=font_size // 6 if text else 1)
    for (left, top, _, _), colour, text in zip(corners, colours, texts, strict=True):
        if text.strip():
            width, height = pen.textlength(text, _font(font_size)) + 6, font_size * 1.3
            left, top = max(min(left, picture.width - width), 0), max(top - height, 0)
            pen.rectangle((left, top, left + width, top + height), fill=colour)
            pen.text((left + 3, top + height / 2), text, "black", _font(font_size), anchor="lm")
    return np.asarray(picture)


def contact_sheet(pictures: Sequence[np.ndarray], columns: int, gap: int = 6) -> np.ndarray:
    """Pictures in a grid, on white."""
    height = max(picture.shape[0] for picture in pictures) + gap
    width = max(picture.shape[1] for picture in pictures) + gap
    columns = min(columns, len(pictures))
    rows = -(-len(pictures) // columns)
    sheet = np.full((rows * height - gap, columns * width - gap, 3), 255, np.uint8)
    for place, picture in enumerate(pictures):
        top, left = place // columns * height, place % columns * width
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return sheet


@lru_cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size)
