"""Finding the layers of a float graph that are worth computing in int8."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

# A linear layer narrower than this gives scores or box deltas. It costs little, and is sensitive.
_MIN_WIDTH = 64
_COLOURS = 3


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution or a linear layer, as G groups that each map K inputs to M outputs."""

    node: onnx.NodeProto
    weight: np.ndarray  # (G · M, C / G, h, w) for a convolution, else (M, K)
    bias: np.ndarray  # (G · M,)
    output: str  # the tensor after the bias, which a node of its own adds to a MatMul

    @property
    def is_conv(self) -> bool:
        return self.node.op_type == "Conv"

    @property
    def input(self) -> str:
        return self.node.input[0]

    @property
    def attributes(self) -> dict[str, Any]:
        return attributes_of(self.node)

    @property
    def matrices(self) -> np.ndarray:
        """The weight as (G, M, K)."""
        return self.weight.reshape(self.attributes.get("group", 1), -1, self.weight[0].size)

    def sample_inputs(self, tensor: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """(G, count, K): what the weight is multiplied by, at random places of its input."""
        if not self.is_conv:
            rows = tensor.reshape(-1, tensor.shape[-1])
            return rows[None, rng.integers(len(rows), size=count)]
        top, left, bottom, right = self.attributes.get("pads", (0, 0, 0, 0))
        padded = np.pad(tensor, [(0, 0), (0, 0), (top, bottom), (left, right)])
        dy, dx = self.attributes.get("dilations", (1, 1))
        height, width = self.weight.shape[2:]
        span = ((height - 1) * dy + 1, (width - 1) * dx + 1)
        windows = sliding_window_view(padded, span, axis=(2, 3))[..., ::dy, ::dx]
        image, y, x = (rng.integers(windows.shape[axis], size=count) for axis in (0, 2, 3))
        return windows[image, :, y, x].reshape(count, len(self.matrices), -1).swapaxes(0, 1)


class FloatGraph:
    """A graph whose constants are folded, with its layers and the tensors that become uint8."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = list(graph.node)
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self._readers[name].append(node)

        # Both are keyed by a node's first output, which is the only name sure to be unique.
        self.layers: dict[str, Layer] = {}
        self.uint8_nodes: dict[str, str] = {}  # to its result after any ReLU, which is fused
        results: set[str] = set()
        for node in self.nodes:
            if layer := self._as_layer(node):
                self.layers[node.output[0]] = layer
            is_residual = node.op_type == "Add" and results.issuperset(node.input)
            if is_residual or (layer and layer.is_conv):
                activation = self._sole_reader(node.output[0], "Relu", "Clip")
                self.uint8_nodes[node.output[0]] = (activation or node).output[0]
                results |= {self.uint8_nodes[node.output[0]], node.input[0]}

    @property
    def uint8_tensors(self) -> list[str]:
        """The tensors that need a fixed range."""
        inputs = [layer.input for layer in self.layers.values() if layer.is_conv]
        return list(dict.fromkeys([*inputs, *self.uint8_nodes.values()]))

    def _as_layer(self, node: onnx.NodeProto) -> Layer | None:
        if node.op_type not in ("Conv", "Gemm", "MatMul"):
            return None
        if not all(name in self._constants for name in node.input[1:]):
            return None
        weight, *biases = (numpy_helper.to_array(self._constants[name]) for name in node.input[1:])
        attributes, output = attributes_of(node), node.output[0]
        if node.op_type == "Conv":
            # A stem gains no speed from int8, and would cause about half of the error.
            is_stem = weight.shape[1] * attributes.get("group", 1) == _COLOURS
            if is_stem or weight.ndim != 4:
                return None
        else:
            if weight.ndim != 2 or min(weight.shape) < _MIN_WIDTH:
                return None
            weight = weight if attributes.get("transB") else weight.T
            add = self._sole_reader(output, "Add")
            bias = self._constants.get(add.input[1]) if add else None
            if add and bias and list(bias.dims) == [len(weight)]:
                biases, output = [*biases, numpy_helper.to_array(bias)], add.output[0]
        return Layer(node, weight, sum(biases, np.zeros(len(weight), np.float32)), output)

    def _sole_reader(self, tensor: str, *operators: str) -> onnx.NodeProto | None:
        readers = self._readers[tensor]
        return readers[0] if len(readers) == 1 and readers[0].op_type in operators else None


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
