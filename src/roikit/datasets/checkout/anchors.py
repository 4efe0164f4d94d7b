"""The anchors that a checkout uses. Tutorials set them in four different files."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from roikit.datasets.checkout.prototxt import Graph
from roikit.datasets.checkout.symbols import Class, Function, Instance, Unknown
from roikit.datasets.checkout.values import Reader
from roikit.errors import DataError, SettingsError
from roikit.targets.anchors import rounded_anchors

STRIDE = 16
CONFIG_KEYS = {
    "scales": "ANCHOR_SCALES",
    "ratios": "ANCHOR_RATIOS",
    "base_size": "ANCHOR_BASE_SIZE",
}

_LAYERS = {"ProposalLayer": "proposal_layer.py", "AnchorTargetLayer": "anchor_target_layer.py"}
_GENERATOR_FOLDERS = ("rpn", "rpn_msr", "layer_utils", "model/rpn")
_PARAMETERS = ("base_size", "ratios", "scales")  # of generate_anchors, in order

# Values by the names above, each with the file that it comes from.
Sourced = dict[str, tuple[Any, Path]]


@dataclass(frozen=True)
class Anchors:
    scales: tuple[float, ...] = (8, 16, 32)
    ratios: tuple[float, ...] = (0.5, 1, 2)
    base_size: int = STRIDE
    origin: str = field(default="", compare=False)  # where they were found, for messages

    @classmethod
    def of(cls, cfg: Mapping[str, Any], origin: str = "") -> "Anchors":
        """The anchors that a config's keys describe. Those it lacks keep the stock values."""
        values = {}
        for name, key in CONFIG_KEYS.items():
            numbers = np.ravel(cfg.get(key, getattr(cls, name)))
            if not (numbers.size and numbers.dtype.kind in "iuf" and (numbers > 0).all()):
                raise SettingsError(f"{origin or key}: the anchors' {name} must be numbers above 0")
            values[name] = tuple(numbers.tolist())
        return cls(values["scales"], values["ratios"], values["base_size"][0], origin)

    def __len__(self) -> int:
        return len(self.scales) * len(self.ratios)

    def __str__(self) -> str:
        base = "" if self.base_size == STRIDE else f", base size {self.base_size}"
        return f"scales {list(self.scales)}, ratios {list(self.ratios)}{base}"

    def settings(self) -> dict[str, Any]:
        """Native settings that give these anchors, in this order."""
        is_plain = self.base_size == STRIDE and list(self.scales) == sorted(self.scales)
        exact = rounded_anchors(self.base_size, self.ratios, self.scales).tolist()
        return {
            "anchor_sizes": [self.base_size * scale for scale in self.scales],
            "anchor_ratios": self.ratios,
            "base_anchors": () if is_plain else [exact],
        }


def generator_defaults(root: Path, cfg: dict[str, Any]) -> Sourced:
    """The default arguments of the checkout's `generate_anchors`, some perhaps `Unknown`."""
    for folder in _GENERATOR_FOLDERS:
        if (file := root / "lib" / folder / "generate_anchors.py").is_file():
            generator = Reader(root, cfg).module(file).names.get("generate_anchors")
            defaults = generator.defaults if isinstance(generator, Function) else {}
            return {name: (defaults[name], file) for name in _PARAMETERS if name in defaults}
    return {}


def from_code(root: Path, cfg: dict[str, Any], has_config_keys: bool) -> Sourced:
    """What the checkout's Python files set, where it differs from the stock anchors.

    With `has_config_keys`, the network passes `cfg`'s scales and ratios, so only the base counts.
    """
    reader, found = Reader(root, cfg), generator_defaults(root, cfg)
    if has_config_keys:
        found = {name: found[name] for name in found if name == "base_size"}
    layers = [
        _layer_arguments(reader, root / "lib/rpn" / file, name) for name, file in _LAYERS.items()
    ]
    found |= _agreed(layers)
    networks = [root / f"lib/networks/VGGnet_{phase}.py" for phase in ("train", "test")]
    found |= _agreed([_network_constants(reader, file) for file in networks])

    for name, (value, _) in found.items():
        if isinstance(value, Unknown):
            message = f"line {value.line}: the anchors' {name} cannot be told without running it"
            raise DataError.of("bad-config", value.file, f"{message}; write the numbers there")
    return {
        name: (value, file)
        for name, (value, file) in found.items()
        if not np.array_equal(value, getattr(Anchors, name))
    }


def from_graph(graph: Graph) -> Sourced:
    """What the `param_str` of the RPN's layers set."""
    layers = []
    for parameters in filter(None, map(graph.parameters, _LAYERS)):
        _require_stride(parameters.get("feat_stride", STRIDE), graph.file)
        given = {str(key).removeprefix("anchor_"): value for key, value in parameters.items()}
        layers.append({name: (given[name], graph.file) for name in _PARAMETERS if name in given})
    return _agreed(layers)


def _agreed(sources: list[Sourced]) -> Sourced:
    """The values of all `sources`, which must not contradict each other."""
    merged = Sourced()
    for name, (value, file) in (item for source in sources for item in source.items()):
        other, other_file = merged.setdefault(name, (value, file))
        if isinstance(value, Unknown) or isinstance(other, Unknown):
            merged[name] = (value if isinstance(value, Unknown) else other), file
        elif not np.array_equal(value, other):
            place = "its other layer" if file == other_file else other_file
            values = [np.ravel(each).tolist() for each in (value, other)]
            message = f"the anchors' {name} are {values[0]}, but {values[1]} in {place}"
            raise DataError.of("bad-config", file, f"{message}; make them the same")
    return merged


def _layer_arguments(reader: Reader, file: Path, class_name: str) -> Sourced:
    """What a Caffe layer passes to `generate_anchors` when its `param_str` sets no anchors."""
    cls = reader.module(file).names.get(class_name) if file.is_file() else None
    if not isinstance(cls, Class):
        return {}
    parameters = dict.fromkeys(("param_str", "param_str_"), f"feat_stride: {STRIDE}")
    setup = reader.member(Instance(cls, attributes=parameters), "setup")
    if not isinstance(setup, Function):
        return {}
    scope = reader.variables(setup)
    for node in ast.walk(setup.node):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("generate_anchors"):
            given = dict(zip(_PARAMETERS, node.args, strict=False))
            given |= {word.arg: word.value for word in node.keywords if word.arg in _PARAMETERS}
            return {name: (reader.value(value, scope), file) for name, value in given.items()}
    return {}


def _network_constants(reader: Reader, file: Path) -> Sourced:
    """What one of Faster-RCNN_TF's network files sets at its top."""
    names = reader.module(file).names if file.is_file() else {}
    _require_stride(names.get("_feat_stride", STRIDE), file)
    keys = {name: f"anchor_{name}" for name in ("scales", "ratios")}
    return {name: (names[key], file) for name, key in keys.items() if key in names}


def _require_stride(stride: Any, file: Path) -> None:
    if np.ravel(stride).tolist() != [STRIDE]:
        message = (
            f"its feat_stride is {stride}, which takes a trunk with other layers. "
            "That cannot be followed; for small objects, `roikit train` has finer strides"
        )
        raise DataError.of("bad-config", file, message)
