"""Writing an ONNX graph as ordinary expressions."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, partialmethod
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

OPSET = 18
_END = 2**62


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. Python's floats become float32 beside it, and its ints int64."""

    graph: "Graph"
    name: str

    def _binary(self, operator: str, other: Any) -> "Value":
        return self.graph.node(operator, self, other)

    __add__ = partialmethod(_binary, "Add")
    __sub__ = partialmethod(_binary, "Sub")
    __mul__ = partialmethod(_binary, "Mul")
    __truediv__ = partialmethod(_binary, "Div")
    __ge__ = partialmethod(_binary, "GreaterOrEqual")
    __le__ = partialmethod(_binary, "LessOrEqual")

    def __getitem__(self, part: slice) -> "Value":
        """A slice of the last axis."""
        return self.graph.Slice(self, [part.start or 0], [part.stop or _END], [-1])

    def reshape(self, *shape: int) -> "Value":
        return self.graph.Reshape(self, shape)

    def to(self, dtype: type) -> "Value":
        return self.graph.Cast(self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """Each ONNX operator is a method, such as `graph.Concat(a, b, axis=0)`."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix  # of the names, for nodes that will join another graph's
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return partial(self.node, operator)

    def rename(self, value: Value, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        return self.outputs(1, operator, *inputs, **attributes)[0]

    def outputs(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add a node with `count` outputs. Inputs that are not `Value`s become constants."""
        names = [f"{self._prefix}{operator}{len(self.nodes)}.{index}" for index in range(count)]
        input_names = [self._input_name(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, input_names, names, **attributes))
        return [Value(self, name) for name in names]

    def add_module(
        self, module: torch.nn.Module, value: Value, example: torch.Tensor, dynamic_axes: list[int]
    ) -> list[Value]:
        """A PyTorch module's outputs for `value`, shaped like `example` but for `dynamic_axes`."""
        shapes = (dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC),)
        with _quiet(), torch.no_grad():
            program = torch.onnx.export(
                module.eval(), (example,), dynamic_shapes=shapes, opset_version=OPSET, dynamo=True
            )
        assert program is not None
        subgraph = onnx.compose.add_prefix_graph(program.model_proto.graph, f"{len(self.nodes)}/")
        self.rename(value, subgraph.input[0].name)
        for node in subgraph.node:
            del node.metadata_props[:]  # stack traces, which hold the user's paths
        self.nodes += subgraph.node
        self.constants += subgraph.initializer
        return [Value(self, output.name) for output in subgraph.output]

    def _input_name(self, value: Any) -> str:
        if value is None or isinstance(value, Value):
            return value.name if value else ""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        name = f"{self._prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter, whose warnings are about itself and not the user's model."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
