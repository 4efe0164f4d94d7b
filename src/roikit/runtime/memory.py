"""Running out of memory, as a message that says what to lower."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from roikit.errors import RoikitError

TRAINING_ADVICE = (
    "raise --accumulate, or lower --batch-size, --image-size, --crop, --cache-mb or "
    "--feature-cache-mb"
)
DETECTION_ADVICE = "use a model with a lower --image-size, and --tile for large images"

# Only CUDA has an exception of its own.
_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")


@contextmanager
def out_of_memory_advice(advice: str) -> Iterator[None]:
    """Turn a failed allocation, on any device, into a `RoikitError` with this advice."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        is_named = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (is_named or any(message in str(error) for message in _MESSAGES)):
            raise
        is_gpu = any(name in str(error) for name in ("CUDA", "HIP", "MPS"))
        raise RoikitError(
            f"the {'GPU' if is_gpu else 'machine'} ran out of memory; {advice}"
        ) from error
