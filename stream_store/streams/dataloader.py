"""Support for torch's `DataLoader`. It uses torch only if the caller has already imported it.

`DataLoader(batches, batch_size=None, num_workers=2)` keeps the order of the batches, with fork and
with spawn. Import torch before you call `Stream.batches`. Workers advance their own copies and run
ahead, which has two consequences:

- Iterate over such a loader only once. To continue later, load a state into new batches. torchdata
  needs the same number of workers when it resumes.
- Count the batches yourself for `state_dict(count)` and `truth(n)`. The count starts at the
  beginning of the stream, so after resuming it starts at `state["batch"]`.

Any number of threads may index a split or a pass. Threads that share an iterator get each batch
once, and must ask for `truth(n)` by number.
"""

import mmap
import operator
import sys
from collections.abc import Sequence
from typing import Any


class Sample(tuple[Any, Any]):
    """An (x, y) pair. Its type tells torch's default collation to call `_collate`."""

    __slots__ = ()


class Samples(list[Sample]):
    """A list of samples that keeps the batch it came from, so that collation need not copy it."""

    def __init__(self, x: Any, y: Any) -> None:
        super().__init__(map(Sample, zip(x, y, strict=True)))
        self.x, self.y = x, y
        self._original = tuple(self)
        if collation := sys.modules.get("torch.utils.data._utils.collate"):
            collation.default_collate_fn_map[Sample] = _collate

    def __reduce__(self) -> tuple[Any, ...]:
        return (Samples, (self.x, self.y)) if self.is_unchanged() else (list, (list(self),))

    def is_unchanged(self) -> bool:
        """Returns whether the list still matches `x` and `y`. A `collate_fn` may have edited it."""
        return len(self) == len(self._original) and all(map(operator.is_, self, self._original))


def _collate(batch: Sequence[Sample], **_: Any) -> Any:
    import torch

    if isinstance(batch, Samples) and batch.is_unchanged():
        return [torch.from_numpy(batch.x), torch.from_numpy(batch.y)]
    return torch.utils.data.default_collate([tuple(sample) for sample in batch])


class WorkerFlag:
    """One byte that forked workers share with their parent. Spawned workers get a separate one."""

    def __init__(self) -> None:
        self._byte = mmap.mmap(-1, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerFlag, ()

    def record_reader(self) -> None:
        """Records whether this process, which is starting to read, is a worker."""
        self._byte[0] = in_worker()

    def advanced_by_worker(self) -> bool:
        """Returns whether this is the parent process, and the latest reader was a worker."""
        return bool(self._byte[0]) and not in_worker()


def declare_iterable(cls: type) -> None:
    """Makes `DataLoader` treat a class as an `IterableDataset`."""
    if data := sys.modules.get("torch.utils.data"):
        data.IterableDataset.register(cls)


def process_group() -> tuple[int, int] | None:
    """Returns this process's rank and the world size, if torch has a process group."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def worker_index_and_count() -> tuple[int, int]:
    """Returns this worker's index and the number of workers, or (0, 1) outside a worker."""
    worker = _worker_info()
    return (worker.id, worker.num_workers) if worker else (0, 1)


def in_worker() -> bool:
    """Returns whether this process is a `DataLoader` worker."""
    return _worker_info() is not None


def _worker_info() -> Any:
    data = sys.modules.get("torch.utils.data")
    return data.get_worker_info() if data else None
