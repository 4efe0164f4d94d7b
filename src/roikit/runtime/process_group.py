"""The processes that `torchrun` started, or this one alone."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from roikit.errors import RoikitError
from roikit.utils.console import console

T = TypeVar("T")

_TIMEOUT = timedelta(hours=2)  # one machine may check a large dataset that another has cached
_group_numbers = itertools.count()


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes files and prints."""
        return self.rank == 0

    def shard(self, count: int) -> slice:
        """This process's part of `count` items."""
        start, stop = (rank * count // self.world_size for rank in (self.rank, self.rank + 1))
        return slice(start, stop)

    def run_on_main(self, function: Callable[[], T]) -> T:
        """Call `function` in the main process, and broadcast its result or its error."""
        if self.world_size == 1:
            return function()
        message: list[Any] = [None, None]
        if self.is_main:
            try:
                message = [function(), None]
            except (RoikitError, OSError) as raised:
                message = [None, raised]
        dist.broadcast_object_list(message)
        result, error = message
        if error is not None:
            raise error
        return result

    def all_gather(self, items: Iterable[T]) -> list[T]:
        """Every process's `items`, joined in order of rank."""
        if self.world_size == 1:
            return list(items)
        by_rank: list[Any] = [None] * self.world_size
        dist.all_gather_object(by_rank, list(items))
        return list(itertools.chain.from_iterable(by_rank))

    def all_reduce(self, values: Sequence[float]) -> list[float]:
        """Each value summed over the processes."""
        if self.world_size == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(sums)
        return sums.tolist()


def restart_count() -> int:
    """How often `torchrun` has restarted the processes."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


@contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    """Yield this process's group, with the console silenced in all but the main process."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ProcessGroup()
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    was_initialised, was_quiet = dist.is_initialized(), console.quiet
    if not was_initialised:
        _init_process_group(device)
    group = ProcessGroup(dist.get_rank(), dist.get_world_size())
    console.quiet = was_quiet or not group.is_main
    try:
        yield group
    finally:
        console.quiet = was_quiet
        if not was_initialised:
            dist.destroy_process_group()


def _init_process_group(device: torch.device) -> None:
    store, rank, world_size = next(rendezvous("env://"))
    # The store outlives a restart, with the addresses of processes that are gone.
    prefix = f"{restart_count()}/{next(_group_numbers)}"
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
        store=dist.PrefixStore(prefix, store),  # type: ignore[attr-defined]
        rank=rank,
        world_size=world_size,
        timeout=_TIMEOUT,
    )
