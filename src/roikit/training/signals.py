"""Ctrl-C and SIGTERM, put off until a checkpoint can be written."""

import signal
import threading
from types import FrameType
from typing import Any, NoReturn, Self


class Interruption:
    """Notes the first signal. A second Ctrl-C takes effect at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            stops = (signal.SIGINT, signal.SIGTERM)
            self._before = {own: signal.signal(own, self._note) for own in stops}
        return self

    def __exit__(self, *_: object) -> None:
        for own, handler in self._before.items():
            signal.signal(own, handler)

    def act(self) -> NoReturn:
        """End the run as the signal would have."""
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + signal.SIGTERM)

    def _note(self, number: int, _: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number
