import csv
import json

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


@pytest.mark.parametrize("to", ["voc", "coco", "yolo"])
def test_labels_load_again_and_are_never_replaced(cli, tiny_run, photos, to):
    command = ("predict", tiny_run, photos, "--min-score", 0, "--labels", to, "--out", photos)
    printed = json.loads(cli(*command, "--json")[1])
    db = roikit.load(photos)
    assert len(db) == len(printed) == 3
    for record, own in zip(db, printed, strict=True):
        assert str(record.path) == own["image"]
        assert [db.classes[k] for k in record.labels] == [one["class"] for one in own["detections"]]
        assert record.boxes == pytest.approx(
            np.array([one["box"] for one in own["detections"]]), abs=0.01
        )
    status, _, err = cli(*command)
    assert (status, "label file exists" in err) == (1, True)


def test_counts_stay_text_in_a_spreadsheet(cli, photos, tmp_path):
    random_detector("fast", ("@cat", "1-2"), trunk="test_resnet").save(
        tmp_path / "model.safetensors"
    )
    out = cli("predict", tmp_path, photos, "--csv", tmp_path / "n.csv", "--json", "--min-score", 0)[
        1
    ]
    header, *rows = csv.reader((tmp_path / "n.csv").read_text("utf-8-sig").splitlines())
    assert header == ["image", "'@cat", "'1-2"]
    assert [row[0] for row in rows] == ["'=1+1.jpg", "deep/007.png", "deep/é.jpg"]
    assert [int(a) + int(b) for _, a, b in rows] == [
        len(own["detections"]) for own in json.loads(out)
    ]


def seen_in(window, objects):
    """What a perfect detector finds in a window: any object, or part of one."""
    parts = boxes.clip(objects - np.tile(window[:2], 2), *boxes.sides(window))
    shares = boxes.area(parts) / boxes.area(objects)
    return Detections(parts, (0.5 + shares / 2).astype("f4"), np.zeros(len(parts), int))[shares > 0]


@given(st.integers(0, 10**6), st.integers(200, 900), st.integers(10, 280))
def test_tiles_find_each_object_once(seed, tile, side):
    corners = np.array([(x, y) for x in range(0, 1500, 400) for y in range(0, 900, 400)], float)
    corners += np.random.default_rng(seed).uniform(0, 100, corners.shape)
    objects, regions = np.hstack([corners, corners + side]), tiles.windows((1600, 1200), tile)
    found = tiles.merge([seen_in(own, objects) for own in regions], regions, tile, nms_iou=0.5)
    assert len(found) == len(objects)
    assert boxes.iou(objects, found.boxes).max(axis=1).min() > 0.99


def test_tiles_are_detected_in_the_image_s_own_pixels(tiny_run):
    detector, pixels = (
        roikit.Detector.load(tiny_run),
        np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8),
    )
    whole, one_tile, tiled = (detector.predict(pixels, 0, tile) for tile in (None, 300, 96))
    assert np.array_equal(whole.boxes, one_tile.boxes)
    assert len(tiled) > len(whole)
    assert 250 < tiled.boxes[:, 2].max() <= 300
