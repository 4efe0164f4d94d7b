"""timm's networks as trunks: each equals its classifier, or is refused with the reason."""

import pytest
import timm
import torch

from roikit.errors import SettingsError
from roikit.model.backbone.caffe_nets import with_caffe_names
from roikit.model.backbone.frozen_norm import ConvWithFrozenNorm, freeze_batch_norms
from roikit.model.backbone.trunks import build_trunk
from roikit.settings.presets import model_settings


def random_classifier(name):
    """A classifier whose batch norms are far from the identity."""
    torch.manual_seed(0)
    classifier = timm.create_model(name).eval()
    for layer in classifier.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for tensor in (layer.weight, layer.running_var):
                tensor.data.uniform_(0.7, 1.2)
            for tensor in (layer.bias, layer.running_mean):
                tensor.data.normal_(0, 0.2)
    return classifier


def maps_by_stride(classifier, images):
    maps = {}
    for stage in classifier.feature_info:
        classifier.get_submodule(stage["module"]).register_forward_hook(
            lambda _, __, output, stride=stage["reduction"]: maps.update({stride: output})
        )
    classifier(images)
    return maps


@pytest.mark.parametrize(
    ("name", "preset"),
    [
        ("test_convnext", "fast"),  # timm renames stem.0 to stem_0
        ("densenet121", "r18-fpn"),  # norms before their convolutions
        ("repvit_m0_9", "fast"),  # a norm after a convolution that it does not read
        ("test_mambaout", "r18-fpn"),  # channels last
        ("swin_tiny_patch4_window7_224", "fast"),  # channels last, and made for one size
        ("resnet18d", "res50"),  # a pooling layer in the shortcut
        ("test_byobnet", "res50"),  # the last stage ends outside the container of stages
    ],
)
@torch.no_grad()
def test_a_trunk_s_maps_equal_its_classifier_s(name, preset):
    classifier, settings = random_classifier(name), model_settings(preset, {"trunk": name}).backbone
    trunk = build_trunk(settings, classifier.state_dict())
    images = torch.randn(1, 3, 224, 224) if name.startswith("swin") else torch.randn(1, 3, 64, 96)
    expected = maps_by_stride(classifier, images)
    channels_last = getattr(classifier, "output_fmt", None) == "NHWC"
    for level, stride in zip(trunk.body.eval()(images), settings.stage_strides, strict=True):
        level = level.permute(0, 2, 3, 1) if channels_last else level
        assert (level - expected[stride]).abs().max() < 1e-4 * expected[stride].abs().max()
    if trunk.last_stage:
        pooled = torch.randn(2, trunk.channels[0], 7, 7)
        assert trunk.last_stage(pooled).shape == (2, trunk.last_stage_channels, 7, 7)


@pytest.mark.parametrize(
    ("name", "preset", "reason"),
    [
        ("test_vit", "fast", "give a plain ViT as --transformer"),
        ("test_vit", "res50", "give a plain ViT as --transformer"),
        ("hrnet_w18_small", "r18-fpn", "which layers make up its stages"),
        ("efficientformerv2_s0", "fast", "only on images of certain sizes"),
        ("levit_128s", "fast", "no stage of stride 4"),
        ("test_mambaout", "res50", "cannot be cut in two"),
    ],
)
def test_a_network_that_cannot_be_a_trunk_is_refused_with_the_reason(name, preset, reason):
    with pytest.raises(SettingsError, match=f"{name}.*{reason}"):
        build_trunk(model_settings(preset, {"trunk": name}).backbone, None)


def test_a_stored_norm_that_was_folded_into_the_wrong_convolution_still_loads():
    class Residual(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = torch.nn.Conv2d(3, 3, 1), torch.nn.BatchNorm2d(3)

        def forward(self, x):
            return self.norm(self.conv(x) + x)

    stored, loaded, images = Residual(), Residual(), torch.randn(1, 3, 4, 4)
    stored.norm.running_mean.normal_()
    stored.conv, stored.norm = ConvWithFrozenNorm(stored.conv, stored.norm), torch.nn.Identity()
    freeze_batch_norms(loaded, images)
    loaded.load_state_dict(stored.state_dict())
    assert torch.equal(loaded(images), stored(images))


@pytest.mark.parametrize("name", ["vgg13_bn", "vgg16_bn", "vgg19"])
def test_other_vggs_keep_timm_s_layer_names(name):
    with torch.device("meta"):
        state = timm.create_model(name).state_dict()
    assert with_caffe_names(state) is state
