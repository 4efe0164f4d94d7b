"""Searching an image at the scale that the model learnt, in as few passes as that takes.

An ordinary image takes one. A much larger or smaller one may be the usual view at another
resolution, which that pass suits, or else a wide scene or a cut-out. The detections tell which.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from roikit import boxes, images
from roikit.detections import Detections, Source
from roikit.images import Size
from roikit.inference import tiles
from roikit.inference.backend import Backend, Suppression, thresholds
from roikit.roidb import RoiDB
from roikit.utils import console, limits

_SCALE_TOLERANCE = 1.5  # beyond the training images' scales, a model starts to miss objects
_SURE_SCORES = (0.3, 0.7)  # a threshold beyond these was set for recall or precision alone
_USUAL_SIZE = 0.7  # of the typical object; the same view shows objects at least this large
_AMPLE_EVIDENCE = 2  # two sure detections, or more that are less sure
_PROBES = 4  # tiles that are tried where the evidence is slighter
_CROWD_TILE, _CROWD_GAIN = 0.6, 1.1  # each round's tiles against the last's; the gain that counts
_CROWD_SCORE = 0.3  # under a lower threshold, any image would seem crowded
_NOTHING = Detections(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64))

Input = tuple[Source, np.ndarray]  # with its (H, W, 3) uint8 pixels
Load = Callable[[], np.ndarray]  # gives those, which a dataset's images seldom need twice


class Search:
    """A backend's detections down to the lowest score, with no limit on their number.

    A `tile` side replaces the search by such tiles, and 0 by a single pass.
    """

    def __init__(
        self,
        backend: Backend,
        nms_iou: float | None = None,
        tile: int | None = None,
        max_tiles: float = math.inf,
    ) -> None:
        self.backend, self.classes, self.provenance = backend, backend.classes, backend.provenance
        self._tile, self._max_tiles = tile, max_tiles
        nms_iou = backend.suppression.nms_iou if nms_iou is None else nms_iou
        self._unlimited = Suppression(nms_iou, limits.OBJECTS_PER_IMAGE)
        self._thresholds = tiles.Thresholds(
            float(np.clip(backend.min_score, *_SURE_SCORES)), nms_iou
        )

    def detect(self, inputs: Iterable[Input]) -> Iterator[tuple[Detections, np.ndarray]]:
        """Each image's detections, with its pixels. A video keeps to a view that a frame shows."""
        waiting: deque[Input] = deque()  # the backend may read ahead

        def all_pixels() -> Iterator[np.ndarray]:
            for source, pixels in inputs:
                waiting.append((source, pixels))
                yield pixels

        is_usual_view = False
        for first in self.backend.detect(all_pixels(), self._unlimited):
            source, pixels = waiting.popleft()
            found = self._refined(first, _size(pixels), partial(np.asarray, pixels), is_usual_view)
            if source.frame is not None and found is first:
                is_usual_view = is_usual_view or self._evidence_of_view(first, _size(pixels)) > 0.5
            yield replace(found, classes=self.classes, source=source), pixels

    def detect_dataset(self, db: RoiDB) -> Iterator[Detections]:
        """Each image's detections to score: `max_detections`, and any more over the threshold."""
        min_scores = thresholds(self.backend)
        for row, found in enumerate(self.backend.detect_dataset(db, self._unlimited)):
            if not db.proposals:
                load = partial(db[row].image, self.backend.pixel_range)
                found = self._refined(found, db.size_of(row), load)
            is_kept = found.scores >= min_scores[found.labels]
            yield found[is_kept | (np.arange(len(found)) < self.backend.suppression.max_detections)]

    def _refined(
        self, first: Detections, size: Size, load: Load, is_usual_view: bool = False
    ) -> Detections:
        """The detections in an image, given those of the first pass over the whole of it."""
        if self._tile == 0:
            return first
        if self._tile and max(size) > self._tile:
            return self._in_tiles(first, load(), self._tile, canvas=None)
        if self.provenance.image_scales and not (self._tile or is_usual_view):
            least, usual, most = self.provenance.image_scales
            side = round(self.backend.size_limits[0] / usual)  # a square that gets the usual scale
            if self._scale(size) < least / _SCALE_TOLERANCE:
                while len(tiles.windows(size, (side, side))) > self._max_tiles:
                    side += side // 8
                if self._is_wide_scene(first, size, load, side):
                    return self._in_tiles(first, load(), side, canvas=(side, side))
            elif self._scale(size) > most * _SCALE_TOLERANCE:
                return self._as_cut_out_or_thumbnail(first, load(), side)
        return self._with_crowd(first, load)

    def _is_wide_scene(self, whole: Detections, size: Size, load: Load, side: int) -> bool:
        """Whether tiles find more than the whole image does, besides parts of its objects."""
        evidence = self._evidence_of_view(whole, size)
        if not 0 < evidence < _AMPLE_EVIDENCE:
            return evidence == 0
        windows = tiles.windows(size, (side, side))
        parts = np.array_split(windows, min(_PROBES, len(windows)))
        probes = np.array([part[len(part) // 2] for part in parts])
        by_probe, gains = self._in_windows(load(), probes, (side, side)), []
        for window, found in zip(probes, by_probe, strict=True):
            inside = boxes.coverage(self._sure(whole).boxes, found.boxes + window[[0, 1, 0, 1]])
            gains.append(self._evidence(found[inside.max(axis=0) < 0.5]))
        return bool(np.mean(gains) > evidence)

    def _as_cut_out_or_thumbnail(
        self, enlarged: Detections, pixels: np.ndarray, side: int
    ) -> Detections:
        """The detections with the higher mean score: in the enlarged or the unscaled image."""
        (found,) = self._in_windows(pixels, np.array([[0, 0, *_size(pixels)]]), (side, side))
        scores = [self._sure(candidate).scores for candidate in (enlarged, found)]
        enlarged_mean, unscaled_mean = (each.mean() if len(each) else 0 for each in scores)
        return found if unscaled_mean > enlarged_mean else enlarged

    def _in_tiles(
        self, whole: Detections, pixels: np.ndarray, side: int, canvas: Size | None
    ) -> Detections:
        windows, merging = tiles.windows(_size(pixels), (side, side)), self._thresholds
        if self.provenance.object_sides:
            largest = self.provenance.object_sides[-1] / self._scale((side, side))
            merging = merging._replace(largest_object=largest)
        by_tile = []
        found = console.track(self._in_windows(pixels, windows, canvas), "Tiles", len(windows))
        for (left, top, right, bottom), first in zip(windows, found, strict=True):
            load = partial(np.asarray, pixels[top:bottom, left:right])
            by_tile.append(self._with_crowd(first, load, canvas))
        return tiles.merge(whole, by_tile, windows, merging)

    def _with_crowd(self, found: Detections, load: Load, canvas: Size | None = None) -> Detections:
        """The detections, with more from ever smaller tiles if the proposals may have run out."""
        crowd, first = self.backend.suppression.max_detections / 2, found
        if self._count(found) <= crowd:
            return found
        pixels = load()
        for rounds in itertools.count(1):
            width, height = (math.ceil(side * _CROWD_TILE**rounds) for side in _size(pixels))
            windows = tiles.windows(_size(pixels), (width, height))
            if len(windows) > self._max_tiles:
                break
            by_tile = list(self._in_windows(pixels, windows, canvas or _size(pixels)))
            merged = tiles.merge(first, by_tile, windows, self._thresholds)
            if self._count(merged) < _CROWD_GAIN * self._count(found):
                return merged if rounds > 1 else first
            found = merged
            if max(map(self._count, by_tile)) <= crowd:
                break
        return found

    def _in_windows(
        self, pixels: np.ndarray, windows: np.ndarray, canvas: Size | None
    ) -> Iterator[Detections]:
        """The detections in each of (T, 4) windows. A `canvas` behind it sets its scale."""
        crops = [pixels[top:bottom, left:right] for left, top, right, bottom in windows]
        # A plain one holds nothing, like the margins of a slide or a map.
        has_detail = [bool((crop != crop[0, 0]).any()) for crop in crops]
        shown = (_padded(crop, canvas) for crop in itertools.compress(crops, has_detail))
        results = self.backend.detect(shown, self._unlimited)
        for crop, is_shown in zip(crops, has_detail, strict=True):
            found = next(results) if is_shown else _NOTHING
            clipped = boxes.clip(found.boxes, *_size(crop))
            yield replace(found, boxes=clipped)[boxes.area(clipped) > boxes.area(found.boxes) / 2]

    def _evidence_of_view(self, whole: Detections, size: Size) -> float:
        """The evidence of a pass over a whole image; 0 if its objects are smaller than usual."""
        if not (self._sure(whole) and self.provenance.object_sides):
            return 0
        sides = boxes.sides(self._sure(whole).boxes).max(axis=1) * self._scale(size)
        is_usual = np.median(sides) >= _USUAL_SIZE * self.provenance.object_sides[0]
        return self._evidence(whole) if is_usual else 0

    def _evidence(self, found: Detections) -> float:
        """The sum of the scores over the threshold, each rescaled to run from 0 there to 1."""
        threshold = self._thresholds.min_score
        return float((self._sure(found).scores - threshold).sum() / max(1 - threshold, 1e-6))

    def _sure(self, found: Detections) -> Detections:
        return found[found.scores >= self._thresholds.min_score]

    def _count(self, found: Detections) -> int:
        return int((self._sure(found).scores >= _CROWD_SCORE).sum())

    def _scale(self, size: Size) -> float:
        """The factor by which a pass resizes an image."""
        return max(images.fitted_size(size, *self.backend.size_limits)) / max(size)


def _size(pixels: np.ndarray) -> Size:
    return pixels.shape[1], pixels.shape[0]


def _padded(pixels: np.ndarray, canvas: Size | None) -> np.ndarray:
    """The image at the top left of a canvas, which has the colour of its edges."""
    width, height = np.maximum(canvas or 0, _size(pixels))
    if (width, height) == _size(pixels):
        return pixels
    padded = np.empty((height, width, 3), np.uint8)
    padded[:] = np.median(np.vstack([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
    padded[: len(pixels), : pixels.shape[1]] = pixels
    return padded
