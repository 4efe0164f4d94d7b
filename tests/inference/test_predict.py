import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import roikit
from roikit import boxes
from roikit.detections import Detections
from roikit.inference import tiles

from support import random_detector, write_image


@pytest.fixture
def photos(tmp_path):
    for name in ("=1+1.jpg", "deep/007.png", "deep/é.jpg"):
        write_image(tmp_path / "photos" / name)
    return tmp_path / "photos"


@pytest.mark.parametrize("to", ["voc", "coco", "yolo", "labelme"])
def test_labels_load_again_and_are_never_replaced(cli, tiny_run, photos, to):
    command = ("predict", tiny_run, photos, "--min-score", 0, "--labels", to, "--out", photos)
    printed = json.loads(cli(*command, "--json")[1])
    db = roikit.load(photos)
    assert len(db) == len(printed) == 3
    for record, image in zip(db, printed, strict=True):
        names = [detection["class"] for detection in image["detections"]]
        corners = np.array([detection["box"] for detection in image["detections"]])
        assert str(record.path) == image["image"]
        assert [db.classes[label] for label in record.labels] == names
        assert record.boxes == pytest.approx(corners, abs=0.01)
    before = {file: file.read_bytes() for file in photos.rglob("*.*")}
    assert cli(*command, "--min-score", 1)[0] == 0
    assert all(file.read_bytes() == content for file, content in before.items())


def test_counts_stay_text_in_a_spreadsheet(cli, photos, tmp_path):
    detector = random_detector("fast", ("@cat", "1-2"), trunk="test_resnet")
    detector.save(tmp_path / "model.safetensors")
    flags = ("--csv", tmp_path / "n.csv", "--json", "--min-score", 0)
    _, out, _ = cli("predict", tmp_path, photos, *flags)
    header, *rows = csv.reader((tmp_path / "n.csv").read_text("utf-8-sig").splitlines())
    assert header == ["image", "'@cat", "'1-2"]
    assert [row[0] for row in rows] == ["'=1+1.jpg", "deep/007.png", "deep/é.jpg"]
    totals = [len(image["detections"]) for image in json.loads(out)]
    assert [int(first) + int(second) for _, first, second in rows] == totals


def perfect_detections(window, objects):
    """What a perfect detector finds in a window: any object, or part of one."""
    parts = boxes.clip(objects - np.tile(window[:2], 2), *boxes.sides(window))
    visible = boxes.area(parts) / boxes.area(objects)
    scores = (0.5 + visible / 2).astype("f4")
    return Detections(parts, scores, np.zeros(len(parts), int))[visible > 0]


@given(st.integers(0, 10**6), st.integers(200, 900), st.integers(10, 280))
def test_tiles_find_each_object_once(seed, tile, side):
    corners = np.array([(x, y) for x in range(0, 1500, 400) for y in range(0, 900, 400)], float)
    corners += np.random.default_rng(seed).uniform(0, 100, corners.shape)
    objects, windows = np.hstack([corners, corners + side]), tiles.windows((1600, 1200), tile)
    results = [perfect_detections(window, objects) for window in windows]
    merged = tiles.merge(results, windows, tile, nms_iou=0.5)
    assert len(merged) == len(objects)
    assert boxes.iou(objects, merged.boxes).max(axis=1).min() > 0.99


def test_tiles_are_detected_in_the_original_image_s_pixels(tiny_run):
    detector = roikit.Detector.load(tiny_run)
    pixels = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    whole, one_tile, tiled = (detector.predict(pixels, 0, tile) for tile in (None, 300, 96))
    assert np.array_equal(whole.boxes, one_tile.boxes)
    assert len(tiled) > len(whole)
    assert 250 < tiled.boxes[:, 2].max() <= 300


def test_next_labels_that_many_and_names_them(cli, tiny_run, photos):
    command = ("predict", tiny_run, photos, "--labels", "voc", "--out", photos, "--next", 2)
    chosen = [row["image"] for row in json.loads(cli(*command, "--json")[1])]
    assert len(chosen) == 2
    assert {Path(image).with_suffix(".xml") for image in chosen} == set(photos.rglob("*.xml"))
    (last,) = json.loads(cli(*command, "--json")[1])
    assert last["image"] not in chosen
