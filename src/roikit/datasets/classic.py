"""The originals' dataset names, such as voc_2007_trainval+voc_2012_trainval."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from roikit.roidb import class_names
from roikit.utils.files import StrPath

PASCAL_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)

_NAME = re.compile(r"(voc|coco)_(\d{4})_([\w-]+?)(_diff)?")
_COCO_IMAGE_SETS = {"minival": "val", "valminusminival": "val", "test-dev": "test"}


@dataclass(frozen=True)
class ClassicName:
    family: str
    year: str
    split: str
    keeps_difficult: bool = False

    def labels(self, data_dir: StrPath) -> Path:
        if self.family == "voc":
            return Path(data_dir, f"VOCdevkit{self.year}", f"VOC{self.year}")
        kind = "image_info" if self.split.startswith("test") else "instances"
        return Path(data_dir, "coco", "annotations", f"{kind}_{self.split}{self.year}.json")

    def coco_images(self, data_dir: StrPath) -> Path:
        image_set = _COCO_IMAGE_SETS.get(self.split, self.split)
        return Path(data_dir, "coco", "images", f"{image_set}{self.year}")


def parse(text: str) -> list[ClassicName]:
    """The names joined by plus signs; none if `text` is anything else."""
    found = [_NAME.fullmatch(part) for part in text.split("+")]
    parsed = [ClassicName(own[1], own[2], own[3], bool(own[4])) for own in found if own]
    return parsed if all(found) else []


def voc_classes(found: Iterable[str]) -> tuple[str, ...]:
    """PASCAL's twenty if a devkit uses no others, or else its own, lower-cased and sorted."""
    used = {name.lower() for name in class_names.union(found)}
    return PASCAL_CLASSES if used <= set(PASCAL_CLASSES) else tuple(sorted(used))
