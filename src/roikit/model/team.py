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

from roikit.console import console
from roikit.errors import RoikitError

Result = TypeVar("Result")

_PATIENCE = timedelta(hours=2)  # one machine may check a large dataset that another has cached
_meetings = itertools.count()


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes files and speaks."""
        return self.rank == 0

    def by_leader(self, work: Callable[[], Result]) -> Result:
        """The leader alone does the work. Everyone gets its result, or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = work()
            except (RoikitError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def spread(self, work: Callable[[slice], Iterable[Result]], count: int) -> list[Result]:
        """Each works on its own slice of `count` items, and everyone gets all results in order."""
        share = self.share(count)
        own = list(work(slice(share.start, share.stop)))
        if self.size == 1:
            return own
        gathered: list[Any] = [None] * self.size
        dist.all_gather_object(gathered, own)
        return [result for results in gathered for result in results]

    def share(self, count: int) -> range:
        return range(self.rank * count // self.size, (self.rank + 1) * count // self.size)

    def total(self, values: Sequence[float]) -> list[float]:
        """Each value summed over the processes."""
        if self.size == 1:
            return list(values)
        summed = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(summed)
        return summed.tolist()


def attempt() -> int:
    """How often `torchrun` has restarted the processes."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


@contextmanager
def joined(device: torch.device) -> Iterator[Team]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team()
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    ours = not dist.is_initialized()
    if ours:
        store, rank, size = next(rendezvous("env://"))
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
            # The store outlives a restart, with the addresses of processes that are gone.
            store=dist.PrefixStore(f"{attempt()}/{next(_meetings)}", store),  # type: ignore[attr-defined]
            rank=rank,
            world_size=size,
            timeout=_PATIENCE,
        )
    team, was_quiet = Team(dist.get_rank(), dist.get_world_size()), console.quiet
    console.quiet = was_quiet or not team.leads
    try:
        yield team
    finally:
        console.quiet = was_quiet
        if ours:
            dist.destroy_process_group()
