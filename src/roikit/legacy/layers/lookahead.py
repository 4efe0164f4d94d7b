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

_own = threading.local()  # so that layers on different threads do not meet


def picture_of(entry: Entry) -> np.ndarray:
    """(H, W, 3) uint8 RGB, mirrored if the entry is."""
    thread, ready = getattr(_own, "jobs", {}).pop(_key(entry), (None, []))
    if thread:
        thread.join()
    return ready[0] if ready else _decoded(entry["image"], entry["flipped"])


def expect(now: Iterable[Entry], later: Iterable[Entry]) -> None:
    """Start on the `later` entries, and forget any but those and the ones wanted `now`."""
    started = getattr(_own, "jobs", {})
    _own.jobs = {key: started[key] for key in map(_key, now) if key in started}
    for key in set(map(_key, later)) - _own.jobs.keys():
        ready: list[np.ndarray] = []
        # Plain threads, since a pool would not survive a script that forks.
        thread = threading.Thread(target=_decode_into, args=(ready, *key[:2]))
        thread.start()
        _own.jobs[key] = thread, ready


def _key(entry: Entry) -> _Key:
    path = entry.get("image", "")  # a patched `get_minibatch` may need none
    return path, entry.get("flipped", False), fingerprint(path)


def _decode_into(ready: list[np.ndarray], path: str, flipped: bool) -> None:
    with contextlib.suppress(DataError):  # it is raised when the entry's turn comes
        ready.append(_decoded(path, flipped))


def _decoded(path: str, flipped: bool) -> np.ndarray:
    picture = images.decode(path)
    return cv2.flip(picture, 1) if flipped else picture
