"""Detecting code that builds its anchors without `generate_anchors`."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from roikit.errors import DataError
from roikit.legacy.checkout import python2
from roikit.legacy.checkout.symbols import Function

PARAMETERS = ("base_size", "ratios", "scales")  # of generate_anchors, in order


def generator_calls(tree: ast.AST) -> list[ast.Call]:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [call for call in calls if _calls_generator(call)]


def check_generator(generator: Function) -> None:
    """Raise `DataError` unless `generate_anchors` makes its result from its parameters alone."""
    file = generator.scope.file
    parameters = {argument.arg for argument in generator.node.args.args} & set(PARAMETERS)
    sources = {name: {name} for name in parameters}  # the parameters that each variable is from
    steps = ast.Assign | ast.AugAssign | ast.Return
    statements = [node for node in ast.walk(generator.node) if isinstance(node, steps)]
    for statement in sorted(statements, key=lambda node: node.lineno):
        read = set[str]().union(*(sources.get(name, ()) for name in _names(statement, ast.Load)))
        for name in _names(statement, ast.Store):
            only_converts = rf"{name} = (np\.\w*array|list|tuple)\({name}\b[^()]*\)"
            if name in parameters and not re.fullmatch(only_converts, ast.unparse(statement)):
                _refuse(file, statement.lineno)
            sources[name] = read
        ignores_parameters = isinstance(statement, ast.Return) and read != parameters
        if ignores_parameters or set(_numbers(statement)) - {0, 1}:
            _refuse(file, statement.lineno)


def check_layer(file: Path, may_pass_numbers: bool) -> None:
    """Raise `DataError` unless the file's anchors are just what `generate_anchors` returns."""
    if not file.is_file():
        return
    tree = python2.parse(file)
    for node in ast.walk(tree):
        match node:
            case ast.Assign([target]) | ast.AugAssign(target) if re.fullmatch(
                r"(self\.)?_anchors(\[.*)?", ast.unparse(target)
            ):
                is_generated = re.search(r"\b(generate)?_anchors", ast.unparse(node.value))
                if not is_generated or list(_numbers(node.value)):
                    _refuse(file, node.lineno)
    calls = generator_calls(tree)
    for call in () if may_pass_numbers else calls:
        if any(list(_numbers(argument)) for argument in ast.iter_child_nodes(call)):
            _refuse(file, call.lineno)
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    if functions and not calls:
        _refuse(file, functions[0].lineno)


def _calls_generator(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).endswith("generate_anchors")


def _names(tree: ast.AST, use: type[ast.expr_context]) -> list[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, use)]


def _numbers(node: ast.AST) -> Iterator[float]:
    """The numbers that are written under `node`, without those passed to `generate_anchors`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        yield node.value
    elif not _calls_generator(node):
        for child in ast.iter_child_nodes(node):
            yield from _numbers(child)


def _refuse(file: Path, line: int) -> NoReturn:
    message = (
        f"line {line}: anchors that the code writes by itself cannot be followed; "
        "restore it, and give the scales and ratios with --set ANCHOR_SCALES and ANCHOR_RATIOS"
    )
    raise DataError.of("bad-config", file, message)
