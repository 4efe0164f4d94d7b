import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

import roikit
from roikit import images
from roikit.boxes import iou
from roikit.inference import Detector
from roikit.inference.onnx.int8.quantisation import quantise

from support import TINY, random_detector, write_image

SMALL_PYRAMID = {
    "trunk": "test_resnet",
    "channels": 16,
    "stride": 16,
    "anchor_sizes": (32, 64, 128),
}
PLAIN_USE = """
import json, sys
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
boxes, scores, labels = session.run(None, {"image": numpy.zeros((33, 500, 3), "uint8")})
metadata = session.get_modelmeta().custom_metadata_map
print(json.dumps([{k: json.loads(v) for k, v in metadata.items()}, boxes.shape[1], [*sys.modules]]))
"""


@pytest.fixture(scope="module")
def trained_run(shapes, tmp_path_factory):
    """A run that has learnt to find the shapes."""
    out = tmp_path_factory.mktemp("trained") / "run"
    settings = TINY | {"preset": "fast", "image_size": 120, "steps": 120, "validations": 0}
    roikit.train(roikit.load(shapes, "train"), out=out, frozen_stride=0, **settings)
    return out


def assert_same_detections(detector, session, pixels):
    """Both give the same detections, one for one. Near ties may come in either order."""
    boxes, scores, labels = session.run(None, {"image": pixels})
    expected = detector.predict(pixels, min_score=0.01, tile=0)  # the graph is one pass
    assert len(boxes) == len(expected) > 0
    distance = np.abs(expected.boxes[:, None] - boxes).max(axis=2)
    distance[expected.labels[:, None] != labels] = np.inf
    nearest = distance.argmin(axis=1)
    assert sorted(nearest) == list(range(len(boxes)))
    assert distance.min(axis=1).max() < 0.01
    assert scores[nearest] == pytest.approx(expected.scores, abs=1e-4)
    assert scores.tolist() == sorted(scores, reverse=True)


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.usefixtures("shared_traces")
def test_a_trained_run_exports_and_runs_without_torch(trained_run, shapes, tmp_path, cli):
    file = tmp_path / "model.onnx"
    assert cli("export", trained_run, "--out", file) == (0, f"{file}\n", "")
    detector = Detector.load(trained_run, "cpu", "float32")
    session = onnxruntime.InferenceSession(file)
    num_objects = num_detected = 0
    for record in roikit.load(shapes, "test"):
        pixels = record.image()[::2, ::2]
        for zoom in (1, 4):
            assert_same_detections(detector, session, pixels.repeat(zoom, 0).repeat(zoom, 1))
        confident = detector.predict(pixels, min_score=0.2)
        num_detected += (iou(record.boxes / 2, confident.boxes) > 0.5).any(axis=1).sum()
        num_objects += len(record.boxes)
    assert num_detected > num_objects / 2  # it has learnt
    assert_same_detections(detector, session, noise(131, 120))

    for options in ({"nms_iou": 0.95, "max_detections": 500}, {"max_detections": 2}):
        expected, actual = (
            model.predict(record.path, 0, **options) for model in (detector, Detector.load(file))
        )
        assert actual.scores == pytest.approx(expected.scores, abs=1e-4)

    printed = subprocess.check_output([sys.executable, "-c", PLAIN_USE, file])
    metadata, columns, modules = json.loads(printed)
    inputs, provenance = detector.predictor.network.settings.input, detector.backend.provenance
    assert metadata == {
        "version": 1,
        "classes": [*detector.classes],
        "min_score": detector.min_score,
        "class_min_scores": {},
        "pixel_range": [],
        "size_limits": [120, inputs.max_size],
        "max_detections": 100,
        "provenance": provenance.facts(),
        "trained_on": provenance.trained_on.tolist(),
        "held_back": provenance.held_out.tolist(),
    }
    assert columns == 4
    assert not {"torch", "roikit"} & set(modules)
    assert b"site-packages" not in file.read_bytes()


@pytest.mark.usefixtures("shared_traces")
def test_int8_keeps_what_a_run_has_learnt_and_says_so(trained_run, shapes, tmp_path, cli):
    file = tmp_path / "int8.onnx"
    status, out, _ = cli("export", trained_run, "--out", file, "--int8", shapes)
    assert (status, out.splitlines()[0], out.splitlines()[-1]) == (0, "On 4 images:", str(file))
    printed = {name: float(ap50) for name, ap50, *_ in map(str.split, out.splitlines()[2:4])}

    original, quantised = Detector.load(trained_run, "cpu", "float32"), Detector.load(file)
    test = roikit.load(shapes, "test")
    assert printed["int8"] == round(roikit.evaluate(quantised, test).ap50, 3)
    assert printed["float32"] == pytest.approx(roikit.evaluate(original, test).ap50, abs=0.02)
    db = roikit.load(shapes)
    before, after = (roikit.evaluate(detector, db).ap50 for detector in (original, quantised))
    assert after > before - 0.05 > 0.3
    assert len(quantised.predict(test[0].path, min_score=0, max_detections=2)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("r18-fpn", SMALL_PYRAMID | {"anchor_spacing": "spread", "pool_aligned": False}),
        ("vgg-m", {"score_floor": 0.34, "pooling": "align", "align_points": "corners"}),
        ("res50", {"trunk": "test_resnet", "pool_samples": 2}),
        (
            "dino",
            {
                "trunk": "test_resnet",
                "transformer": "test_vit",
                "token_stride": 20,
                "middle_tokens": True,
            },
        ),
    ],
)
def test_other_networks_export(tmp_path, preset, changes):
    detector = random_detector(preset, image_size=200, **changes)
    detector.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for pixels in (noise(200, 333), noise(257, 200), noise(60, 1000)):
        assert_same_detections(detector, session, pixels)

    if preset in ("r18-fpn", "dino"):
        image = write_image(tmp_path / "a.png", (260, 200), [(30, 40, 150, 120)])
        quantised = quantise(onnx.load(tmp_path / "model.onnx"), [image])
        assert "QuantizeLinear" in {node.op_type for node in quantised.graph.node}
        inputs = {"image": images.decode(image)}
        (scores,) = onnxruntime.InferenceSession(quantised.SerializeToString()).run(
            ["scores"], inputs
        )
        assert scores[:5] == pytest.approx(session.run(["scores"], inputs)[0][:5], abs=0.03)


@pytest.mark.slow
def test_an_export_scales_deep_pixels_keeps_class_thresholds_and_may_find_nothing(tmp_path):
    changes = {"pixel_range": (100, 1200), "min_proposal_size": 30}
    detector = random_detector("zf", image_size=200, decode_offset=1, **changes)
    detector.min_score = {"cat": 0.25, "dog": 0.75}
    detector.export(file := tmp_path / "model.onnx")
    exported = Detector.load(file)
    assert exported.min_score == detector.min_score

    Image.fromarray(noise(401, 533)[..., 0].astype(np.uint16) * 4).save(tmp_path / "deep.png")
    expected, actual = (one.predict(tmp_path / "deep.png", 0.01) for one in (detector, exported))
    assert actual.scores == pytest.approx(expected.scores, abs=1e-4)
    assert actual.boxes[0] == pytest.approx(expected.boxes[0], abs=0.01)

    session = onnxruntime.InferenceSession(file)
    for pixels in (noise(200, 333), noise(257, 200), noise(60, 1000)):
        assert_same_detections(detector, session, pixels)
    assert len(session.run(["scores"], {"image": noise(1, 1)})[0])
    too_thin_for_proposals = session.run(None, {"image": noise(1, 3000)})
    assert [output.shape for output in too_thin_for_proposals] == [(0, 4), (0,), (0,)]


def test_a_network_that_onnx_cannot_hold_is_refused(tmp_path):
    class Untraceable(torch.nn.Module):
        def forward(self, stages):
            return stages if stages[0].sum() > 0 else [-stages[0]]

    detector = random_detector("fast", trunk="test_resnet")
    detector.predictor.network.backbone.trunk = torch.nn.Identity()
    detector.predictor.network.backbone.neck = Untraceable()
    with pytest.raises(roikit.RoikitError, match="test_resnet cannot be written as ONNX"):
        detector.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_another_file_is_not_replaced(tiny_run, tmp_path, cli):
    (file := tmp_path / "theirs.onnx").write_bytes(b"another tool's model")
    status, _, err = cli("export", tiny_run, "--out", file)
    assert (status, "is kept" in err, file.read_bytes()) == (1, True, b"another tool's model")


def test_a_missing_extra_is_named(tiny_run, tmp_path, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    status, _, err = cli("export", tiny_run, "--out", tmp_path / "model.onnx")
    assert (status, "roikit[onnx]" in err, "pip install onnxscript" in err) == (1, True, True)
