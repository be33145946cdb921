"""The multi-domain WebDataset DataModule."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from lightning import LightningDataModule
from torch.utils.data import DataLoader, IterableDataset

from polymorph.data import cache
from polymorph.data.batches import Batch, batches
from polymorph.data.dataset import Dataset
from polymorph.data.prepare import Recipe, prepared
from polymorph.errors import PolymorphError


class _Stream(IterableDataset[Batch]):
    def __init__(self, start: Callable[[], Iterator[Batch]]) -> None:
        self.start = start

    def __iter__(self) -> Iterator[Batch]:
        return self.start()


class MultiDomainDataModule(LightningDataModule):
    """Endless batches with `batch_size` images of every domain, shared out among the devices.

    `root` is a `Dataset`, a prepared folder, or plain pictures, which are prepared at `size`.
    A small domain simply goes through more epochs than a large one.
    """

    def __init__(
        self,
        root: str | Path | Dataset,
        domains: Sequence[str] | None = None,
        batch_size: int = 32,
        *,
        size: int = 256,
        seed: int = 0,
        workers: int = 2,
    ) -> None:
        super().__init__()
        if isinstance(root, Dataset):
            self.dataset = root.with_domains(domains) if domains else root
        else:
            self.dataset = Dataset(prepared(root, Recipe(size), domains), domains)
            cache.note_user(self.dataset.folder)
            self.dataset.verify()
        self.domains = self.dataset.domains
        self.batch_size, self.seed, self.workers = batch_size, seed, workers

    def train_dataloader(self) -> DataLoader[Batch]:
        rank, world_size, start = 0, 1, 0
        if self.trainer is not None:
            rank, world_size = self.trainer.global_rank, self.trainer.world_size
            start = getattr(self.trainer.lightning_module, "images", 0)
        if self.batch_size < world_size:
            raise PolymorphError(
                f"A batch of {self.batch_size} cannot be shared by {world_size} processes. "
                "Raise data.batch_size, or use fewer devices."
            )
        stream = partial(
            batches,
            self.dataset,
            self.batch_size,
            seed=self.seed,
            start=start,
            rank=rank,
            world_size=world_size,
            workers=self.workers,
        )
        on_cuda = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        return DataLoader(_Stream(stream), batch_size=None, pin_memory=on_cuda)
