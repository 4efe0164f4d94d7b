"""Running py-faster-rcnn's demo.py as it is, edits and all: in Python 2, and with Caffe's calls."""

import ast
import pickle
import sys
from argparse import Namespace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from roikit.errors import RoikitError
from roikit.legacy import config, edits
from roikit.legacy.checkout import python2
from roikit.legacy.checkout.experiment import Experiment
from roikit.legacy.commands.parser import device_of
from roikit.legacy.commands.weights import named_anchors

if TYPE_CHECKING:
    from roikit.inference import Detector


def run_demo(path: str) -> None:
    names: dict[str, Any] = {"__name__": "__main__", "__file__": path, "xrange": range}
    names["_divide"] = _divide
    stand_ins = {"caffe": _Caffe(names), "cPickle": pickle}
    sys.modules.update(stand_ins)
    try:
        exec(compile(_as_python3(Path(path)), path, "exec"), names)
    finally:
        for name in stand_ins:
            del sys.modules[name]


class _Caffe(ModuleType):
    """The part of Caffe's API that a demo calls."""

    TEST = "test"

    def __init__(self, script_names: dict[str, Any]) -> None:
        super().__init__("caffe")
        self._script_names, self._device = script_names, "gpu"

    def set_mode_cpu(self) -> None:
        self._device = "cpu"

    def set_mode_gpu(self) -> None:
        self._device = "gpu"

    def set_device(self, index: int) -> None:
        config.cfg.GPU_ID = index

    def Net(self, definition: str, weights: str, _phase: str) -> "Detector":
        """The detector, with the script's `CLASSES` if the weights hold none."""
        from roikit.inference import Detector
        from roikit.inference.importers import is_foreign, load_model
        from roikit.inference.predictor import Predictor
        from roikit.runtime.compute import Compute
        from roikit.settings.training import ComputeSettings

        classes, experiment = None, None
        if is_foreign(weights):
            classes = self._script_names.get("CLASSES", ())[1:] or None
            anchors, values = named_anchors(definition), config.flattened()
            experiment = Experiment(classes, anchors, values, edits.state.checkout)
        compute = Compute.choose(ComputeSettings(device_of(Namespace(device=self._device))))
        return Detector(Predictor(load_model(weights, classes, experiment), compute))


def _as_python3(path: Path) -> ast.Module:
    """The file's tree. If it has print statements, they are calls, and / divides as it did."""
    source = path.read_text(encoding="utf-8", errors="replace")
    translated = python2.with_print_calls(source)
    tree = ast.parse(translated, str(path))
    imports = (node for node in tree.body if isinstance(node, ast.ImportFrom))
    has_true_division = any(alias.name == "division" for node in imports for alias in node.names)
    if translated == source or has_true_division:
        return tree
    return ast.fix_missing_locations(_ClassicDivision().visit(tree))


class _ClassicDivision(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Div):
            return node
        call = ast.Call(ast.Name("_divide", ast.Load()), [node.left, node.right], [])
        return ast.copy_location(call, node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if isinstance(node.op, ast.Div):
            raise RoikitError(f"line {node.lineno}: /= differs in Python 2; write a = a / b")
        return self.generic_visit(node)


def _divide(a: Any, b: Any) -> Any:
    """Python 2's `a / b`, which rounds down between whole numbers."""
    are_whole = all(np.issubdtype(np.asarray(value).dtype, np.integer) for value in (a, b))
    return a // b if are_whole else a / b
