"""The upright box around a polygon, a turned rectangle or an ellipse. Angles are clockwise."""

import math
from collections.abc import Sequence

from roikit.datasets.annotations import Corners
from roikit.datasets.formats.base import parse_number
from roikit.settings.data import BoxFormat

Point = tuple[float, float]


def parse_points(points: object) -> list[Point]:
    """The points of a list of [x, y] pairs. Raises `ValueError` for anything else."""
    pairs = points if isinstance(points, list) else []
    if not pairs or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"points must be a list of x, y pairs, but is {points!r:.60}")
    return [(parse_number(x, "a point's x"), parse_number(y, "a point's y")) for x, y in pairs]


def to_corners(values: Sequence[float], box_format: BoxFormat) -> Corners:
    x, y, third, fourth = values
    if box_format == "xywh":
        return x, y, x + third, y + fourth
    if box_format == "cxcywh":
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
    return x, y, third, fourth


def around_points(points: Sequence[Point]) -> Corners:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def around_rotated(box: Corners, degrees: float, pivot: Point | None = None) -> Corners:
    """The box around `box` once it is turned about `pivot`, by default its centre."""
    if degrees % 360 == 0:
        return box
    x1, y1, x2, y2 = box
    pivot_x, pivot_y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - pivot_x, y - pivot_y) for x in (x1, x2) for y in (y1, y2)]
    turned = [(pivot_x + x * cos - y * sin, pivot_y + x * sin + y * cos) for x, y in offsets]
    return around_points(turned)


def around_ellipse(centre: Point, radius_x: float, radius_y: float, degrees: float = 0) -> Corners:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    width = 2 * math.hypot(radius_x * cos, radius_y * sin)
    height = 2 * math.hypot(radius_x * sin, radius_y * cos)
    return to_corners((*centre, width, height), "cxcywh")
