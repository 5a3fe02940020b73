"""`StreamLoader`: one data loader for Lightning, Accelerate, `torchrun` and torchdata."""

import os
from collections.abc import Mapping
from typing import Any, Self

from stream_store._util.errors import StreamStoreError, check_integer, require_torch
from stream_store._util.messages import warn
from stream_store.interop import trainer_checks
from stream_store.interop.worker_progress import WorkerProgress
from stream_store.streams.dataloader import (
    declare_iterable,
    in_worker,
    process_group,
    worker_index_and_count,
)
from stream_store.streams.parts import Pair
from stream_store.streams.stream import Stream
from stream_store.streams.task_free import TaskFreeBatches, Truth

# Lightning reads one batch ahead of a loader that has no length, which would spoil its state.
ENDLESS_LENGTH = 10**12
# The fingerprints of the streams that a loader in this process has started but not finished.
_unfinished_streams: set[str] = set()


class StreamLoader:
    """A stream's task-free batches, as `(x, y)` tensors, for a trainer. Use it as the data loader.

        trainer.fit(model, StreamLoader(stream, 64, trainer=trainer), ckpt_path="last")  # Lightning
        accelerator.register_for_checkpointing(loader)  # Accelerate

    It takes its rank and the world size from torch's process group when the loop starts, and it
    never reads ahead. A state that is saved after a step therefore counts the batches trained, is
    the same on every rank, and resumes with any number of processes. A new loop continues where the
    last one stopped. `len` counts all batches, and is 10**12 for an endless stream.

    Args:
        stream: The stream to train on.
        batch_size: The number of rows in a batch, over all processes together.
        device: The device of the tensors.
        rank: With `world_size`, it overrides the process group. Use it if several processes hold
            one model and need the same rows.
        world_size: The number of ranks that share each batch.
        trainer: A Lightning `Trainer` that trains on this stream alone. The loader then refuses to
            repeat the start of the stream, and warns if the trainer would skip the rest of it.
    """

    def __init__(
        self,
        stream: Stream,
        batch_size: int,
        *,
        device: Any = "cpu",
        rank: int | None = None,
        world_size: int | None = None,
        trainer: Any = None,
    ) -> None:
        require_torch()
        import torch.utils.data  # noqa: F401 (`declare_iterable` needs it to be imported)

        declare_iterable(type(self))
        if not isinstance(stream, Stream):
            raise StreamStoreError(
                f"StreamLoader takes what `Store.stream` gives; got {type(stream).__name__}."
            )
        if (rank is None) != (world_size is None):
            raise StreamStoreError("give both rank and world_size, or neither.")
        if trainer is not None and not hasattr(trainer, "global_step"):
            raise StreamStoreError(
                f"trainer takes a Lightning Trainer; got {type(trainer).__name__}."
            )
        self._stream, self._device, self._trainer = stream, device, trainer
        self._batch_size = check_integer("batch_size", batch_size, 1)
        self._fixed_ranks = None if rank is None or world_size is None else (rank, world_size)
        self._rank, self._world_size = self._fixed_ranks or (0, 1)
        self._batches = self._make_batches(self._rank, self._world_size)
        self._workers = WorkerProgress()
        self._loop_opened = False  # Whether `iter` has been called.
        self._loop_checked = False  # Whether the current loop has passed `_check_loop`.
        self._ended = False  # Whether this object has given the last batch.
        self._state_loaded_by: int | None = None  # The process that loaded a state for this loop.
        self._read_ahead = False  # Whether Accelerate holds a batch that it has not trained on.

    def __getstate__(self) -> dict[str, Any]:
        """A spawned DataLoader worker has no process group, so its copy gets a fixed rank."""
        self._batches_for_rank()
        return self.__dict__ | {
            "_fixed_ranks": self._fixed_ranks or process_group(),
            "_trainer": None,
        }

    def __len__(self) -> int:
        length = ENDLESS_LENGTH if self._stream.endless else len(self._batches_for_rank())
        if self._trainer is not None:  # A trainer that skips the loop still asks for the length.
            trainer_checks.warn_if_lightning_skips_remaining_batches(self._trainer, length)
        return length

    def __iter__(self) -> Self:
        launched = int(os.environ.get("WORLD_SIZE") or 1)
        if launched > 1 and not (self._fixed_ranks or process_group()):
            raise StreamStoreError(
                f"WORLD_SIZE is {launched}, but there is no process group, so every process would "
                "train on every row. Call torch.distributed.init_process_group first (Accelerate "
                "on CPUs needs `--cpu`), or give rank and world_size."
            )
        if self._ended:
            raise StreamStoreError(
                "the stream has ended, and is passed over only once. In Lightning, set "
                "max_epochs=1. To go over each task several times, set the stream's `epochs`. "
                "For validation, use a task's `test` or `validation` rows."
            )
        _, process_count = process_group() or (0, 1)
        self._read_ahead = trainer_checks.accelerate_reads_ahead(self, process_count)
        self._batches_for_rank().share_among_workers()
        self._loop_opened, self._loop_checked = True, False
        return self

    def __next__(self) -> Pair:
        if not self._loop_opened:  # `next(loader)` works without `iter`, and needs the rank too.
            iter(self)
        if not self._loop_checked:  # Lightning would hide an error that `iter` raised.
            self._check_loop()
        batch = next(self._batches)
        self._ended = self._batches.is_finished()
        if self._ended:
            _unfinished_streams.discard(self._stream.fingerprint)
        return batch

    def truth(self, batch: int | None = None) -> Truth:
        """Returns the tasks and row ids of this rank's part of a `batch`, by default the last."""
        if batch is None and self._read_ahead:
            raise StreamStoreError("Accelerate reads a batch ahead. Pass a number.")
        return self._batches_for_rank().truth(batch)

    def state_dict(self) -> dict[str, Any]:
        """Returns a small state that JSON can hold. `state["batch"]` counts the batches given."""
        batches = self._batches_for_rank()
        if not in_worker() and self._workers.advanced_by_worker(self._rank):
            raise StreamStoreError(
                "other processes, such as DataLoader workers, have advanced copies of this loader, "
                "so it does not know how many batches were trained on. Use it by itself, or save "
                "a StatefulDataLoader."
            )
        if not self._read_ahead:
            return batches.state_dict()
        summary = "Accelerate reads a batch ahead, so resuming from this state would skip one."
        warn("read-ahead", summary, trainer_checks.USE_DIRECTLY)
        return batches.state_dict() | {"read_ahead_by": "Accelerate"}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continues from a `state` of this class or of `Stream.batches`."""
        self._batches_for_rank().load_state_dict(state)
        self._ended, self._state_loaded_by = False, os.getpid()
        if not in_worker():
            self._workers.reset()

    def _check_loop(self) -> None:
        """Runs before a loop's first batch, and refuses to give batches a second time."""
        if self._batches.position == 0 and self._state_loaded_by is None:
            if self._trainer is not None:
                trainer_checks.check_lightning_is_at_step_zero(self._trainer)
            elif self._stream.fingerprint in _unfinished_streams:
                trainer_checks.warn_if_lightning_may_repeat_rows()
        _unfinished_streams.add(self._stream.fingerprint)
        if worker_index_and_count()[0] == 0:
            resumed_in_worker = in_worker() and self._state_loaded_by == os.getpid()
            if self._workers.advanced_by_worker(self._rank) and not resumed_in_worker:
                raise StreamStoreError(
                    "a copy of this loader has been read in another process, such as a DataLoader "
                    "worker or an earlier fit's, so a new loop would repeat its batches. Loop "
                    "once, or first load a saved state (in Lightning, with `ckpt_path`)."
                )
            self._workers.mark_advanced(self._rank)
        if not in_worker():
            self._workers.reset()
        self._loop_checked, self._state_loaded_by = True, None

    def _batches_for_rank(self) -> TaskFreeBatches:
        """Returns this process's batches. Lightning starts its process group after `__init__`."""
        ranks = self._fixed_ranks or process_group()
        if ranks and ranks != (self._rank, self._world_size):
            batches = self._make_batches(*ranks)
            batches.load_state_dict(self._batches.state_dict())
            self._batches, (self._rank, self._world_size) = batches, ranks
        return self._batches

    def _make_batches(self, rank: int, world_size: int) -> TaskFreeBatches:
        return self._stream.batches(
            self._batch_size, device=self._device, rank=rank, world_size=world_size
        )
