"""Process-wide matters, which belong to the command line and never to `import roikit`."""

import ctypes
import io
import platform
import sys
import time

_IMPORTED_AT = time.monotonic()

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def start_time(whole_process: bool) -> float:
    """The `time.monotonic` at which the command began."""
    return _IMPORTED_AT if whole_process else time.monotonic()


def print_any_name() -> None:
    """A Windows console or a pipe may lack the letters of a file's name."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, to fault it in again next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
