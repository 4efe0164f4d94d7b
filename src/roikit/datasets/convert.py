"""A clean copy of a dataset, in any of the three formats."""

import itertools
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import yaml

from roikit import boxes, images
from roikit.datasets import write
from roikit.datasets.dataset import Dataset
from roikit.datasets.discovery import splits
from roikit.datasets.discovery.finder import fold
from roikit.datasets.discovery.split_names import role
from roikit.errors import DataError
from roikit.roidb import RoiDB, class_names
from roikit.settings.data import Format
from roikit.utils.console import track
from roikit.utils.files import as_file_name, write_text

_REST = "other"  # the images that are in no split


def tables_of(dataset: Dataset, split: str | None) -> dict[str, RoiDB]:
    """By split, with the images in none under `_REST`. A trainval that adds nothing is left out."""
    if split:
        return {role(split) or _REST: dataset.load(split)}
    every, tables = dataset.load(None), {}
    placed: set[str] = set()
    for name in ("train", "val", "trainval", "test"):
        if splits.matching(name, dataset.splits) and dataset.read(name).db:
            db = dataset.load(name)
            if name != "trainval" or set(db.paths) != placed:
                tables[name] = db
            placed.update(db.paths)
    rest = every[np.array([path not in placed for path in every.paths])]
    return tables | {_REST: rest} if rest else tables


def convert(tables: Mapping[str, RoiDB], out: Path, to: Format) -> list[str]:
    """Write the copy, and return what it could not hold."""
    if out.exists() and any(out.iterdir()):
        raise DataError.of("not-empty", out, "this folder is not empty; choose a new one")
    file_names = _file_names(path for db in tables.values() for path in db.paths)
    writer = {"voc": _write_voc, "coco": _write_coco, "yolo": _write_yolo}[to]
    for split, db in tables.items():
        subfolder = "" if list(tables) == [_REST] else split
        folder = out / "JPEGImages" if to == "voc" else out / "images" / subfolder
        folder.mkdir(parents=True, exist_ok=True)
        for path in track(db.paths, "Copying images"):
            shutil.copyfile(path, folder / file_names[path])
        writer(db, [Path(file_names[path]) for path in db.paths], out, subfolder)
    if to == "yolo":
        _write_yaml(tables, out)
    if to == "voc" and tables.keys() & {"train", "val", "trainval"} == {"train", "val"}:
        both = tables["train"].paths + tables["val"].paths  # what a devkit's users train on
        _write_list(out, "trainval", (Path(file_names[path]) for path in dict.fromkeys(both)))
    return _losses(tables, file_names, to)


def _file_names(paths: Iterable[str]) -> dict[str, str]:
    """Plain names with distinct stems. They come from the files, never from the annotations."""
    chosen: dict[str, str] = {}
    taken: set[str] = set()
    for path in dict.fromkeys(paths):
        stem, suffix = os.path.splitext(as_file_name(os.path.basename(path)))
        stem = stem.strip() or "image"
        options = itertools.chain([stem], (f"{stem}-{count}" for count in itertools.count(2)))
        free = next(option for option in options if fold(option) not in taken)
        taken.add(fold(free))
        chosen[path] = free + suffix
    return chosen


def _write_voc(db: RoiDB, files: list[Path], out: Path, split: str) -> None:
    (out / "Annotations").mkdir(exist_ok=True)
    for row, (file, (width, height)) in enumerate(zip(files, db.sizes.tolist(), strict=True)):
        xml = write.voc_xml(file.name, (width, height), write.labels_of(db, row))
        (out / "Annotations" / f"{file.stem}.xml").write_bytes(xml)
    if role(split):
        _write_list(out, split, files)


def _write_list(out: Path, split: str, files: Iterable[Path]) -> None:
    write_text(out / f"ImageSets/Main/{split}.txt", "".join(f"{own.stem}\n" for own in files))


def _write_coco(db: RoiDB, files: list[Path], out: Path, split: str) -> None:
    name = f"instances_{split}.json" if split else "instances.json"
    write_text(out / "annotations" / name, write.coco_json(db, [file.name for file in files]))


def _write_yolo(db: RoiDB, files: list[Path], out: Path, split: str) -> None:
    (out / "labels" / split).mkdir(parents=True, exist_ok=True)
    for row, (file, (width, height)) in enumerate(zip(files, db.sizes.tolist(), strict=True)):
        text = write.yolo_text((width, height), write.labels_of(db, row), db.classes)
        (out / "labels" / split / f"{file.stem}.txt").write_text(text, encoding="utf-8")


def _write_yaml(tables: Mapping[str, RoiDB], out: Path) -> None:
    folders = {split: f"images/{split}" for split in tables if role(split)}
    classes = dict(enumerate(next(iter(tables.values())).classes))
    text = yaml.safe_dump({**folders, "names": classes}, allow_unicode=True, sort_keys=False)
    write_text(out / "data.yaml", text)


def _losses(tables: Mapping[str, RoiDB], file_names: Mapping[str, str], to: Format) -> list[str]:
    first, *others = tables.values()
    db = sum(others, first)
    db = db[np.unique(db.paths, return_index=True)[1]]
    objects = db.objects
    used = sorted((db.classes[label] for label in np.unique(objects.labels)), key=class_names.key)
    own_areas = ~np.isclose(objects.areas, boxes.area(objects.boxes), rtol=1e-3)
    counts = {
        "voc": {
            "crowd objects become difficult ones": objects.crowd.sum(),
            "boxes thinner than a pixel are widened": (boxes.sides(objects.boxes) < 1).any(1).sum(),
            "classes with no objects are left out": len(db.classes) - len(used),
            "classes will be read in alphabetical order": len(used) * (used != list(db.classes)),
            "mask areas are left out": own_areas.sum(),
        },
        "coco": {
            "difficult flags are kept in a field that only roikit reads": objects.difficult.sum()
        },
        "yolo": {
            "crowd objects become ordinary ones": objects.crowd.sum(),
            "difficult objects become ordinary ones": objects.difficult.sum(),
            "mask areas are left out": own_areas.sum(),
        },
    }[to]
    losses = [f"{to.upper()} cannot hold all: {n} {what}" for what, n in counts.items() if n]
    if renamed := sum(os.path.basename(path) != name for path, name in file_names.items()):
        losses.append(f"{renamed} images are renamed, so that each has a plain name of its own")
    if turned := sum(images.read_header(path).orientation != 1 for path in file_names):
        losses.append(f"{turned} images keep their EXIF rotation; boxes are on the upright picture")
    return losses
