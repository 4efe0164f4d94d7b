"""Contenders take turns, each in a process of its own, so that drift falls on all alike."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

import psutil

Work = Callable[[], object]
Result = TypeVar("Result")

_work: Work
_WARM_UP_SECONDS = 5
_SETTLING_SECONDS = 0.2  # for the last contender's loaders to fill their queues and rest


def race(contenders: Mapping[str, Callable[[], Work]], rounds: int = 5) -> dict[str, list[float]]:
    """Each contender is a function that sets up and returns its work. The result is seconds."""
    with ExitStack() as stack:
        processes = {name: stack.enter_context(_process()) for name in contenders}
        for name, process in processes.items():
            process.submit(_set_up, contenders[name]).result()
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, process in processes.items():
                time.sleep(_SETTLING_SECONDS)
                seconds[name].append(process.submit(_timed).result())
    return seconds


def alone(function: Callable[..., Result], *arguments: Any) -> Result:
    """In a new process, whose memory is its own."""
    with _process() as process:
        return process.submit(function, *arguments).result()


def report(name: str, ours: Sequence[float], theirs: Sequence[float]) -> None:
    """How many times faster ours is, round by round."""
    ratios = [slow / fast for fast, slow in zip(ours, theirs, strict=True)]
    times = f"{statistics.median(ours):.3f} s against {statistics.median(theirs):.3f} s"
    print(f"  {name}: {spread(ratios)}; {times}", flush=True)


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def peak_mb(pid: int | str = "self") -> float:
    """The most memory that a process has had resident. Linux only."""
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def private_mb() -> float:
    """Resident memory that no file stands behind."""
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) / 2**20


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _set_up(make: Callable[[], Work]) -> None:
    global _work
    _work = make()
    # Kernels are built, files come into the system's cache, and the heap grows to its size.
    began = time.monotonic()
    for _ in range(5):
        if time.monotonic() - began < _WARM_UP_SECONDS:
            _work()


def _timed() -> float:
    began = time.perf_counter()
    _work()
    return time.perf_counter() - began
