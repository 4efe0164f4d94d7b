"""The published weights are not downloaded: a seeded network of their shape stands in the cache."""

import numpy as np
import pytest
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection._utils import overwrite_eps
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import roikit
from roikit.inference.importers.coco_detector import WEIGHTS

from support import CAT, tensors, write_voc

CATEGORIES = WEIGHTS.meta["categories"]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """The network as torchvision would load it, and a TORCH_HOME that holds its weights."""
    torch.manual_seed(0)
    network = FasterRCNN(resnet_fpn_backbone(backbone_name="resnet18", weights=None), 91).eval()
    norm = network.backbone.body.bn1
    norm.running_var.fill_(1e-6)  # so that any epsilon would show
    norm.weight.fill_(1e-3)
    overwrite_eps(network, 0.0)
    home = tmp_path_factory.mktemp("torch")
    (home / "hub/checkpoints").mkdir(parents=True)
    torch.save(network.state_dict(), home / "hub/checkpoints" / WEIGHTS.url.rpartition("/")[2])
    return network, home


@pytest.fixture
def network(published, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_HOME", str(published[1]))
    monkeypatch.chdir(tmp_path)
    return published[0]


@torch.no_grad()
def test_it_has_coco_s_80_classes_and_torchvision_s_features(network, tmp_path):
    (tmp_path / "coco/images").mkdir(parents=True)  # a dataset does not hide the name
    detector = roikit.Detector.load("coco", "cpu", "float32")
    assert (len(detector.classes), detector.classes[-1]) == (80, "toothbrush")
    assert detector.min_score == 0.5
    images = torch.randn(1, 3, 64, 64)
    actual = detector.predictor.network.backbone(images)
    torch.testing.assert_close(actual, list(network.backbone(images).values()), atol=1e-3, rtol=0)


def test_classes_with_coco_s_names_keep_their_weights(network, tmp_path):
    write_voc(tmp_path / "data/a.jpg", [CAT, ("widget", (50, 20, 90, 60))])
    barely = {"steps": 1, "learning_rate": 1e-12, "validations": 0, "image_size": 64}
    roikit.train(roikit.load("data"), out="run", weights="coco", **barely)
    weights, predictor = tensors(tmp_path / "run"), network.roi_heads.box_predictor
    cat = CATEGORIES.index("cat")
    np.testing.assert_allclose(
        weights["head.scores.weight"][:2], predictor.cls_score.weight[[0, cat]].detach(), atol=1e-6
    )
    np.testing.assert_allclose(
        weights["head.deltas.weight"][:4],
        predictor.bbox_pred.weight[4 * cat : 4 * cat + 4].detach(),
        atol=1e-6,
    )


def test_a_run_called_coco_is_still_that_run(network, tiny_run, tmp_path):
    (tmp_path / "coco").symlink_to(tiny_run)
    assert "star" in roikit.Detector.load("coco").classes


def test_offline_the_message_says_where_to_put_the_file(tmp_path, monkeypatch, cli, shapes):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    status, _, err = cli("predict", "coco", shapes / "test/test-000.jpg")
    assert status == 1
    assert WEIGHTS.url in err and str(tmp_path / "hub/checkpoints") in err
