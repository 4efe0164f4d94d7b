"""The anchors that a checkout uses. Tutorials set them in four different files."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from roikit.errors import DataError, SettingsError
from roikit.legacy.checkout import anchor_code, python2
from roikit.legacy.checkout.anchor_code import PARAMETERS
from roikit.legacy.checkout.prototxt import Graph
from roikit.legacy.checkout.symbols import Class, Function, Instance, Scope, Unknown
from roikit.legacy.checkout.values import Reader
from roikit.targets.anchors import rounded_anchors
from roikit.utils.console import warn

STRIDE = 16
CONFIG_KEYS = {
    "scales": "ANCHOR_SCALES",
    "ratios": "ANCHOR_RATIOS",
    "base_size": "ANCHOR_BASE_SIZE",
}

_LAYERS = {"ProposalLayer": "proposal_layer.py", "AnchorTargetLayer": "anchor_target_layer.py"}
_GENERATOR_FOLDERS = ("rpn", "rpn_msr", "layer_utils", "model/rpn")
_TF_LAYERS = ("proposal_layer", "anchor_target_layer")  # Faster-RCNN_TF's functions
# In tf-faster-rcnn and the ports, these hand the config's anchors on, and these set the stride.
_PASSING_FILES = ("layer_utils/snippets.py", *(f"model/rpn/{file}" for file in _LAYERS.values()))
_NET_FILES = ("network.py", "vgg16.py", "resnet_v1.py")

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
            if not isinstance(generator, Function):
                return {}
            anchor_code.check_generator(generator)
            defaults = generator.defaults
            return {name: (defaults[name], file) for name in PARAMETERS if name in defaults}
    return {}


def from_code(
    root: Path, cfg: dict[str, Any], has_config_keys: bool, settled: Collection[str] = ()
) -> Sourced:
    """The anchor values in the checkout's code, except `settled`. Some may be `Unknown`.

    With `has_config_keys`, the network passes `cfg`'s scales and ratios, so only the base counts.
    """
    reader, found = Reader(root, cfg), generator_defaults(root, cfg)
    if has_config_keys:
        found = {name: found[name] for name in found if name == "base_size"}
        for name in _PASSING_FILES:
            anchor_code.check_layer(root / "lib" / name, may_pass_numbers=False)
        for name in _NET_FILES:
            _check_net_stride(reader, root / "lib/nets" / name)
    layers = [
        _layer_arguments(reader, root / "lib/rpn" / file, name) for name, file in _LAYERS.items()
    ]
    networks = [root / f"lib/networks/VGGnet_{phase}.py" for phase in ("train", "test")]
    passed = _agreed([_network_constants(reader, file) for file in networks], settled)
    layers += [_tf_layer_arguments(reader, root, name, passed) for name in _TF_LAYERS]
    return _agreed([found], settled) | passed | _agreed(layers, settled)


def edited(found: Sourced) -> Sourced:
    """The values in `found` that differ from the stock anchors."""
    return {
        name: (value, file)
        for name, (value, file) in found.items()
        if not np.array_equal(value, getattr(Anchors, name))
    }


def require_known(found: Sourced) -> None:
    for name, (value, _) in found.items():
        if isinstance(value, Unknown):
            message = (
                f"line {value.line}: the anchors' {name} cannot be told without running it, "
                f"so the prototxt or --set {CONFIG_KEYS[name]} must give the numbers"
            )
            raise DataError.of("bad-config", value.file, message)


def from_graph(graph: Graph) -> Sourced:
    """The anchor values in the `param_str` of the RPN's layers."""
    layers = []
    for parameters in filter(None, map(graph.parameters, _LAYERS)):
        _require_stride(parameters.get("feat_stride", STRIDE), graph.file)
        given = {str(key).removeprefix("anchor_"): value for key, value in parameters.items()}
        if given.pop("allowed_border", 0):
            warn(f"{graph.file}: its allowed_border is not followed")
        if others := sorted(given.keys() - {"feat_stride", *PARAMETERS}):
            message = f"{', '.join(others)} in a param_str cannot be followed"
            known = f"only feat_stride, {', '.join(PARAMETERS)}"
            raise DataError.of("bad-config", graph.file, f"{message}, {known}")
        layers.append({name: (given[name], graph.file) for name in PARAMETERS if name in given})
    return _agreed(layers)


def _agreed(sources: list[Sourced], settled: Collection[str] = ()) -> Sourced:
    """The merged values of `sources`, except the `settled` names. Raises if they conflict."""
    merged = Sourced()
    for name, (value, file) in (item for source in sources for item in source.items()):
        if name in settled:
            continue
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
    """The arguments that a Caffe layer gives `generate_anchors` if its `param_str` sets none."""
    anchor_code.check_layer(file, may_pass_numbers=True)
    cls = reader.module(file).names.get(class_name) if file.is_file() else None
    if not isinstance(cls, Class):
        return {}
    parameters = dict.fromkeys(("param_str", "param_str_"), f"feat_stride: {STRIDE}")
    setup = reader.member(Instance(cls, attributes=parameters), "setup")
    return _arguments(reader, setup) if isinstance(setup, Function) else {}


def _tf_layer_arguments(reader: Reader, root: Path, name: str, passed: Sourced) -> Sourced:
    """The arguments that a Faster-RCNN_TF layer adds to its network's, for `generate_anchors`."""
    file = root / f"lib/rpn_msr/{name}_tf.py"
    anchor_code.check_layer(file, may_pass_numbers=True)
    layer = reader.module(file).names.get(name) if file.is_file() else None
    if not isinstance(layer, Function):
        return {}
    given = {"anchor_scales": Anchors.scales}  # the networks always pass these
    given |= {f"anchor_{key}": value for key, (value, _) in passed.items()}
    found = _arguments(reader, replace(layer, defaults=layer.defaults | given))
    return {
        key: passed[key]
        if key in passed and np.array_equal(value, passed[key][0])
        else (value, file)
        for key, (value, _) in found.items()
    }


def _arguments(reader: Reader, function: Function) -> Sourced:
    """The arguments that `function` passes to `generate_anchors`."""
    scope = reader.variables(function)
    for call in anchor_code.generator_calls(function.node):
        given = dict(zip(PARAMETERS, call.args, strict=False))
        given |= {word.arg: word.value for word in call.keywords if word.arg in PARAMETERS}
        return {name: (reader.value(value, scope), scope.file) for name, value in given.items()}
    return {}


def _network_constants(reader: Reader, file: Path) -> Sourced:
    """The constants at the top of one of Faster-RCNN_TF's network files."""
    names = reader.module(file).names if file.is_file() else {}
    _require_stride(names.get("_feat_stride", STRIDE), file)
    keys = {name: f"anchor_{name}" for name in ("scales", "ratios")}
    return {name: (names[key], file) for name, key in keys.items() if key in names}


def _check_net_stride(reader: Reader, file: Path) -> None:
    for node in ast.walk(python2.parse(file)) if file.is_file() else ():
        match node:
            case ast.Assign([ast.Attribute(attr="_feat_stride")], value):
                _require_stride(reader.value(value, Scope(file)), file)


def _require_stride(stride: Any, file: Path) -> None:
    if np.ravel(stride).tolist() != [STRIDE]:
        message = (
            f"its feat_stride is {stride}, which takes a trunk with other layers. "
            "That cannot be followed; for small objects, `roikit train` has finer strides"
        )
        raise DataError.of("bad-config", file, message)
