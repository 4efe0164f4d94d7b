"""Deep images, with 16-bit or floating-point pixels, and their scaling to 8 bits."""

from collections.abc import Iterable, Sequence

import numpy as np

PixelRange = Sequence[float]
"""The values that become black and white. If it is empty, 16 bits give their top eight."""

_CLIPPED_PERCENT = 0.05  # at each end, so that dead pixels do not set the range
_SAMPLE_PIXELS = 2**16  # of each image
_NO_DATA = 1e30  # rasters mark missing pixels with the largest floats, or with NaN
_FILL_VALUES = (0, 65535, -32768, -32767, -9999, -999)
_FEW_GREYS = 24


def fitted_range(images: Iterable[np.ndarray]) -> tuple[float, ...]:
    """The range that holds nearly all values of these (H, W) or (H, W, C) images; or ()."""
    samples = [_without_fill(sample) for sample in map(_sample, images) if sample.size]
    if not samples:
        return ()
    # Each image has its say, or the one hot object of a thermal set would be clipped.
    ends = [np.percentile(sample, [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT]) for sample in samples]
    lows, highs = np.transpose(ends)
    low = float(np.percentile(lows, 5, method="lower"))
    high = float(np.percentile(highs, 95, method="higher"))
    return (low, high) if high > low else (low, low + max(abs(low), 1))


def to_8_bits(values: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    """(H, W, 3) uint8 from (H, W), (H, W, 1) or (H, W, 3) deep values."""
    if pixel_range:
        low, high = pixel_range
        scaled = np.nan_to_num(values.astype(np.float32), copy=False, nan=low).clip(low, high)
        scaled -= low
        scaled *= 255 / (high - low)
        pixels = scaled.round(out=scaled).astype(np.uint8)
    elif values.dtype.kind == "f":
        raise ValueError("its pixels are floating-point, and no pixel_range says how to scale them")
    else:
        pixels = (values.astype(np.int32).clip(0, 65535) >> 8).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3)))


def has_collapsed(values: np.ndarray, pixels: np.ndarray) -> bool:
    """Whether the 8-bit `pixels` keep only a few greys of the many in `values`."""
    greys, levels = (len(np.unique(_sample(array))) for array in (pixels, values))
    return greys < _FEW_GREYS and levels > 4 * _FEW_GREYS


def _sample(values: np.ndarray) -> np.ndarray:
    step = max(int(np.sqrt(values.shape[0] * values.shape[1] / _SAMPLE_PIXELS)), 1)
    sample = values[::step, ::step].astype(np.float64)
    return sample[np.abs(sample) < _NO_DATA]


def _without_fill(sample: np.ndarray) -> np.ndarray:
    """The (N,) values, without any that marks missing pixels and lies far from all the others."""
    rest = sample[~np.isin(sample, _FILL_VALUES)]
    if not rest.size or rest.min() == rest.max():
        return sample
    spread = rest.max() - rest.min()
    return sample[(rest.min() - spread <= sample) & (sample <= rest.max() + spread)]
