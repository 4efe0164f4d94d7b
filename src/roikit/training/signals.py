"""Ctrl-C and SIGTERM, deferred until a checkpoint can be written."""

import signal
import threading
from types import FrameType
from typing import Any, NoReturn, Self


class DeferredSignals:
    """While entered, a first signal is only noted. A second Ctrl-C takes effect at once."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    @property
    def is_pending(self) -> bool:
        return self._received is not None

    def exit(self) -> NoReturn:
        """End the run as the signal would have."""
        if self._received == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + signal.SIGTERM)

    def _handle(self, number: int, _: FrameType | None) -> None:
        if self._received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = number
