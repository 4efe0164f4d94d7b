"""Comparing a checkout's label loader with the stock one."""

import ast
import re
from collections.abc import Callable, Iterator
from typing import Any

from roikit.legacy.checkout import python2
from roikit.legacy.checkout.symbols import Function

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# All the constants of the stock loaders. Any other is a sign of an edit.
_STOCK_CONSTANTS = {
    *(*_CORNERS, "object", "name", "bndbox", "difficult", "use_diff", "\n"),
    *("r", "rb", "rt", "wb", "bytes"),
    *("boxes", "gt_classes", "gt_overlaps", "gt_ishard", "flipped", "seg_areas", 0, 1, 4, None),
}


def edited_lines(method: Function, *signs: Callable[[ast.AST], bool]) -> list[int]:
    """The lines with one of `signs`, or a constant or a condition that the stock method lacks."""
    nodes = _working_nodes(method.node)
    lines = {node.lineno for node in nodes if any(sign(node) for sign in (_is_unusual, *signs))}
    for test in _conditions(method):
        is_stock = re.search(r"diff|len\(|exists\(", ast.unparse(test))
        if not (is_stock or _tests_for_a_class(test)):
            lines.add(test.lineno)
    return sorted(lines)


def drops_other_classes(loader: Function) -> bool:
    """Whether it skips objects whose class is not listed, where the stock loader fails."""
    handlers = [node for node in walk(loader) if isinstance(node, ast.ExceptHandler)]
    skips_on_error = any(isinstance(handler.body[-1], ast.Continue) for handler in handlers)
    return skips_on_error or any(map(_tests_for_a_class, _conditions(loader)))


def pixel_shifts(loader: Function) -> tuple[float, ...]:
    """The offsets of its xmin, ymin, xmax and ymax from the stock loader's."""
    return tuple(1 - _subtracted_from(corner, loader) for corner in _CORNERS)


def walk(method: Function | None) -> Iterator[ast.AST]:
    yield from ast.walk(method.node) if method else ()


def constants(node: ast.AST) -> set[Any]:
    return {child.value for child in ast.walk(node) if isinstance(child, ast.Constant)}


def reads_corners(loader: Function) -> bool:
    return constants(loader.node) >= set(_CORNERS)


def _is_unusual(node: Any) -> bool:
    """Whether this is unreadable, a constant that no stock loader has, or rescales a corner."""
    match node:
        case ast.Constant(str() as text) if "/" in text or re.search(r"\.(xml|txt|pkl)$", text):
            return False
        case ast.Constant(value):
            return value not in _STOCK_CONSTANTS
        case ast.Name(python2.UNREADABLE):
            return True
        case ast.BinOp(_, op) if not isinstance(op, ast.Sub):
            return bool(constants(node) & set(_CORNERS))
    return False


def reworks_a_list(node: ast.AST) -> bool:
    """Whether this takes some of a file's lines, or some of each line."""
    called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    selects = re.search(r"(split|splitext|basename|partition|replace|sample|choice|slice)$", called)
    return isinstance(node, ast.Subscript) or bool(selects)


def leaves_out_difficult(loader: Function) -> bool:
    """Whether the difficult flag, or a variable that holds it, decides which objects are read."""
    words = {"difficult", "use_diff"}

    def is_about_it(node: ast.AST) -> bool:
        return not words.isdisjoint(re.findall(r"\w+", ast.unparse(node)))

    tests: list[ast.expr] = []
    for node in _working_nodes(loader.node):
        match node:
            case ast.Assign([ast.Name(name)], value) if is_about_it(value):
                words.add(name)
            case ast.comprehension(ifs=conditions):
                tests += conditions
            case ast.If(test) if re.search(r"continue|append|remove|xmin", ast.unparse(node)):
                tests.append(test)
    only_finds_the_tag = re.compile(r"\S+ (is|is not|==|!=) None")
    return any(
        is_about_it(test) and not only_finds_the_tag.fullmatch(ast.unparse(test)) for test in tests
    )


def _working_nodes(node: ast.AST) -> Iterator[Any]:
    """The nodes under `node`, except those of docstrings, messages and paths."""
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.Assert() | ast.Raise() | ast.Expr(ast.Constant()):
                pass
            case ast.Call(ast.Name("print") | ast.Attribute(attr="join" | "format")):
                pass
            case _:
                yield child
                yield from _working_nodes(child)


def _conditions(method: Function) -> Iterator[ast.expr]:
    for node in walk(method):
        if isinstance(node, ast.If | ast.While | ast.IfExp):
            yield node.test
        elif isinstance(node, ast.comprehension):
            yield from node.ifs


def _tests_for_a_class(test: ast.expr) -> bool:
    return bool(re.search(r" in self\._?class|_class_to_ind\.has_key", ast.unparse(test)))


def _subtracted_from(corner: str, loader: Function) -> float:
    """The number that the loader subtracts from a coordinate. The stock loader subtracts 1."""
    holders = set[str]()
    total: float = 0
    for node in walk(loader):
        if isinstance(node, ast.Assign) and constants(node.value) & set(_CORNERS) == {corner}:
            holders.update(map(ast.unparse, node.targets))
    for node in walk(loader):
        match node:
            case ast.BinOp(
                left, ast.Sub(), ast.Constant(int() | float() as amount)
            ) | ast.AugAssign(left, ast.Sub(), ast.Constant(int() | float() as amount)) if (
                _is_corner(left, corner, holders)
            ):
                total = max(total, amount)
    return total


def _is_corner(node: ast.expr, corner: str, holders: set[str]) -> bool:
    if corner in constants(node) or ast.unparse(node) in holders:
        return True
    # A loop over the tags' names reads all four in one expression.
    return not holders and ".text" in ast.unparse(node)
