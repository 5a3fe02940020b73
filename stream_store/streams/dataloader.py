"""Co-operates with torch's `DataLoader`, without ever being the one to import torch."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any


class Sample(tuple[Any, Any]):
    """An (x, y) pair. Its type tells torch's default collation to call `_collate`."""

    __slots__ = ()


class Samples(Sequence[Sample]):
    """Looks like a list of samples to any `collate_fn`, but is already a batch."""

    def __init__(self, x: Any, y: Any) -> None:
        self.x, self.y = x, y
        if collation := sys.modules.get("torch.utils.data._utils.collate"):
            collation.default_collate_fn_map[Sample] = _collate

    def __len__(self) -> int:
        return len(self.y)

    def __iter__(self) -> Iterator[Sample]:
        return map(Sample, zip(self.x, self.y, strict=True))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        return Sample((self.x[index], self.y[index]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self.x, self.y)


def _collate(batch: Sequence[Sample], **_: Any) -> Any:
    import torch

    if isinstance(batch, Samples):
        return [torch.from_numpy(batch.x), torch.from_numpy(batch.y)]
    return torch.utils.data.default_collate([tuple(sample) for sample in batch])


def declare_iterable(kind: type) -> None:
    """Has `DataLoader` take a class for an `IterableDataset`."""
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(kind)


def worker_turn() -> tuple[int, int]:
    """Which of how many workers this process is. `DataLoader` takes from them in turn."""
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    return (worker.id, worker.num_workers) if worker else (0, 1)
