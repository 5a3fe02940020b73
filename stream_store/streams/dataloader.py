"""Co-operates with torch's `DataLoader`, without ever being the one to import torch."""

import mmap
import operator
import sys
from collections.abc import Sequence
from typing import Any


class Sample(tuple[Any, Any]):
    """An (x, y) pair. Its type tells torch's default collation to call `_collate`."""

    __slots__ = ()


class Samples(list[Sample]):
    """A list of samples to any `collate_fn`. Unless one changes it, it is already a batch."""

    def __init__(self, x: Any, y: Any) -> None:
        super().__init__(map(Sample, zip(x, y, strict=True)))
        self.x, self.y, self.given = x, y, tuple(self)
        if collation := sys.modules.get("torch.utils.data._utils.collate"):
            collation.default_collate_fn_map[Sample] = _collate

    def __reduce__(self) -> tuple[Any, ...]:
        return (Samples, (self.x, self.y)) if self.unchanged() else (list, (list(self),))

    def unchanged(self) -> bool:
        """Whether `x` and `y` still are its samples, in order."""
        return len(self) == len(self.given) and all(map(operator.is_, self, self.given))


def _collate(batch: Sequence[Sample], **_: Any) -> Any:
    import torch

    if isinstance(batch, Samples) and batch.unchanged():
        return [torch.from_numpy(batch.x), torch.from_numpy(batch.y)]
    return torch.utils.data.default_collate([tuple(sample) for sample in batch])


class WorkerFlag:
    """One byte that forked workers share with their parent. Spawned ones get their own."""

    def __init__(self) -> None:
        self._byte = mmap.mmap(-1, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerFlag, ()

    def set_in_worker(self) -> None:
        """Records whether it is a worker that began to read last."""
        self._byte[0] = in_worker()

    def advanced_by_worker(self) -> bool:
        """Whether this is a parent whose workers have done the reading."""
        return bool(self._byte[0]) and not in_worker()


def declare_iterable(kind: type) -> None:
    """Has `DataLoader` take a class for an `IterableDataset`."""
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(kind)


def process_group() -> tuple[int, int] | None:
    """Returns this process's rank and the world size, if torch has a process group."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def worker_index_and_count() -> tuple[int, int]:
    """Which of how many workers this process is. `DataLoader` takes from them in turn."""
    worker = _worker()
    return (worker.id, worker.num_workers) if worker else (0, 1)


def in_worker() -> bool:
    """Whether this process is a DataLoader's worker."""
    return _worker() is not None


def _worker() -> Any:
    data = sys.modules.get("torch.utils.data")
    return data.get_worker_info() if data else None
