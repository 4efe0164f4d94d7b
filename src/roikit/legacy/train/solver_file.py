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
_SAME_MEANING = {
    "base_lr": "learning_rate",
    "gamma": "gamma",
    "momentum": "momentum",
    "weight_decay": "weight_decay",
    "iter_size": "accumulate",
    "display": "print_every",
}
_CAFFE_DEFAULTS = {"momentum": 0, "weight_decay": 0, "accumulate": 1}
_NEEDED_BY_POLICY = {
    "fixed": (),
    "step": ("stepsize", "gamma"),
    "multistep": ("stepvalue", "gamma"),
}

# The list that the originals train on holds the proposals, so here they count as stored.
_ALTERNATING = [
    replace(stage, rois="stored") if stage.rois == "previous stage" else stage
    for stage in SCHEMES["alternating"]
]


@dataclass(frozen=True)
class SolverFile:
    settings: dict[str, Any]  # ours
    stage: Stage
    prefix: str
    ignored: list[str]


def read_solver(path: StrPath) -> SolverFile:
    return parse_solver(read_text(path), path)


def parse_solver(text: str, origin: StrPath) -> SolverFile:
    try:
        values = _values(text)
        net = _take(values, "train_net") or _take(values, "net")
        if not net:
            raise SettingsError("it has no train_net, from which the network is recognised")
        kind = _take(values, "type") or _take(values, "solver_type") or "SGD"
        if kind != "SGD":
            raise SettingsError(f"the solver type is {kind}, but only SGD is offered")
        settings = {**_network(net), **_schedule(values)}
        prefix = _take(values, "snapshot_prefix") or settings["preset"]
        checked = flatten(apply(Settings(), settings))
    except SettingsError as error:
        raise DataError.of("bad-config", origin, str(error)) from None
    return SolverFile({name: checked[name] for name in settings}, _stage(net), prefix, list(values))


def _values(text: str) -> dict[str, list[str]]:
    values, place = defaultdict(list), 0
    while place < len(text):
        if (token := _TOKEN.match(text, place)) is None:
            raise SettingsError(f"line {text.count(chr(10), 0, place) + 1} is not `key: value`")
        if token[1]:
            values[token[1]].append(token[2].strip("\"'"))
        place = token.end()
    return dict(values)


def _take(values: dict[str, list[str]], key: str) -> str | None:
    first, *others = values.pop(key, [None])
    if others:
        raise SettingsError(f"{key} is given more than once")
    return first


def _schedule(values: dict[str, list[str]]) -> dict[str, Any]:
    policy = _take(values, "lr_policy")
    if policy not in _NEEDED_BY_POLICY:
        raise SettingsError(
            f"lr_policy must be one of {', '.join(_NEEDED_BY_POLICY)}, not {policy}"
        )
    for key in ("base_lr", *_NEEDED_BY_POLICY[policy]):
        if key not in values:
            raise SettingsError(f"{key} is missing")
    return {
        **_CAFFE_DEFAULTS,
        **{ours: _take(values, key) for key, ours in _SAME_MEANING.items() if key in values},
        "drop_every": _take(values, "stepsize") if policy == "step" else 0,
        "drop_steps": values.pop("stepvalue") if policy == "multistep" else (),
        "optimiser": "caffe-sgd",
    }


def _network(net: str) -> dict[str, Any]:
    folders = re.split(r"[\\/]+", net.lower())
    named = re.findall(rf"(?<![a-z\d])({'|'.join(_PRESETS)})(?![a-z\d])", net.lower())
    if not named:
        raise SettingsError(
            f"the path {net} names none of ZF, VGG_CNN_M_1024, VGG16 and ResNet-50, -101 or -152; "
            "other Caffe graphs are not interpreted"
        )
    for_coco = {"anchor_sizes": (64, 128, 256, 512), "dropout": 0} if "coco" in folders else {}
    return {"preset": _PRESETS[named[-1]], **for_coco}


def _stage(net: str) -> Stage:
    folder, name = ["", *re.split(r"[\\/]+", net.lower())][-2:]
    shares_trunk = "stage2" in name
    if "fast_rcnn" in name or folder == "fast_rcnn":
        return _ALTERNATING[3] if shares_trunk else replace(_ALTERNATING[1], restarts="nothing")
    if "rpn" in name:
        return _ALTERNATING[2 if shares_trunk else 0]
    return SCHEMES["end-to-end"][0]
