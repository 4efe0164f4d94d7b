"""Finding in a checkout the classes, anchors and config that a weights file lacks."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from roikit.errors import DataError
from roikit.legacy.checkout import Checkout, anchors, flatten, nest, recipes, shown
from roikit.legacy.checkout.anchors import CONFIG_KEYS, Anchors, Sourced
from roikit.legacy.checkout.flavours import Flavour
from roikit.legacy.checkout.imdbs import Imdbs
from roikit.legacy.checkout.prototxt import Graph, TupleLoader
from roikit.legacy.checkout.symbols import Unknown
from roikit.utils.console import say, warn
from roikit.utils.files import StrPath
from roikit.utils.yaml_files import read_yaml

_CFGS = ("cfgs", "experiments/cfgs")


@dataclass(frozen=True)
class Experiment:
    """A detector's classes, anchors and config. Missing ones take the stock code's values."""

    classes: Sequence[str] | None = None
    anchors: Anchors | None = None
    config: dict[str, Any] = field(default_factory=dict)  # by the originals' dotted keys
    checkout: Checkout | None = None  # if `config` already includes its edits


@dataclass(frozen=True)
class Outputs:
    """The numbers of classes and anchors, which the weights show."""

    flavour: Flavour
    preset: str
    num_classes: int | None  # besides the background; None for an RPN alone
    num_anchors: int | None  # None without an RPN


def complete(known: Experiment, weights: StrPath, outputs: Outputs) -> Experiment:
    """`known`, with what it lacks from the checkout around `weights` or the working directory."""
    checkout = known.checkout or Checkout.around(Path(weights).parent) or Checkout.around()
    if checkout is None or checkout.flavour.follows_tf != outputs.flavour.follows_tf:
        return known
    # Training puts its snapshots in folders that are named for the config and the dataset.
    folders = Path(os.path.abspath(weights)).parent.parts[::-1]
    recipe = _recipe(checkout, folders)
    config = known.config if known.checkout else _config(checkout, outputs, folders) | known.config
    classes, found = known.classes, known.anchors
    if outputs.num_classes and not classes:
        classes = _classes(checkout, config, [recipe.imdb, *folders], outputs)
    if outputs.num_anchors and not found:
        found = _anchors(checkout, config, recipe, outputs)
    return Experiment(classes, found, config, checkout)


def _config(checkout: Checkout, outputs: Outputs, folders: Sequence[str]) -> dict[str, Any]:
    """config.py's values, overridden by the experiment file's."""
    root = checkout.root
    config = {"ROOT_DIR": str(root), "DATA_DIR": str(root / "data")}
    config |= checkout.config(checkout.flavour)[0]
    files = [root / place / f"{name}.yml" for name in (*folders, outputs.preset) for place in _CFGS]
    file = next(filter(Path.is_file, files), None)
    config |= flatten(read_yaml(file, TupleLoader)) if file else ()
    for key, value in config.items():
        if isinstance(value, Unknown) and key.startswith("ANCHOR"):
            message = f"line {value.line}: {key} cannot be told without running it"
            raise DataError.of("bad-config", value.file, message)
        if isinstance(value, Unknown) and "GPU" not in key:
            warn(shown(f"{value}: {key} cannot be told without running it, so it is left out"))
    sources = [
        path for path in (root / checkout.flavour.config_file, file) if path and path.exists()
    ]
    if sources:
        say(shown(f"The settings are from {' and '.join(map(str, sources))}"))
    return {key: value for key, value in config.items() if not isinstance(value, Unknown)}


def _recipe(checkout: Checkout, folders: Sequence[str]) -> recipes.Recipe:
    if checkout.flavour == Flavour.JWYANG:
        known = recipes.from_python(checkout.root, "trainval_net.py")
    else:
        known = recipes.from_shell(checkout.root)
    by_folder = {recipe.imdb: recipe for recipe in reversed(known.values())} | known
    names = (name for name in (*folders, "pascal_voc") if name in by_folder)
    return by_folder.get(next(names, "pascal_voc"), recipes.Recipe("", "", {}))


def _classes(
    checkout: Checkout, config: dict[str, Any], names: Sequence[str], outputs: Outputs
) -> Sequence[str] | None:
    """The classes of the first registered dataset among `names`, or else `pascal_voc`'s."""
    imdbs = Imdbs(checkout.root, nest(config))
    parts = (part for name in names for part in name.split("+"))
    named = [imdbs.named(part) for part in parts if part in imdbs.registered()]
    for imdb in (*named, imdbs.pascal_voc("trainval", "2007", None)):
        if imdb and imdb.classes and len(imdb.classes) - 1 == outputs.num_classes:
            say(shown(f"The classes are from {imdb.file}: {', '.join(imdb.classes[1:])}"))
            return imdb.classes[1:]
    return None


def _anchors(
    checkout: Checkout, config: dict[str, Any], recipe: recipes.Recipe, outputs: Outputs
) -> Anchors | None:
    """The checkout's anchors, if they are as many as the weights have."""
    config_file = checkout.root / checkout.flavour.config_file
    root, flavour = checkout.root, checkout.flavour

    def under(given: Sourced) -> Anchors:
        code = anchors.from_code(root, nest(config), flavour.follows_tf, settled=given)
        return _as_anchors(_sourced(config, config_file) | anchors.edited(code) | given)

    sources = [anchors.from_graph(graph) for graph in _test_graphs(checkout, outputs)]
    if scripted := _sourced(recipe.config, recipe.file or config_file):
        # Only jwyang's script cannot be bypassed. Elsewhere an edited config may have applied.
        may_bypass = flavour != Flavour.JWYANG and under({}) != Anchors()
        sources = [scripted, {}] if may_bypass else [scripted]
    candidates = {under(source): None for source in sources or [{}]}
    fitting = [each for each in candidates if len(each) == outputs.num_anchors]
    if len(fitting) > 1:
        listed = "; ".join(f"{each} in {each.origin or 'the others'}" for each in fitting)
        message = (
            f"the checkout has several anchors that fit the weights ({listed}). "
            "Name the right ones with roikit legacy convert_net, by --def or --set ANCHOR_SCALES"
        )
        raise DataError.of("bad-config", checkout.root, shown(message))
    if fitting and fitting[0] != Anchors():
        say(shown(f"The anchors are from {fitting[0].origin}: {fitting[0]}"))
    return fitting[0] if fitting else None


def _sourced(config: dict[str, Any], file: Path) -> Sourced:
    return {name: (config[key], file) for name, key in CONFIG_KEYS.items() if key in config}


def _as_anchors(source: Sourced) -> Anchors:
    anchors.require_known(source)
    origin = " and ".join(dict.fromkeys(str(file) for _, file in source.values()))
    return Anchors.of({CONFIG_KEYS[name]: value for name, (value, _) in source.items()}, origin)


def _test_graphs(checkout: Checkout, outputs: Outputs) -> list[Graph]:
    """The definitions under `models` that have an RPN, and that the weights could belong to."""
    if outputs.flavour != Flavour.PY:
        return []
    files = sorted((checkout.root / "models").glob("**/*test*"))
    graphs = []
    for file in (file for file in files if file.suffix in (".prototxt", ".pt")):
        try:
            graphs.append(Graph.read(file))
        except DataError as error:
            warn(shown(f"{error}, so its anchors are not considered"))
    scores = outputs.num_classes and outputs.num_classes + 1
    fitting = [
        graph
        for graph in graphs
        if graph.parameters("ProposalLayer") is not None
        and graph.preset in (outputs.preset, None)
        and graph.outputs("cls_score") in (scores, None)
        and graph.outputs("rpn_cls_score") in (2 * (outputs.num_anchors or 0), None)
    ]
    return [graph for graph in fitting if graph.outputs("cls_score")] or fitting
