"""Minibatches, beside the bare cost of their pixels and beside other loaders."""

import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg

import roikit
from benchmarks.synthetic import proposals_near
from benchmarks.timing import Work, race, report
from roikit.legacy import combined_roidb, install
from roikit.legacy.config import cfg
from roikit.legacy.layers.roi_data import RoIDataLayer

IMAGES = 600
PEER_IMAGES = 150  # fewer, as the peer is slower


def taking(batches: Iterable[Any], count: int) -> Work:
    stream = iter(batches)
    return lambda: all(next(stream) is not None for _ in range(count))


def ours(data: Path, count: int, with_proposals: bool = False) -> Work:
    db = roikit.load(data)
    db = db.with_proposals(proposals_near(db)) if with_proposals else db
    return taking(roikit.Batches(db, 2, scales=(600,), workers=2), count // 2)


def bare(data: Path, count: int, smoothly: bool = False) -> Work:
    """Each file decoded in full by the decoder that we use, and resized."""
    paths = list(itertools.islice(itertools.cycle(roikit.load(data).paths), count))
    threads = ThreadPoolExecutor(2)
    way = cv2.INTER_AREA if smoothly else cv2.INTER_LINEAR

    def load(path: str) -> None:
        cv2.resize(simplejpeg.decode_jpeg(Path(path).read_bytes()), (800, 600), interpolation=way)

    return lambda: list(threads.map(load, paths))


def torchvision(data: Path, workers: int, floats: bool) -> Work:
    from benchmarks import peers

    return taking(
        peers.endless(peers.Images(roikit.load(data), 600, floats), 2, workers), PEER_IMAGES // 2
    )


def batches(datasets: Path, _: Path) -> None:
    """Batches on bccd, short side 600, flips, 2 threads, no pixel cache: the rate, as a multiple"""
    bccd = datasets / "bccd"
    theirs = {
        f"{kind}, {workers} workers": partial(torchvision, bccd, workers, kind == "float32")
        for kind in ("float32", "uint8")
        for workers in (0, 1, 2)
    }
    loaders = {"ours": partial(ours, bccd, IMAGES), "rois": partial(ours, bccd, IMAGES, True)}
    seconds = race({**loaders, "bare": partial(bare, bccd, IMAGES), **theirs}, rounds=7)
    print(f"  {IMAGES / statistics.median(seconds['ours']):.0f} images/s")
    report("of bare decoding and resizing", seconds["ours"], seconds["bare"])
    for kind in ("float32", "uint8"):
        best = min(
            (name for name in theirs if kind in name),
            key=lambda name: statistics.median(seconds[name]),
        )
        report(
            f"of torchvision's DataLoader ({best})",
            seconds["ours"],
            [time * IMAGES / PEER_IMAGES for time in seconds[best]],
        )
    report("with 2,000 proposals an image, of the same without", seconds["rois"], seconds["ours"])


def photographs(datasets: Path, scratch: Path) -> None:
    """12-megapixel JPEGs to 600 px: times faster than decoding in full and then resizing"""
    rng = np.random.default_rng(0)
    for record in roikit.load(datasets / "bccd")[:8]:
        large = cv2.resize(record.image(), (4000, 3000), interpolation=cv2.INTER_CUBIC)
        grainy = cv2.add(large, rng.integers(0, 8, large.shape, np.uint8))  # as a sensor is
        cv2.imwrite(str(scratch / record.path.name), grainy, [cv2.IMWRITE_JPEG_QUALITY, 90])
        (scratch / f"{record.path.stem}.xml").write_text("<annotation/>")
    plain = {
        f"resizing {way}": partial(bare, scratch, 24, way == "by area")
        for way in ("by area", "bilinearly")
    }
    seconds = race({"ours": partial(ours, scratch, 240), **plain})
    megabytes = statistics.mean(path.stat().st_size for path in scratch.glob("*.jpg")) / 1e6
    print(f"  files of {megabytes:.1f} MB")
    for name in plain:
        report(name, [time / 10 for time in seconds["ours"]], seconds[name])


def blobs(data_dir: Path, layer: Callable[[list[Any]], Iterator[Any]]) -> Work:
    install()
    cfg.update(DATA_DIR=str(data_dir))
    cfg.TRAIN.update(HAS_RPN=True, IMS_PER_BATCH=1, PROPOSAL_METHOD="gt")
    return taking(layer(combined_roidb("voc_2007_trainval")[1]), 200)


def our_layer(roidb: list[Any]) -> Iterator[Any]:
    layer = RoIDataLayer(roidb, 4)
    while True:
        yield layer.forward()


def plain_layer(roidb: list[Any]) -> Iterator[Any]:
    """The originals' steps, one after another."""
    for entry in itertools.cycle(np.random.permutation(roidb)):
        image = cv2.imread(entry["image"])
        image = (image[:, ::-1] if entry["flipped"] else image).astype(np.float32)
        image -= cfg.PIXEL_MEANS
        scale = 600 / min(image.shape[:2])
        image = cv2.resize(image, None, fx=scale, fy=scale)
        blob = np.zeros((1, *image.shape), np.float32)
        blob[0] = image
        objects = np.column_stack([entry["boxes"] * scale, entry["gt_classes"]])
        yield np.ascontiguousarray(blob.transpose(0, 3, 1, 2)), objects.astype(np.float32)


def legacy_layer(datasets: Path, scratch: Path) -> None:
    """RoIDataLayer on bccd: times faster than the same blobs made plainly"""
    (scratch / "VOCdevkit2007").mkdir()
    (scratch / "VOCdevkit2007/VOC2007").symlink_to(datasets / "bccd")
    seconds = race(
        {layer.__name__: partial(blobs, scratch, layer) for layer in (our_layer, plain_layer)}
    )
    report("200 blobs", seconds["our_layer"], seconds["plain_layer"])


PARTS = (batches, photographs, legacy_layer)
