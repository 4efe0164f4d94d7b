"""The whole detector, compared with torchvision's."""

import numpy as np
import pytest
import torch
from torchvision.models.detection import FasterRCNN, fasterrcnn_resnet50_fpn
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import roikit
from roikit import images

CLASSES = ["cat", "dog", "fox"]


def resnet18():
    backbone = resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d
    )
    return FasterRCNN(backbone, num_classes=4)


def resnet50():
    return fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None, num_classes=4)


def as_tensor(pixels):
    return torch.from_numpy(pixels).permute(2, 0, 1) / 255


@pytest.mark.slow
@pytest.mark.parametrize(("build", "size"), [(resnet50, (1333, 200)), (resnet18, (300, 1333))])
@torch.no_grad()
def test_both_give_the_same_detections(shapes, tmp_path, build, size):
    torch.manual_seed(0)
    pixels = images.resize(roikit.load(shapes)[0].image(), size)
    reference = build()
    # Real batch statistics keep a random network's activations, and so its scores, in range.
    for module in reference.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    reference.backbone(reference.transform([as_tensor(pixels)])[0].tensors)
    (expected,) = reference.eval()([as_tensor(pixels)])
    assert expected["scores"].max() < 0.999  # saturated scores would tie, and all compare equal

    imported = roikit.Detector.from_torchvision(reference.state_dict(), CLASSES, "cpu", "float32")
    imported.save(tmp_path / "model.safetensors")
    stored = roikit.Detector.load(tmp_path, "cpu", "float32")
    detections = stored.predict(pixels, tile=0, max_detections=100)  # one pass, with its limit

    assert len(detections) == len(expected["boxes"]) == 100
    distance = np.abs(expected["boxes"].numpy()[:, None] - detections.boxes).max(axis=2)
    distance[expected["labels"].numpy()[:, None] != detections.labels + 1] = np.inf
    assert distance.min(axis=1).max() < 0.05
    nearest = distance.argmin(axis=1)
    assert detections.scores[nearest] == pytest.approx(expected["scores"], abs=1e-3)


def test_weights_that_do_not_fit_are_refused():
    state = resnet18().state_dict()
    with pytest.raises(roikit.RoikitError, match="3 classes besides the background, but 2"):
        roikit.Detector.from_torchvision(state, CLASSES[:2])
    del state["rpn.head.conv.0.0.bias"]
    with pytest.raises(roikit.RoikitError, match="not the weights of torchvision's"):
        roikit.Detector.from_torchvision(state, CLASSES)
