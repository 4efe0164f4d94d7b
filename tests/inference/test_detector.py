import functools
import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import roikit
from roikit import boxes
from roikit.utils.archive import file_metadata, save_arrays

from support import random_detector, write_voc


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
    small, large = detector.predict([pixels, doubled], min_score=0, tile=0)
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


def test_bytes_give_what_their_file_does(detector, shapes):
    file = shapes / "test/test-000.jpg"
    from_bytes, from_file = detector.predict([file.read_bytes(), file], min_score=0)
    assert np.array_equal(from_bytes.boxes, from_file.boxes)
    with pytest.raises(roikit.DataError, match="cannot decode"):
        detector.predict(b"no picture")


def test_a_generator_is_read_no_further_than_its_results(detector):
    taken = []

    def endless():
        while True:
            taken.append(None)
            yield np.zeros((40, 40, 3), np.uint8)

    results = detector.predict(endless())
    next(results), next(results)
    assert len(taken) == 2


def test_a_folder_s_results_name_their_files(detector, shapes):
    results = detector.predict(shapes / "test")
    assert [result.path for result in results] == sorted((shapes / "test").glob("*.jpg"))


@pytest.mark.parametrize(
    "option",
    [
        *({"min_score": 50}, {"min_score": float("nan")}, {"nms_iou": 45}, {"max_detections": 0}),
        *({"max_detections": 2.5}, {"only": ["unicorn"]}, {"track": True}, {"every": 0}),
    ],
    ids=str,
)
def test_senseless_options_are_refused_at_once(detector, shapes, option):
    with pytest.raises(roikit.SettingsError):
        detector.predict(shapes / "test", **option)


def test_options_hold_for_one_call(detector, shapes):
    predict = functools.partial(detector.predict, shapes / "test/test-000.jpg", min_score=0)
    usual, strict = predict(), predict(nms_iou=0.05)
    stars = strict[np.array(strict.names) == "star"]
    assert np.triu(boxes.iou(stars.boxes, stars.boxes), k=1).max() <= 0.05
    assert len(strict) < len(usual) < len(predict(nms_iou=1, max_detections=1000))
    assert np.array_equal(predict(max_detections=3).boxes, usual.boxes[:3])
    last = usual.names[-1]  # the limit must count only the classes that are kept
    assert predict(only=[last.upper()], max_detections=3).names == [last] * 3
    assert np.array_equal(predict().boxes, usual.boxes)


def test_results_draw_and_tabulate_themselves(detector, shapes):
    file = shapes / "test/test-000.jpg"
    result = pickle.loads(pickle.dumps(detector.predict(file, min_score=0)))[:2]
    first = result.table()[0]
    assert first["class"] == detector.classes[result.labels[0]]
    assert [first[key] for key in ("x1", "y1", "x2", "y2")] == result.boxes[0].tolist()
    assert str(result).splitlines()[1].startswith(first["class"])
    assert not np.array_equal(result.plot(), result[:0].plot())
    assert Image.open(io.BytesIO(result._repr_jpeg_())).size == result.plot().size
    theirs = result.to_supervision()
    assert theirs["class_name"].tolist() == result.names
    assert len(result[:0].to_supervision()) == 0


def test_a_model_with_changed_bytes_is_refused(tiny_run, tmp_path):
    data = bytearray((tiny_run / "model.safetensors").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "model.safetensors").write_bytes(data)
    with pytest.raises(roikit.DataError, match="checksum"):
        roikit.Detector.load(tmp_path)


def test_a_model_without_a_checksum_is_refused_if_a_megabyte_is_zeroed(tmp_path):
    file = tmp_path / "model.safetensors"
    random_detector("fast", trunk="test_resnet", head_width=512).save(file)
    data = file.read_bytes().replace(b"checksum", b"whatever")
    data = data.replace(rb"version\": 2", rb"version\": 1")  # of which the earliest had none
    file.write_bytes(data)
    assert roikit.Detector.load(file).classes == ("cat", "dog")
    file.write_bytes(data[: -(2**20) - 99] + bytes(2**20) + data[-99:])
    with pytest.raises(roikit.DataError, match="zeros"):
        roikit.Detector.load(file)


def test_a_detector_can_be_sent_to_another_process(tiny_run, shapes):
    detector, image = roikit.Detector.load(tiny_run), shapes / "test/test-000.jpg"
    with torch.inference_mode():
        expected = detector.predict(image, min_score=0)
    actual = pickle.loads(pickle.dumps(detector)).predict(image, min_score=0)
    assert actual.scores.tolist() == expected.scores.tolist() != []


def test_a_gpu_s_batches_of_mixed_sizes_come_back_in_the_dataset_s_order(tmp_path):
    for number in range(7):
        write_voc(tmp_path / f"{number}.jpg", size=(96 + 30 * (number % 3), 64))
    db, predictor = roikit.load(tmp_path), random_detector("fast", trunk="test_resnet").predictor
    expected, sizes = list(predictor.detect_dataset(db)), []
    predictor.network.backbone.register_forward_pre_hook(lambda _, x: sizes.append(len(x[0])))
    predictor._is_gpu = True
    for actual, single in zip(predictor.detect_dataset(db), expected, strict=True):
        assert actual.scores == pytest.approx(single.scores, abs=1e-5)
    assert sorted(sizes) == [2, 2, 3]
