"""A detector's output for one image."""

import io
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from roikit.errors import RoikitError
from roikit.viz import drawing

if TYPE_CHECKING:
    import supervision
    from PIL import Image


class Source(Protocol):
    """The image or video frame that was detected in."""

    @property
    def path(self) -> Path | None: ...
    @property
    def frame(self) -> int | None: ...
    @property
    def time(self) -> float | None: ...
    def pixels(self) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Detections:
    """N detections as numpy arrays, in the original image's pixels, best score first."""

    boxes: np.ndarray  # (N, 4) x1, y1, x2, y2
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,) indices into `classes`
    classes: tuple[str, ...] = ()
    ids: np.ndarray | None = None  # (N,) of tracked objects, from 1
    source: Source | None = field(default=None, repr=False)  # internal

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Detections":
        ids = None if self.ids is None else self.ids[rows]
        boxes, scores, labels = self.boxes[rows], self.scores[rows], self.labels[rows]
        return replace(self, boxes=boxes, scores=scores, labels=labels, ids=ids)

    @property
    def names(self) -> list[str]:
        """Each detection's class name; or its label as text, if there are no `classes`."""
        return [self.classes[label] if self.classes else str(label) for label in self.labels]

    @property
    def path(self) -> Path | None:
        """The image or video file, if the pixels came from one."""
        return self.source.path if self.source else None

    @property
    def frame(self) -> int | None:
        """The number of the video frame, from 0."""
        return self.source.frame if self.source else None

    @property
    def time(self) -> float | None:
        """Seconds from the video's first frame."""
        return self.source.time if self.source else None

    def table(self) -> list[dict[str, Any]]:
        """A row for each detection, with class, score, x1, y1, x2, y2 and any id."""
        columns = {"class": self.names, "score": self.scores.tolist()}
        columns |= zip(("x1", "y1", "x2", "y2"), self.boxes.T.tolist(), strict=True)
        if self.ids is not None:
            columns["id"] = self.ids.tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def __str__(self) -> str:
        width = max(map(len, ["class", *self.names]))
        lines = [f"{'class':<{width}}  score      x1      y1      x2      y2"]
        for name, score, box in zip(self.names, self.scores, self.boxes, strict=True):
            lines.append(f"{name:<{width}}  {score:5.3f}" + "".join(f"{x:8.1f}" for x in box))
        return "\n".join(lines)

    def plot(self, image: np.ndarray | None = None) -> "Image.Image":
        """The source image, or these (H, W, 3) uint8 pixels, with the detections drawn on it."""
        if image is None:
            if self.source is None:
                raise RoikitError("these detections have no image; give plot() the pixels")
            image = self.source.pixels()
        return drawing.drawn_image(np.asarray(image), self.overlay())

    def overlay(self) -> drawing.Overlay:
        """The boxes, colours and captions to draw, with the best on top. It is internal."""
        names = self.names
        if self.ids is not None:
            names = [f"{name} #{id}" for name, id in zip(names, self.ids, strict=True)]
        texts = [f"{name} {score:.2f}" for name, score in zip(names, self.scores, strict=True)]
        colours = list(map(drawing.class_colour, self.labels))
        return drawing.Overlay(self.boxes[::-1], colours[::-1], texts[::-1])

    def to_supervision(self) -> "supervision.Detections":
        """The same detections for the supervision library, with their names and ids."""
        import supervision

        return supervision.Detections(
            xyxy=self.boxes,
            confidence=self.scores,
            class_id=self.labels,
            tracker_id=self.ids,
            data={"class_name": np.array(self.names, dtype=str)},
        )

    def _repr_jpeg_(self) -> bytes | None:
        """The JPEG that a notebook shows."""
        if self.source is None:
            return None
        encoded = io.BytesIO()
        self.plot().save(encoded, "JPEG", quality=90)
        return encoded.getvalue()
