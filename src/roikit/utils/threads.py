"""Ordered prefetching on threads. Decoders and OpenCV release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

FILE_WORKERS = min(os.cpu_count() or 1, 8)


def prefetch(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int = FILE_WORKERS
) -> Generator[Result, None, None]:
    """Like `map`, but a few items ahead. An error is raised when its item is reached."""
    if workers == 0:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="roikit")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
