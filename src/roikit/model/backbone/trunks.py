"""Classifiers cut down to the layers that a detector uses."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn

from roikit.errors import SettingsError
from roikit.model.backbone.caffe_nets import CAFFE_NETS
from roikit.model.backbone.frozen_norm import freeze_batch_norms
from roikit.settings.model import BackboneSettings

Weights = Mapping[str, Tensor]


class Stage(NamedTuple):
    last_module: str
    stride: int
    width: int


class Trunk(NamedTuple):
    body: nn.Module  # from (B, 3, H, W) images to a list of maps
    widths: list[int]  # of those maps
    last_stage: nn.Module | None = None  # the stage after them, with no stride, to run on each RoI
    last_stage_width: int = 0


class _Chain(nn.Sequential):
    def forward(self, input: Tensor) -> list[Tensor]:
        return [super().forward(input)]


def build_trunk(settings: BackboneSettings, weights: Weights | None) -> Trunk:
    """`weights` are a classifier's, under timm's names or Caffe's."""
    if settings.stride > settings.trunk_stride:
        raise SettingsError("stride cannot be larger than trunk_stride")
    if settings.neck == "none" and settings.stride != settings.trunk_stride:
        raise SettingsError("with no neck, stride and trunk_stride must be equal")
    if settings.trunk in CAFFE_NETS:
        build = _caffe_net
    elif timm.is_model(settings.trunk):
        build = _split_in_two if settings.neck == "none" else _several_stages
    else:
        raise SettingsError(f"timm has no network called {settings.trunk!r}")
    trunk, stages = build(settings, weights)
    _freeze(trunk.body, stages, settings)
    return trunk


def _caffe_net(settings: BackboneSettings, weights: Weights | None) -> tuple[Trunk, list[Stage]]:
    if settings.stage_strides != [16]:
        raise SettingsError(f"{settings.trunk} gives one map, so both strides must be 16")
    body = _Chain(OrderedDict(CAFFE_NETS[settings.trunk]()))
    _start(body, weights)
    stages, stride = [], 1
    for name, layer in body.named_children():
        if isinstance(layer, nn.MaxPool2d):
            stride *= 2
        elif isinstance(layer, nn.Conv2d):
            stride *= layer.stride[0]
            stages.append(Stage(name, stride, layer.out_channels))
    return Trunk(body, [stages[-1].width]), stages


def _several_stages(
    settings: BackboneSettings, weights: Weights | None
) -> tuple[Trunk, list[Stage]]:
    stages = _timm_stages(settings.trunk)
    used = [_stage_at(stride, stages, settings.trunk) for stride in settings.stage_strides]
    indices = [stages.index(stage) for stage in used]
    body = timm.create_model(settings.trunk, features_only=True, out_indices=indices)
    _start(body, weights)
    return Trunk(body, [stage.width for stage in used]), stages


def _split_in_two(settings: BackboneSettings, weights: Weights | None) -> tuple[Trunk, list[Stage]]:
    """As a C4 network is: the stages up to `stride` see the image, and the next sees each RoI."""
    classifier: Any = timm.create_model(settings.trunk, num_classes=0)
    _start(classifier, weights)
    stages = [_stage(facts) for facts in classifier.feature_info]
    shared, last = (_stage_at(k * settings.stride, stages, settings.trunk) for k in (1, 2))
    layers: list[tuple[str, nn.Module]] = []
    for name, child in classifier.named_children():
        holds_stages = last.last_module.startswith(f"{name}_")
        inner = [(f"{name}_{own}", layer) for own, layer in child.named_children()]
        layers += inner if holds_stages else [(name, child)]
    cut, end = ([name for name, _ in layers].index(own.last_module) + 1 for own in (shared, last))
    rest = nn.Sequential(OrderedDict(layers[cut:end]))
    for layer in rest.modules():
        if hasattr(layer, "stride"):
            layer.stride = (1, 1)  # type: ignore[assignment]
    return Trunk(_Chain(OrderedDict(layers[:cut])), [shared.width], rest, last.width), stages


def _timm_stages(name: str) -> list[Stage]:
    with torch.device("meta"):
        outline: Any = timm.create_model(name, features_only=True)
    return [_stage(facts) for facts in outline.feature_info.info]


def _stage(facts: Mapping[str, Any]) -> Stage:
    return Stage(facts["module"].replace(".", "_"), facts["reduction"], facts["num_chs"])


def _stage_at(stride: int, stages: list[Stage], trunk: str) -> Stage:
    found = [stage for stage in stages if stage.stride == stride]
    if not found:
        raise SettingsError(f"{trunk} has no stage of stride {stride}")
    return found[-1]


@torch.no_grad()
def _start(module: nn.Module, weights: Weights | None) -> None:
    if weights is not None:
        needed = [name for name in module.state_dict() if "num_batches" not in name]
        module.load_state_dict({name: weights[name] for name in needed})
    else:
        # Frozen norms rescale nothing, so each layer must keep its signal's size by itself.
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
        branch_ends = [norm for norm in norms if not norm.weight.any()]
        for norm in branch_ends:  # at timm's zero, a residual branch could never learn
            norm.weight.fill_((2 * len(branch_ends)) ** -0.5)
    freeze_batch_norms(module)


def _freeze(body: nn.Module, stages: list[Stage], settings: BackboneSettings) -> None:
    """Only what lies after the frozen stages and within the used ones trains."""

    def count_up_to(stride: int) -> int:
        ends = [stage.last_module for stage in stages if stage.stride <= stride]
        if not ends:
            return 0
        names = [name.replace(".", "_") for name, _ in body.named_modules()]
        inside = [name == ends[-1] or name.startswith(f"{ends[-1]}_") for name in names]
        return max(place for place, own in enumerate(inside) if own) + 1

    first = count_up_to(min(settings.frozen_stride, settings.trunk_stride))
    last = count_up_to(settings.trunk_stride)
    for place, module in enumerate(body.modules()):
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(first <= place < last)
    convs = [own for own in body.modules() if any(p.ndim == 4 for p in own.parameters(False))]
    for conv in convs[: settings.frozen_convs]:
        conv.requires_grad_(False)
