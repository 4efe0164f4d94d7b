import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

import roikit
from roikit.inference import Detector
from roikit.inference.onnx import export

from support import random_detector

PLAIN_USE = """
import json, sys
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
boxes, scores, labels = session.run(None, {"image": numpy.zeros((33, 500, 3), "uint8")})
facts = session.get_modelmeta().custom_metadata_map
print(json.dumps([{k: json.loads(v) for k, v in facts.items()}, boxes.shape[1], [*sys.modules]]))
"""


def assert_same_detections(detector, file, pixels):
    boxes, scores, labels = onnxruntime.InferenceSession(file).run(None, {"image": pixels})
    expected = detector.predict(pixels, min_score=0.01)
    assert len(expected) > 0
    assert abs(len(expected) - len(boxes)) <= 0.1 * len(expected)
    distance = np.abs(expected.boxes[:, None] - boxes).max(axis=2)
    distance[expected.labels[:, None] != labels] = np.inf
    same_score = np.abs(scores[distance.argmin(axis=1)] - expected.scores) < 1e-3
    assert ((distance.min(axis=1) < 0.1) & same_score).mean() >= 0.9  # near ties may swap
    assert scores.tolist() == sorted(scores, reverse=True)


def blocky(height, width, zoom=1):
    """Noise that `zoom` enlarges exactly, so that no resize rounds it differently."""
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    return pixels.repeat(zoom, axis=0).repeat(zoom, axis=1)


def test_a_run_exports_and_runs_without_torch(tiny_run, tmp_path, cli):
    file = tmp_path / "model.onnx"
    assert cli("export", tiny_run, "--out", file) == (0, f"{file}\n", "")
    detector = Detector.load(tiny_run, "cpu", "float32")
    for pixels in (blocky(96, 130), blocky(101, 96, zoom=4)):
        assert_same_detections(detector, file, pixels)
    printed = subprocess.check_output([sys.executable, "-c", PLAIN_USE, file])
    facts, columns, modules = json.loads(printed)
    assert facts == {"version": 1, "classes": [*detector.classes], "min_score": detector.min_score}
    assert columns == 4
    assert not {"torch", "roikit"} & set(modules)
    assert b"site-packages" not in file.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("r18-fpn", {"channels": 16, "anchor_spacing": "spread", "pool_aligned": False}),
        ("zf", {"decode_offset": 1}),
        ("vgg-m", {}),
        ("mobile", {}),
    ],
)
def test_other_networks_export(tmp_path, preset, changes):
    detector = random_detector(preset, image_size=200, **changes)
    export(detector, tmp_path / "model.onnx")
    for pixels in (blocky(200, 333), blocky(257, 200)):
        assert_same_detections(detector, tmp_path / "model.onnx", pixels)


@pytest.mark.slow
def test_images_with_no_detections_or_no_proposals_work(tmp_path):
    detector = random_detector("fast", trunk="test_resnet", min_proposal_size=30)
    detector.predictor.network.head.scores.bias.data[0] = 50
    export(detector, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for shape in ((60, 80), (1, 1), (1, 3000)):
        found = session.run(None, {"image": blocky(*shape)})
        assert [own.shape for own in found] == [(0, 4), (0,), (0,)]


def test_a_network_that_onnx_cannot_hold_is_refused(tmp_path):
    class Untraceable(torch.nn.Module):
        def forward(self, stages):
            return stages if stages[0].sum() > 0 else [-stages[0]]

    detector = random_detector("mobile")
    detector.predictor.network.backbone.trunk = torch.nn.Identity()
    detector.predictor.network.backbone.neck = Untraceable()
    with pytest.raises(roikit.RoikitError, match="mobilenetv1_100 cannot be written as ONNX"):
        export(detector, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(tiny_run, tmp_path, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    status, _, err = cli("export", tiny_run, "--out", tmp_path / "model.onnx")
    assert (status, "roikit[onnx]" in err, "pip install onnxscript" in err) == (1, True, True)
