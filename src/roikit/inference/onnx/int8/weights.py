"""Rounding a layer's weights so that its outputs change as little as they can."""

from typing import NamedTuple

import numpy as np

from roikit.inference.onnx.int8.calibration import InputStatistics
from roikit.inference.onnx.int8.layers import Layer

# Without VNNI, x86 adds two uint8 × int8 products in 16 bits. 2 · 255 · 64 fits; 127 would
# saturate, and the file's results would depend on the processor.
LIMIT = 64
_DAMPING = 0.01  # of the mean variance; it keeps a covariance from few samples invertible
_TINY = 1e-8


class QuantisedWeights(NamedTuple):
    integers: np.ndarray  # int8, shaped like the layer's weight
    scales: np.ndarray  # (G · M,) float32
    bias: np.ndarray  # (G · M,) float32


def smoothing(layer: Layer, inputs: InputStatistics) -> np.ndarray:
    """(K,) factors to move from a linear layer's inputs to its weights (SmoothQuant, Xiao et al.).

    A transformer has a few channels far larger than the rest, which would take all of uint8.
    """
    (input_peaks,), weight_peaks = inputs.peak, np.abs(layer.weight).max(axis=0)
    # A channel that was silent during calibration may not stay so, and must not be amplified.
    input_peaks = np.maximum(input_peaks, input_peaks.mean() / 4 + _TINY)
    weight_peaks = np.maximum(weight_peaks, weight_peaks.mean() / 4 + _TINY)
    return np.sqrt(input_peaks / weight_peaks).astype(np.float32)


def quantise(
    layer: Layer, inputs: InputStatistics, factors: np.ndarray | None = None
) -> QuantisedWeights:
    """The layer's weights in int8, for inputs that are divided by the (K,) `factors`."""
    factors = np.ones(layer.weight[0].size, np.float32) if factors is None else factors
    weights, mean = layer.matrices * factors, inputs.mean / factors
    scales = np.maximum(np.abs(weights).max(axis=2, keepdims=True) / LIMIT, _TINY)
    integers = np.empty(weights.shape, np.int8)
    for index, block in enumerate(inputs.blocks):
        moment = inputs.second_moment(index) / np.outer(factors[block], factors[block])
        integers[..., block] = round_with_feedback(weights[..., block] / scales, moment)
    # The bias takes up the mean of the error that is left.
    mean_error = (weights - integers * scales) @ mean[..., None]
    bias = (layer.bias + mean_error.ravel()).astype(np.float32)
    return QuantisedWeights(integers.reshape(layer.weight.shape), scales.ravel(), bias)


def round_with_feedback(weights: np.ndarray, moment: np.ndarray) -> np.ndarray:
    """(G, M, K) weights as integers, given the (G, K, K) second moment of their inputs.

    Each column makes up for the errors of those rounded before it, as far as their inputs are
    correlated (GPTQ, Frantar et al.). With the moment as L Lᵀ, an error E costs ‖E L‖², and
    column k of E L depends only on the columns of E from k on.
    """
    width = weights.shape[2]
    damping = _DAMPING * np.trace(moment, axis1=1, axis2=2) / width + _TINY
    lower = np.linalg.cholesky(moment + damping[:, None, None] * np.eye(width))
    feedback = (lower.mT / lower.diagonal(axis1=1, axis2=2)[..., None]).astype(np.float32, "C")
    columns = np.ascontiguousarray(weights.mT, np.float32)
    rounded, errors = np.empty_like(columns), np.zeros_like(columns)
    for k in reversed(range(width)):
        target = columns[:, k] + (feedback[:, k : k + 1, k:] @ errors[:, k:])[:, 0]
        rounded[:, k] = target.round().clip(-LIMIT, LIMIT)
        errors[:, k] = columns[:, k] - rounded[:, k]
    return rounded.mT
