"""Settings of the data half: how a dataset is read, and how it is served."""

from dataclasses import dataclass
from typing import Annotated, Literal

from roikit.settings.options import NOT_EMPTY, Count, Pixels, PositiveCount, Share, option

Format = Literal["voc", "coco", "yolo"]


@dataclass(frozen=True)
class SourceSettings:
    format: Format | None = option(None, "the label format, if the folder holds several")
    images: str | None = option(None, "the folder of images, if the layout is unusual")
    labels: str | None = option(None, "the folder or file of labels, if the layout is unusual")
    names: str | None = option(None, "the file of YOLO class names, if there are several or none")
    data_dir: str = option("data", "where classic names such as voc_2007_test are looked up")
    rename: tuple[str, ...] = option((), "OLD=NEW; classes given the same name are merged")
    drop: tuple[str, ...] = option((), "classes whose objects are removed")
    skip_bad: bool = option(False, "leave out images that have errors, instead of stopping")


@dataclass(frozen=True)
class BatchSettings:
    batch_size: PositiveCount = option(2, "images in one step")
    scales: Annotated[tuple[Pixels, ...], NOT_EMPTY] = option(
        (600,), "short sides to train at, one drawn for each batch"
    )
    max_size: Pixels = option(1000, "the longest side that a resized image may have")
    shuffle: bool = option(True, "serve each epoch in a new order")
    group_by_aspect: bool = option(True, "batch images of similar shape, to save padding")
    flip: bool = option(True, "mirror half of the images left to right")
    vertical_flip: bool = option(False, "flip half of the images top to bottom")
    quarter_turns: bool = option(False, "turn each image by 0, 90, 180 or 270 degrees")
    crop: Count = option(0, "show a window of this side, mostly on an object; 0 shows all")
    brightness: Share = option(0.0, "scale each image's brightness by up to this share")
