import re

import pytest
import timm
import torch

import roikit
from roikit.model import pooling
from roikit.model.backbone.caffe_nets import with_caffe_names
from roikit.model.backbone.trunks import build_trunk
from roikit.model.features import Features
from roikit.model.network import Network
from roikit.settings.model import HeadSettings
from roikit.settings.presets import PRESETS, closest_preset, model_settings

from support import records

SAME_BUT_FOR_TRUNK = {"r50-fpn": "r18-fpn", "res101": "res50", "res152": "res50"}


@pytest.mark.parametrize(
    ("preset", "last_frozen", "first_training"),
    [
        ("vgg-m", "conv1", "conv2"),
        ("vgg16", "conv2_2", "conv3_1"),
        ("res50", "layer1.2.conv3", "layer2.0.conv1"),
        ("mobile", "blocks_2.0.conv_pw", "blocks_2.1.conv_dw"),
    ],
)
def test_the_originals_layers_are_frozen(preset, last_frozen, first_training):
    body = build_trunk(model_settings(preset, {}).backbone, None).body
    kernels = {name: weight for name, weight in body.named_parameters() if weight.ndim == 4}
    trains = {name.removesuffix(".weight"): kernels[name].requires_grad for name in kernels}
    names, frozen = list(trains), list(trains.values()).count(False)
    assert names[frozen - 1 : frozen + 1] == [last_frozen, first_training]
    assert list(trains.values()) == sorted(trains.values())


def test_each_preset_is_most_like_itself():
    assert [closest_preset(model_settings(name, {})) for name in PRESETS] == list(PRESETS)


def test_the_classic_anchors_are_the_paper_s():
    network = Network(model_settings("zf", {"head_width": 8}), 1)
    assert network.rpn.base_anchors[0][0].tolist() == [-84, -40, 100, 56]


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "name"), [("vgg16", "vgg16"), ("res50", "resnet50")])
@torch.no_grad()
def test_timm_s_classifier_becomes_the_trunk_and_the_tail(preset, name):
    classifier, images = timm.create_model(name).eval(), torch.randn(1, 3, 224, 224)
    network = Network(
        model_settings(preset, {}), 1, with_caffe_names(classifier.state_dict())
    ).eval()
    (level,) = network.backbone(images)
    if preset == "vgg16":
        level = torch.nn.functional.max_pool2d(level, 2)
    else:
        classifier.layer4[0].conv2.stride = classifier.layer4[0].downsample[0].stride = (1, 1)
    expected = classifier.forward_head(classifier.forward_features(images), pre_logits=True)
    torch.testing.assert_close(
        network.head.tail(level.permute(0, 2, 3, 1)), expected, atol=1e-4, rtol=1e-3
    )


def pooled(roi, **settings):
    """One RoI's bins, from a 4 by 6 map of stride 16 whose cells hold 10 · row + column + 1."""
    level = (10 * torch.arange(4.0)[:, None] + torch.arange(6.0) + 1)[None, None]
    features, rois = (
        Features([level], [16], (64, 96), None),
        torch.tensor([roi], dtype=torch.float32),
    )
    image_index = torch.zeros(1, dtype=int)
    return pooling.pool_rois(features, rois, image_index, HeadSettings(**settings))[0, ..., 0]


def test_max_pooling_rounds_the_first_and_last_pixels_to_cells():
    assert pooled((8, 0, 72, 24), pooling="max", pool_size=2).tolist() == [[3, 5], [13, 15]]


def test_crops_sample_both_ends_and_read_zero_off_the_map():
    crop = {"pooling": "crop", "pool_size": 2, "pool_samples": 1}
    assert pooled((8, 0, 49, 33), **crop).tolist() == [[1.5, 4], [21.5, 24]]
    assert pooled((8, 0, 96, 33), **crop).tolist() == [[1.5, 0], [21.5, 0]]
    assert pooled((0, 0, 49, 49), **crop | {"pool_samples": 2}).tolist() == [[12, 14], [32, 34]]


@pytest.mark.parametrize(("name", "like"), SAME_BUT_FOR_TRUNK.items())
def test_deeper_presets_differ_only_in_their_trunk(name, like):
    assert PRESETS[name] == PRESETS[like] | {"trunk": PRESETS[name]["trunk"]}
    depth = re.search(r"\d+", name)[0]
    assert timm.get_pretrained_cfg(PRESETS[name]["trunk"]).architecture == f"resnet{depth}"


@pytest.mark.slow
@pytest.mark.parametrize("preset", [name for name in PRESETS if name not in SAME_BUT_FOR_TRUNK])
def test_every_preset_learns(shapes, tmp_path, preset):
    few = {"rois_per_image": 8, "train_proposals": 50, "batch_size": 1, "head_width": 64}
    small = {"scales": (96,), "anchor_sizes": (16, 20, 24, 32, 40), "warmup_steps": 0}
    # The head's loss also rises with the foreground that the RPN finds, soonest in these two.
    steps = 90 if preset in ("fast", "dino") else 30
    if PRESETS[preset]["trunk"].startswith("resnet"):  # timm's own networks are not under test
        small |= {"trunk": "test_resnet", "channels": 32}
    if preset == "vgg16":
        small |= {"scales": (64,)}
    if preset == "dino":
        small |= {"transformer": "test_vit"}
    if preset == "r50-fpn-1x":  # its rate is for 16 images, and falls in proportion
        small |= {"learning_rate": 0.02 / 16}
    run = {"steps": steps, "validations": 0, "weights": "none", "clip_norm": 10}
    roikit.train(roikit.load(shapes, "train")[:2], out=tmp_path, preset=preset, **few | small | run)
    first, *_, last = records(tmp_path)
    assert last["loss"] < first["loss"]
    for name in ("rpn_class", "class"):
        assert last["losses"][name] < first["losses"][name]
    for file in tmp_path.rglob("*.safetensors"):
        file.unlink()
