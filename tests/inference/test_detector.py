import numpy as np
import pytest
from PIL import Image

import roikit
from roikit.utils.archive import file_metadata, save_arrays


@pytest.fixture(scope="module")
def detector(tiny_run):
    return roikit.Detector.load(tiny_run)


def test_paths_arrays_and_pil_images_give_the_same_result(detector, shapes):
    record = roikit.load(shapes)[0]
    pixels = record.image()
    first, *others = detector.predict([record.path, pixels, Image.fromarray(pixels)], min_score=0)
    assert len(first) > 0
    assert all(np.array_equal(first.boxes, other.boxes) for other in others)
    assert np.array_equal(detector.predict(str(record.path), min_score=0).scores, first.scores)
    assert first.scores.tolist() == sorted(first.scores, reverse=True)


def test_boxes_are_in_the_original_image_s_pixels(detector):
    pixels = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
    doubled = pixels.repeat(2, axis=0).repeat(2, axis=1)
    small, large = detector.predict([pixels, doubled], min_score=0)
    assert large.boxes == pytest.approx(2 * small.boxes)


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 2000, 3)])
def test_odd_images_and_empty_results_work(detector, shape):
    detections = detector.predict(np.zeros(shape, np.uint8), min_score=1)
    assert (detections.boxes.shape, detections.labels.dtype) == ((0, 4), np.int64)


@pytest.mark.parametrize("pixels", [np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8)])
def test_pixels_of_another_kind_are_refused(detector, pixels):
    with pytest.raises(ValueError, match="uint8 RGB"):
        detector.predict(pixels)


def test_files_that_are_not_whole_models_are_refused(tiny_run, tmp_path):
    file = tmp_path / "model.safetensors"
    file.write_bytes((tiny_run / file.name).read_bytes()[:-9])
    with pytest.raises(roikit.DataError, match="damaged"):
        roikit.Detector.load(file)
    save_arrays(file, {}, file_metadata("model", 99, {}))
    with pytest.raises(roikit.DataError, match="upgrade roikit"):
        roikit.Detector.load(file)
