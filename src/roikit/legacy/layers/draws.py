"""The stream that the originals draw from: numpy's global one, or a prefetcher's own."""

import threading
from typing import Any

import numpy as np

_own = threading.local()


def stream() -> Any:
    return getattr(_own, "stream", np.random)


def use_in_this_thread(own: np.random.RandomState) -> None:
    _own.stream = own
