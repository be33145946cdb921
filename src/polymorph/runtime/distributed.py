"""The processes of one job, for the few things that they must agree on outside DDP."""

import atexit
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from polymorph.errors import PolymorphError

T = TypeVar("T")


class World:
    """All processes of the default group, if there is one, and otherwise this process alone.

    It talks through a group of its own that stays on the CPU and never times out, so the others
    can wait for hours while the first one prepares a dataset. A dead process still ends the wait.
    """

    def __init__(self, distributed: bool = True) -> None:
        self.rank, self.size = 0, 1
        self._group: Any = None
        if distributed and dist.is_available() and dist.is_initialized():
            self.rank, self.size = dist.get_rank(), dist.get_world_size()
            self._group = dist.new_group(backend="gloo", timeout=timedelta(days=30))
            atexit.register(self._leave)

    def _leave(self) -> None:
        """End gloo's threads. One that frees a tensor once Python is shutting down aborts it."""
        self._group = None
        if dist.is_initialized():
            dist.destroy_process_group()

    def on_rank_zero(self, work: Callable[[], T]) -> T:
        """Do `work` in the first process. All get its result, or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except (PolymorphError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, src=0, group=self._group)
        if outcome[1] is not None:
            raise outcome[1]
        result: T = outcome[0]
        return result

    def all_gather(self, mine: T) -> list[T]:
        """Every process's value, by rank."""
        everyone = [mine] * self.size
        if self.size > 1:
            dist.all_gather_object(everyone, mine, group=self._group)
        return everyone

    def gather(self, mine: T) -> list[T]:
        """Every process's value in the first one, and nothing in the others."""
        everyone = [mine] * self.size * (self.rank == 0)
        if self.size > 1:
            dist.gather_object(mine, everyone or None, dst=0, group=self._group)
        return everyone

    def all_reduce_max(self, *values: int) -> list[int]:
        tensor = torch.tensor(values, dtype=torch.long)
        if self.size > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX, group=self._group)
        return tensor.tolist()
