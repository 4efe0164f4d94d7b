"""Decoding the next minibatch's images while this one is built. It draws no random number."""

import contextlib
import threading
from collections.abc import Iterable

import cv2
import numpy as np

from roikit import images
from roikit.errors import DataError
from roikit.legacy.datasets.imdb import Entry
from roikit.utils.files import fingerprint

_Key = tuple[str, bool, tuple[int, ...]]

_thread_state = threading.local()  # so that layers on different threads share no jobs


def load_image(entry: Entry) -> np.ndarray:
    """An entry's (H, W, 3) uint8 RGB image, mirrored if the entry is flipped."""
    thread, result = getattr(_thread_state, "jobs", {}).pop(_key(entry), (None, []))
    if thread:
        thread.join()
    return result[0] if result else _decode(entry["image"], entry["flipped"])


def decode_ahead(current: Iterable[Entry], upcoming: Iterable[Entry]) -> None:
    """Start decoding the `upcoming` entries, and drop all other jobs but the `current` ones."""
    started = getattr(_thread_state, "jobs", {})
    _thread_state.jobs = {key: started[key] for key in map(_key, current) if key in started}
    for key in set(map(_key, upcoming)) - _thread_state.jobs.keys():
        result: list[np.ndarray] = []
        # Plain threads, since a pool would not survive a script that forks.
        thread = threading.Thread(target=_decode_into, args=(result, *key[:2]))
        thread.start()
        _thread_state.jobs[key] = thread, result


def _key(entry: Entry) -> _Key:
    path = entry.get("image", "")  # a patched `get_minibatch` may need none
    return path, entry.get("flipped", False), fingerprint(path)


def _decode_into(result: list[np.ndarray], path: str, flipped: bool) -> None:
    with contextlib.suppress(DataError):  # it is raised when the entry's turn comes
        result.append(_decode(path, flipped))


def _decode(path: str, flipped: bool) -> np.ndarray:
    image = images.decode(path)
    return cv2.flip(image, 1) if flipped else image
