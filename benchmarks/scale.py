"""Time and memory at the sizes of PASCAL VOC and COCO. Each figure is a new process's."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import roikit
from benchmarks.synthetic import proposals_near, write_coco
from benchmarks.timing import alone, peak_mb, private_mb
from roikit import fitting
from roikit.checks.dataset_check import check_dataset
from roikit.checks.scan import ScannedDataset
from roikit.datasets import open_dataset
from roikit.settings.data import SourceSettings
from roikit.settings.training import Settings


def measured(work: Callable[..., object], *arguments: Any) -> tuple[float, float]:
    """Seconds, and the peak megabytes of the whole process."""
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began, peak_mb()


def show(name: str, work: Callable[..., object], *arguments: Any) -> tuple[float, float]:
    seconds, megabytes = alone(measured, work, *arguments)
    print(f"  {name}: {seconds:.2f} s, {megabytes:.0f} MB", flush=True)
    return seconds, megabytes


def write_raw_proposals(folder: Path, file: Path) -> None:
    with file.open("wb") as out:
        for boxes in proposals_near(roikit.load(folder)):
            out.write(boxes.tobytes())


def build(folder: Path, raw: Path) -> None:
    db = roikit.load(folder)
    with raw.open("rb") as file:
        db = db.with_proposals(np.fromfile(file, np.float32, 8000).reshape(-1, 4) for _ in db.paths)
    assert roikit.Batches(db, normalise_targets="empirical").target_stds is not None


def store(folder: Path, file: Path) -> None:
    db = roikit.load(folder)
    db.with_proposals(proposals_near(db)).save_proposals(file)


def reopen(folder: Path, file: Path) -> roikit.RoiDB:
    return roikit.load(folder).with_proposals(file)


def flow(folder: Path, file: Path) -> float:
    batches = itertools.islice(roikit.Batches(reopen(folder, file), scales=(600,)), 3000)
    return max(private_mb() for _ in batches)


def check(folder: Path) -> None:
    def plan(train: ScannedDataset, has_val: bool) -> Settings:
        return fitting.resolve(train.db, {"preset": "dino"})

    assert not check_dataset(open_dataset(folder, SourceSettings()), None, plan).errors


def voc_sized(_: Path, scratch: Path) -> None:
    """5,011 images with 2,000 proposals each"""
    folder = scratch / "data"
    write_coco(folder, images=5011, boxes=12608, classes=20)
    alone(write_raw_proposals, folder, scratch / "raw")
    show("matched, with target statistics", build, folder, scratch / "raw")
    alone(store, folder, scratch / "stored")
    show("reopened", reopen, folder, scratch / "stored")


def coco_sized(_: Path, scratch: Path) -> None:
    """118,000 images with 860,000 boxes in one JSON file, beside a tenth of that"""
    figures = []
    for images in (11_800, 118_000):
        folder = scratch / str(images)
        alone(write_coco, folder, images, images * 860 // 118, 80)
        figures.append(show(f"{images:,} loaded and checked", check, folder))
        show(f"{images:,} opened from the cache", roikit.load, folder)
    slower, larger = np.divide(figures[1], figures[0])
    print(f"  growth: {slower:.1f} times the time, {larger:.1f} times the memory")
    alone(store, folder, scratch / "stored")
    megabytes = alone(flow, folder, scratch / "stored")
    print(f"  batches with 2,000 proposals an image: {megabytes:.0f} MB of private memory at most")


PARTS = (voc_sized, coco_sized)
