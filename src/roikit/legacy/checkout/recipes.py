"""The datasets, anchors, iterations and defaults in a checkout's command-line scripts."""

import ast
import re
from pathlib import Path
from typing import Any, NamedTuple

from roikit.errors import DataError
from roikit.legacy.checkout import python2
from roikit.legacy.checkout.symbols import Function, Scope, Unknown
from roikit.legacy.checkout.values import Reader
from roikit.utils.files import read_bytes

_SHELL_KEYS = {"ANCHORS": "ANCHOR_SCALES", "RATIOS": "ANCHOR_RATIOS"}


class Recipe(NamedTuple):
    imdb: str
    test_imdb: str
    config: dict[str, Any]  # by dotted key
    file: Path | None = None


def from_python(root: Path, script: str) -> dict[str, Recipe]:
    """faster-rcnn.pytorch's recipes, from the branches of `if args.dataset == NAME`."""
    file, recipes = root / script, {}
    for node in ast.walk(python2.parse(file)) if file.is_file() else ():
        match node:
            case ast.If(
                ast.Compare(ast.Attribute(attr="dataset"), [ast.Eq()], [ast.Constant(name)])
            ):
                values = _assigned(node.body, Reader(root, {}), file)
                if "imdb_name" in values or "imdbval_name" in values:
                    words = values.get("set_cfgs") or []
                    config = dict(zip(words[::2], map(_literal, words[1::2]), strict=False))
                    imdbs = values.get("imdb_name", ""), values.get("imdbval_name", "")
                    recipes[str(name)] = Recipe(*imdbs, config, file)
    return recipes


def from_shell(root: Path) -> dict[str, Recipe]:
    """tf-faster-rcnn's and pytorch-faster-rcnn's recipes, from the branches of a `case`."""
    file, recipes = root / "experiments/scripts/train_faster_rcnn.sh", {}
    text = read_bytes(file).decode(errors="replace") if file.is_file() else ""
    for name, body in re.findall(r"^\s*([\w-]+)\)(.*?);;", text, re.M | re.S):
        values = dict(re.findall(r"""^\s*(\w+)=["']?([^"'\r\n]*)""", body, re.M))
        config = {
            key: _literal(values[word]) for word, key in _SHELL_KEYS.items() if word in values
        }
        imdbs = values.get("TRAIN_IMDB", ""), values.get("TEST_IMDB", "")
        recipes[name] = Recipe(*imdbs, config, file)
    return recipes


def flag_defaults(root: Path, script: Path) -> dict[str, Any]:
    """The defaults that a script gives to argparse, by flag. Some may be `Unknown`."""
    defaults: dict[str, Any] = {}
    reader = Reader(root, {})
    for node in ast.walk(python2.parse(script)) if script.is_file() else ():
        match node:
            case ast.Call(ast.Attribute(attr="add_argument"), [ast.Constant(str() as flag), *_]):
                for keyword in node.keywords:
                    match keyword:
                        case ast.keyword("default", value):
                            defaults.setdefault(flag, reader.value(value, Scope(script)))
                        case ast.keyword("action", ast.Constant("store_false")):
                            defaults[flag] = Unknown(script, node.lineno)
    return defaults


def alternating_iterations(root: Path, net_name: str) -> tuple[list[int], Path] | None:
    """The `max_iters` of py-faster-rcnn's four stages, and the file that lists them."""
    file = root / "tools/train_faster_rcnn_alt_opt.py"
    if not file.is_file():
        return None
    reader = Reader(root, {})
    scope = reader.module(file)
    if isinstance(function := scope.names.get("get_solvers"), Function):
        scope = reader.variables(function, net_name)
    counts = scope.names.get("max_iters")
    if counts is None:
        return None
    if not (isinstance(counts, list | tuple) and all(type(count) is int for count in counts)):
        message = "its max_iters cannot be told without running it; give them with --iters"
        raise DataError.of("bad-config", file, message)
    return list(counts), file


def _assigned(statements: list[ast.stmt], reader: Reader, file: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for statement in statements:
        match statement:
            case ast.Assign(
                [ast.Attribute(attr="imdb_name" | "imdbval_name" | "set_cfgs" as name)]
            ):
                values[name] = reader.value(statement.value, Scope(file))
                if isinstance(values[name], Unknown):
                    message = f"line {statement.lineno}: {name} cannot be told without running it"
                    raise DataError.of("bad-config", file, message)
    return values


def _literal(text: Any) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
