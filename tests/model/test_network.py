import pytest
import timm
import torch

from roikit.model.backbone import necks
from roikit.model.backbone.trunks import build_trunk
from roikit.model.features import Features
from roikit.model.network import Network
from roikit.model.rpn import Rpn
from roikit.model.structures import RoiTargets
from roikit.runtime.compute import Compute, cpu_has_bfloat16
from roikit.settings.flat import apply
from roikit.settings.model import BackboneSettings, ModelSettings, RpnSettings

from support import ground_truth

SIZE = torch.tensor([[64, 96]])


def small_network(**settings):
    torch.manual_seed(0)
    small = {"trunk": "test_resnet", "channels": 16, "head_width": 32}
    return Network(apply(ModelSettings(), small | settings), num_classes=2)


def noise(count):
    return torch.randint(256, (count, 64, 96, 3), dtype=torch.uint8)


def test_the_rpn_at_sampled_anchors_equals_the_rpn_on_whole_maps():
    torch.manual_seed(0)
    maps = [torch.randn(2, 8, 5, 7), torch.randn(2, 8, 3, 4)]
    rpn = Rpn(8, BackboneSettings(stride=8, trunk_stride=8), RpnSettings(anchor_sizes=(16, 32)))
    dense = [torch.cat(column, dim=1) for column in zip(*map(rpn, maps), strict=True)]
    anchors = torch.stack([torch.randperm(dense[0].shape[1]) for _ in range(2)])
    sparse = rpn.forward_at(Features(maps, [8, 16], (40, 56), SIZE), anchors)
    torch.testing.assert_close(list(sparse), [output[[[0], [1]], anchors] for output in dense])


def test_folding_batch_norm_keeps_the_trunk_s_function_and_early_stages_are_frozen():
    classifier = timm.create_model("resnet18", features_only=True, out_indices=(2, 3))
    for name, tensor in classifier.state_dict().items():
        if "bn" in name and tensor.is_floating_point():
            tensor.uniform_(0.5, 1)
    settings = BackboneSettings(stride=8, trunk_stride=16)
    trunk = build_trunk(settings, classifier.state_dict()).body
    images = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(trunk(images), classifier.eval()(images), atol=1e-4, rtol=1e-4)
    training = {name.split(".")[0] for name, p in trunk.named_parameters() if p.requires_grad}
    assert training == {"layer2", "layer3"}


@pytest.mark.parametrize("ignored", [(), [(-999, -999, 999, 999)]])
def test_an_image_with_no_objects_gives_finite_losses_and_every_gradient(ignored):
    network = small_network(giou_weight=2)
    losses = network(noise(1), SIZE, ground_truth([[]], [ignored]))
    sum(losses.values()).backward()
    assert losses["box"] == losses["rpn_box"] == 0
    assert (losses["class"] > 0) == (not ignored)
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.requires_grad)


def test_the_giou_loss_adds_to_the_box_loss():
    shift = torch.tensor([[[5.0, 0, 0, 0]]])  # half a width in units of 0.1, for an IoU of 1/3
    roi, label = torch.tensor([[[10.0, 10, 30, 50]]]), torch.tensor([[1]])
    targets = RoiTargets(roi, label, shift, valid=label.bool())
    losses = []
    for weight in (0, 3):
        network = small_network(giou_weight=weight)
        torch.nn.init.zeros_(network.head.deltas.weight)
        features = network.extract_features(noise(1))
        losses.append(
            network.head.losses(network.head.predictions(features, targets))["box"].item()
        )
    assert losses == pytest.approx([5 / 4, 5 / 4 + 3 * (1 - 1 / 3)])


@pytest.mark.parametrize(
    ("shift", "lefts", "scores"), [(2, [4], [1 / 2]), (20, [40, 20], [1 / 2, 1 / 4])]
)
def test_refining_moves_a_box_twice_and_keeps_the_first_if_it_went_far(shift, lefts, scores):
    network = small_network(refine_rois=True, class_specific_boxes=False).eval()
    head = network.head.requires_grad_(False)
    head.scores.weight.zero_()
    head.deltas.weight.zero_()
    head.scores.bias[2] = -99
    head.deltas.bias[0] = shift / 20 / head.stds[0, 0]
    with torch.no_grad():
        (found,) = network.detect(noise(1), torch.tensor([[[0.0, 0, 20, 20]]]))
    assert found.boxes[:, 0].tolist() == pytest.approx(lefts)
    assert found.scores.tolist() == pytest.approx(scores)


def test_the_neck_takes_tokens_as_if_they_were_upsampled_first():
    torch.manual_seed(0)
    neck = necks.MergeNeck([12, 4], channels=16, has_tokens=True)
    tokens, stage = torch.randn(2, 12, 3, 4), torch.randn(2, 4, 8, 10)
    upsampled = torch.nn.functional.interpolate(tokens, (8, 10), mode="bilinear")
    expected = neck.output(neck.laterals[0](upsampled) + neck.laterals[1](stage)).relu()
    torch.testing.assert_close(neck([tokens, stage]), [expected])


def test_a_batch_s_loss_is_the_mean_of_its_images():
    network, images = small_network(), noise(2)
    objects = [[(5, 5, 40, 40)], [(5, 5, 40, 40), (50, 20, 90, 60), (0, 30, 30, 64)]]
    together = network(images, SIZE.repeat(2, 1), ground_truth(objects))
    apart = [network(images[i : i + 1], SIZE, ground_truth([objects[i]])) for i in range(2)]
    torch.testing.assert_close(together, {k: (apart[0][k] + apart[1][k]) / 2 for k in together})


def test_images_detect_alike_alone_and_in_a_batch_with_padded_proposals():
    network, images = small_network(refine_rois=True).eval().requires_grad_(False), noise(3)
    assert not network.rpn.propose(network.extract_features(images)).valid.all()
    alone = [network.detect(image[None])[0] for image in images]
    for together, single in zip(network.detect(images), alone, strict=True):
        torch.testing.assert_close(together.scores, single.scores)


def test_padding_is_zero_after_normalising():
    network, images = small_network(), noise(1)
    other = images.clone()
    other[:, 50:], other[:, :, 70:] = 0, 0
    first, second = (
        network.extract_features(batch, torch.tensor([[50, 70]])) for batch in (images, other)
    )
    assert torch.equal(first.rows, second.rows)


def test_geometry_stays_float32_under_bfloat16():
    network = small_network()
    with Compute(torch.device("cpu"), torch.bfloat16).autocast():
        losses = network(noise(1), SIZE, ground_truth([[(5, 5, 40, 40)]]))
        (detections,) = network.eval().detect(noise(1))
    sum(losses.values()).backward()
    outputs = (*losses.values(), detections.boxes, detections.scores)
    assert {tensor.dtype for tensor in outputs} == {torch.float32}


def test_bfloat16_is_chosen_only_where_its_instructions_will_be_used(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    assert cpu_has_bfloat16()
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert not cpu_has_bfloat16()


def test_a_fused_pyramid_equals_the_plain_one_in_value_and_gradient(monkeypatch):
    torch.manual_seed(0)
    pyramid = necks.FeaturePyramid([4, 8], channels=16).double()
    stages = [torch.randn(2, 4, 6, 10).double(), torch.randn(2, 8, 3, 5).double()]
    assert necks._fusing_is_faster(stages, 16)

    def outcome():
        levels = pyramid(stages)
        total = sum(level.sin().sum() for level in levels)
        return levels, torch.autograd.grad(total, list(pyramid.parameters()))

    fused = outcome()
    monkeypatch.setattr(necks, "_fusing_is_faster", lambda *_: False)
    torch.testing.assert_close(fused, outcome())
