import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import roikit
from roikit import images
from roikit.images import decoding, depth

from support import CAT, TINY, TINY_DINO, tensors, voc_text, write_text

ENCODINGS = {  # of 8-bit values, exactly reversible
    "thermal.png": lambda grey: (7000 + 4 * grey).astype(np.uint16),
    "xray.tif": lambda grey: (16 * grey).astype(np.uint16),
    "kelvin.tif": lambda grey: (grey / 8 - 10).astype(np.float32),
    "colour.png": lambda grey: np.dstack([300 + 2 * grey] * 3).astype(np.uint16),
}


def scene(number):
    grey = np.random.default_rng(number).integers(0, 200, (64, 96))
    grey[8:30, 10:40] = 255
    return grey


def write_dataset(folder, name, encode):
    for number in range(4):
        write_text(folder / f"{number}{name[:-4]}.xml", voc_text([CAT]))
        cv2.imwrite(str(folder / f"{number}{name}"), encode(scene(number)))
    return roikit.load(folder)


@pytest.fixture
def plain(tmp_path):
    return write_dataset(tmp_path / "plain", "plain.png", np.uint8)


@pytest.mark.parametrize("name", ENCODINGS)
def test_deep_images_give_the_batches_of_their_8_bit_versions(tmp_path, plain, name):
    deep = write_dataset(tmp_path / "deep", name, ENCODINGS[name])
    assert np.array_equal(roikit.Batches(deep)[0].images, roikit.Batches(plain)[0].images)


@pytest.mark.parametrize("settings", [TINY, TINY_DINO], ids=["plain", "cached features"])
def test_the_model_keeps_the_scaling_that_it_trained_with(tmp_path, plain, settings):
    deep = write_dataset(tmp_path / "deep", "thermal.png", ENCODINGS["thermal.png"])
    for db, run in ((plain, "a"), (deep, "b")):
        roikit.train(db, db, tmp_path / run, steps=2, **settings)
    expected, actual = tensors(tmp_path / "a"), tensors(tmp_path / "b")
    assert torch.equal(actual["rpn.conv.weight"], expected["rpn.conv.weight"])

    detector, file = roikit.Detector.load(tmp_path / "b"), deep[0].path
    values = ENCODINGS["thermal.png"](scene(0))
    sources = [plain[0].path, file, file.read_bytes(), Image.open(file), values]
    first, *others = detector.predict(sources, min_score=0)
    assert len(first) > 0
    assert all(np.array_equal(first.scores, other.scores) for other in others)


def test_colour_keeps_its_order(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((4, 4, 3), (100, 150, 355), np.uint16))  # BGR
    assert images.decode(tmp_path / "a.png", pixel_range=(100, 355))[0, 0].tolist() == [255, 50, 0]


def test_dead_and_missing_pixels_do_not_set_the_range():
    values = np.random.default_rng(0).uniform(20, 30, (200, 200))
    values[:50], values[50:90], values[100, :5] = np.nan, -3.4e38, 9999
    assert depth.fitted_range([values]) == pytest.approx((20, 30), abs=0.1)
    assert depth.to_8_bits(values, (20, 30))[[0, 50, 100], 0, 0].tolist() == [0, 0, 255]


def test_a_model_with_no_range_scales_as_before_and_warns(tmp_path, tiny_run, capsys):
    deep = write_dataset(tmp_path, "thermal.png", ENCODINGS["thermal.png"])
    decoding._warn_about_collapse.cache_clear()
    result = roikit.Detector.load(tiny_run).predict(deep[0].path)
    assert "only a few greys" in capsys.readouterr().err
    assert np.array_equal(result.source.pixels()[..., 0], ENCODINGS["thermal.png"](scene(0)) >> 8)


@pytest.mark.parametrize("fill", [0, -9999, 65535])
def test_a_border_of_fill_values_does_not_set_the_range(fill):
    values = np.pad(7000 + 4 * scene(0), 5, constant_values=fill)
    assert depth.fitted_range([values]) == (7000, 8020)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_deep_colour_is_whole_in_any_container_and_through_pil(tmp_path, name):
    cv2.imwrite(file := str(tmp_path / name), ENCODINGS["colour.png"](scene(0)))
    pixel_range = images.fitted_pixel_range([*["other.jpg"] * 500, file])
    assert np.array_equal(images.from_pil(Image.open(file), pixel_range)[..., 0], scene(0))
