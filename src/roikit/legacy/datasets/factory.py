"""Image databases by name. Register your own in `__sets`."""

from collections.abc import Callable
from functools import partial

from roikit.legacy.config import UnknownNameError
from roikit.legacy.datasets.coco import coco
from roikit.legacy.datasets.imdb import imdb
from roikit.legacy.datasets.pascal_voc import pascal_voc

_COCO_SPLITS = {
    "2014": ("train", "val", "minival", "valminusminival", "trainval"),
    "2015": ("test", "test-dev"),
}

__sets: dict[str, Callable[[], imdb]] = {
    f"voc_{year}_{split}{suffix}": partial(pascal_voc, split, year, use_diff=bool(suffix))
    for year in ("2007", "2012")
    for split in ("train", "val", "trainval", "test")
    for suffix in ("", "_diff")
}
__sets |= {
    f"coco_{year}_{split}": partial(coco, split, year)
    for year, splits in _COCO_SPLITS.items()
    for split in splits
}


def get_imdb(name: str) -> imdb:
    if name not in __sets:
        raise UnknownNameError(f"Unknown dataset: {name}; register it in datasets.factory.__sets")
    return __sets[name]()


def list_imdbs() -> list[str]:
    return list(__sets)
