"""What a float graph's tensors look like on the user's images."""

import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import onnx
import onnxruntime

from roikit.inference.onnx.int8.layers import FloatGraph, Layer

_SAMPLES = 8192  # of each layer's inputs, from all the images together
_SAMPLES_PER_IMAGE = 1024  # at most; more would repeat its cells and RoIs
_BLOCK = 768  # inputs whose covariance is kept together; all of VGG's fc6 would take 2.5 GB
_UNCLIPPED_SHARE = 0.9  # of the images; one odd image must not coarsen the steps for all


class InputStatistics:
    """The moments of a layer's (G, K) inputs. Their covariance is kept in diagonal blocks."""

    def __init__(self, layer: Layer) -> None:
        groups, _, width = layer.matrices.shape
        edges = np.linspace(0, width, math.ceil(width / _BLOCK) + 1).astype(int)
        self.blocks = [slice(start, stop) for start, stop in pairwise(edges)]
        self.peak = np.zeros((groups, width), np.float32)  # the largest magnitudes
        self._count, self._sum = 0, np.zeros((groups, width))
        self._products = [np.zeros((groups, size, size), np.float32) for size in np.diff(edges)]

    def add(self, samples: np.ndarray) -> None:
        """Take in (G, N, K) inputs."""
        self._count += samples.shape[1]
        self._sum += samples.sum(axis=1)
        self.peak = np.maximum(self.peak, np.abs(samples).max(axis=1))
        for block, products in zip(self.blocks, self._products, strict=True):
            products += samples[..., block].mT @ samples[..., block]

    @property
    def mean(self) -> np.ndarray:
        """(G, K)."""
        return self._sum / self._count

    def second_moment(self, index: int) -> np.ndarray:
        """(G, k, k) mean products of the inputs in one of `blocks`."""
        return self._products[index].astype(np.float64) / self._count


class Calibration:
    """The statistics of each layer's inputs, and the range of each tensor that becomes uint8."""

    def __init__(
        self,
        model: onnx.ModelProto,
        graph: FloatGraph,
        images: Iterable[np.ndarray],
        num_images: int,
    ) -> None:
        self.inputs = {layer: InputStatistics(layer) for layer in graph.layers.values()}
        self._extremes: dict[str, list[tuple[float, float]]] = {
            name: [] for name in graph.uint8_tensors
        }
        names = list(dict.fromkeys([*self._extremes, *(layer.input for layer in self.inputs)]))
        session = _session_with_outputs(model, names)
        rng, count = np.random.default_rng(0), min(_SAMPLES // num_images, _SAMPLES_PER_IMAGE)
        for pixels in images:
            outputs = session.run(names, {"image": pixels})
            tensors = dict(zip(names, outputs, strict=True))
            for name, extremes in self._extremes.items():
                extremes.append((tensors[name].min(), tensors[name].max()))
            for layer, statistics in self.inputs.items():
                statistics.add(layer.sample_inputs(tensors[layer.input], count, rng))

    def scale_and_zero_point(self, tensor: str) -> tuple[np.float32, np.uint8]:
        """The mapping of a tensor onto uint8, in which zero is exact."""
        lows, highs = np.transpose(self._extremes[tensor])
        low = min(np.quantile(lows, 1 - _UNCLIPPED_SHARE), 0)
        high = max(np.quantile(highs, _UNCLIPPED_SHARE), 0)
        scale = (high - low) / 255 or 1
        return np.float32(scale), np.uint8(round(-low / scale))


def _session_with_outputs(model: onnx.ModelProto, names: list[str]) -> onnxruntime.InferenceSession:
    probed = onnx.ModelProto()
    probed.CopyFrom(model)
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    # Idle threads would otherwise spin on the cores that numpy needs between images.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        probed.SerializeToString(), options, ["CPUExecutionProvider"]
    )
