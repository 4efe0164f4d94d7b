"""Caffe's solver files, and the network that each one names."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from roikit.errors import DataError, SettingsError
from roikit.settings.flat import apply, flatten
from roikit.settings.training import Settings
from roikit.training.stages import SCHEMES, Stage
from roikit.utils.files import StrPath, read_text

_TOKEN = re.compile(
    r"""[\s,;]+|#.*|(\w+)[ \t]*:[ \t]*("[^"\n]*"|'[^'\n]*'|[\w.+-]+(?=[\s#;]|,\s|$))"""
)
_PRESETS = {
    "zf": "zf",
    "vgg_cnn_m_1024": "vgg-m",
    "vgg16": "vgg16",
    **{f"resnet{dash}{depth}": f"res{depth}" for depth in (50, 101, 152) for dash in ("", "-")},
}
_SETTING_NAMES = {
    "base_lr": "learning_rate",
    "gamma": "gamma",
    "momentum": "momentum",
    "weight_decay": "weight_decay",
    "iter_size": "accumulate",
    "display": "print_every",
}
_CAFFE_DEFAULTS = {"momentum": 0, "weight_decay": 0, "accumulate": 1}
_POLICY_KEYS = {"fixed": (), "step": ("stepsize", "gamma"), "multistep": ("stepvalue", "gamma")}

# The originals' roidb holds the proposals, so here they count as stored.
_ALTERNATING = [
    replace(stage, rois="stored") if stage.rois == "previous stage" else stage
    for stage in SCHEMES["alternating"]
]


@dataclass(frozen=True)
class SolverFile:
    settings: dict[str, Any]  # native settings, by name
    stage: Stage
    prefix: str
    ignored: list[str]


def read_solver(path: StrPath) -> SolverFile:
    return parse_solver(read_text(path), path)


def parse_solver(text: str, origin: StrPath) -> SolverFile:
    try:
        fields = _parse_fields(text)
        net = _pop_single(fields, "train_net") or _pop_single(fields, "net")
        if not net:
            raise SettingsError("it has no train_net, from which the network is recognised")
        kind = _pop_single(fields, "type") or _pop_single(fields, "solver_type") or "SGD"
        if kind != "SGD":
            raise SettingsError(f"the solver type is {kind}, but only SGD is offered")
        settings = {**_network_settings(net), **_optimiser_settings(fields)}
        prefix = _pop_single(fields, "snapshot_prefix") or settings["preset"]
        checked = flatten(apply(Settings(), settings))
    except SettingsError as error:
        raise DataError.of("bad-config", origin, str(error)) from None
    settings = {name: checked[name] for name in settings}
    return SolverFile(settings, _infer_stage(net), prefix, ignored=list(fields))


def _parse_fields(text: str) -> dict[str, list[str]]:
    fields, position = defaultdict(list), 0
    while position < len(text):
        if (token := _TOKEN.match(text, position)) is None:
            raise SettingsError(f"line {text.count(chr(10), 0, position) + 1} is not `key: value`")
        if token[1]:
            fields[token[1]].append(token[2].strip("\"'"))
        position = token.end()
    return dict(fields)


def _pop_single(fields: dict[str, list[str]], key: str) -> str | None:
    first, *others = fields.pop(key, [None])
    if others:
        raise SettingsError(f"{key} is given more than once")
    return first


def _optimiser_settings(fields: dict[str, list[str]]) -> dict[str, Any]:
    policy = _pop_single(fields, "lr_policy")
    if policy not in _POLICY_KEYS:
        raise SettingsError(f"lr_policy must be one of {', '.join(_POLICY_KEYS)}, not {policy}")
    for key in ("base_lr", *_POLICY_KEYS[policy]):
        if key not in fields:
            raise SettingsError(f"{key} is missing")
    given = {new: _pop_single(fields, key) for key, new in _SETTING_NAMES.items() if key in fields}
    return {
        **_CAFFE_DEFAULTS,
        **given,
        "drop_every": _pop_single(fields, "stepsize") if policy == "step" else 0,
        "drop_steps": fields.pop("stepvalue") if policy == "multistep" else (),
        "optimiser": "caffe-sgd",
    }


def _network_settings(net: str) -> dict[str, Any]:
    folders = re.split(r"[\\/]+", net.lower())
    matches = re.findall(rf"(?<![a-z\d])({'|'.join(_PRESETS)})(?![a-z\d])", net.lower())
    if not matches:
        raise SettingsError(
            f"the path {net} names none of ZF, VGG_CNN_M_1024, VGG16 and ResNet-50, -101 or -152; "
            "other Caffe graphs are not interpreted"
        )
    for_coco = {"anchor_sizes": (64, 128, 256, 512), "dropout": 0} if "coco" in folders else {}
    return {"preset": _PRESETS[matches[-1]], **for_coco}


def _infer_stage(net: str) -> Stage:
    folder, name = ["", *re.split(r"[\\/]+", net.lower())][-2:]
    shares_trunk = "stage2" in name
    if "fast_rcnn" in name or folder == "fast_rcnn":
        return _ALTERNATING[3] if shares_trunk else replace(_ALTERNATING[1], resets="nothing")
    if "rpn" in name:
        return _ALTERNATING[2 if shares_trunk else 0]
    return SCHEMES["end-to-end"][0]
