"""One loader for Lightning, Accelerate, `torchrun` and torchdata."""

import os
from collections.abc import Mapping
from typing import Any, Self

from stream_store._util.errors import StreamStoreError, require_torch, whole_number
from stream_store.interop.claims import Claims
from stream_store.streams.dataloader import declare_iterable, in_worker, worker_turn
from stream_store.streams.parts import Pair
from stream_store.streams.stream import Stream
from stream_store.streams.task_free import TaskFreeBatches, Truth
from stream_store.streams.trainer_checks import is_reloaded, process_group

# Lightning reads a batch ahead of any loader that has no length, and would save that place.
ENDLESS_LENGTH = 10**12


class StreamLoader:
    """A stream's task-free batches, as `(x, y)` tensors, for a trainer. Use it as the data loader.

        trainer.fit(model, StreamLoader(stream, 64), ckpt_path="last")  # Lightning
        accelerator.register_for_checkpointing(loader)  # Accelerate

    It takes its rank and the world size from torch's process group when the loop starts, and it
    never reads ahead. So a state that is saved after a step counts the batches trained, is the
    same on every rank, and resumes with any number of processes. A new loop goes on where the
    last one stopped. `len` counts all batches, and is 10**12 for an endless stream.

    Args:
        stream: What to train on.
        batch_size: The rows in a batch, over all processes together.
        device: Where the tensors are made.
        rank: With `world_size`, replaces the process group's, as when several processes hold
            one model and need the same rows.
        world_size: How many ranks share each batch.
    """

    def __init__(
        self,
        stream: Stream,
        batch_size: int,
        *,
        device: Any = "cpu",
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        require_torch()
        import torch.utils.data  # noqa: F401 (so that a DataLoader takes it for an iterable)

        declare_iterable(type(self))
        if not isinstance(stream, Stream):
            raise StreamStoreError(
                f"StreamLoader takes what `Store.stream` gives; got {type(stream).__name__}."
            )
        if (rank is None) != (world_size is None):
            raise StreamStoreError("give both rank and world_size, or neither.")
        self._stream, self._device = stream, device
        self._size = whole_number("batch_size", batch_size, 1)
        self._given = None if rank is None or world_size is None else (rank, world_size)
        self._place = self._given or (0, 1)
        self._batches = self._made(*self._place)
        self._ended = False
        self._claims = Claims()
        self._begun = self._starting = self._loaded = self._reloaded = False

    def __getstate__(self) -> dict[str, Any]:
        """A spawned DataLoader worker has no process group, so it is told its place."""
        self._current()
        return self.__dict__ | {"_given": self._given or process_group()}

    def __len__(self) -> int:
        self._note_reloading()  # with workers, this is all that the trainer's process asks
        return ENDLESS_LENGTH if self._stream.endless else len(self._current())

    def __iter__(self) -> Self:
        launched = int(os.environ.get("WORLD_SIZE") or 1)
        if launched > 1 and not (self._given or process_group()):
            raise StreamStoreError(
                f"WORLD_SIZE is {launched}, but there is no process group, so every process would "
                "train on every row. Call torch.distributed.init_process_group first (Accelerate "
                "on CPUs needs `--cpu`), or give rank and world_size."
            )
        batches = self._current()
        if self._ended:
            raise StreamStoreError(
                "the stream has ended, and is passed over only once. In Lightning, set "
                "max_epochs=1. To go over each task several times, set the stream's `epochs`. "
                "For validation, use a task's `test` or `validation` rows."
            )
        batches.begin(sized=True)
        self._note_reloading()
        self._begun = self._starting = True
        return self

    def __next__(self) -> Pair:
        if not self._begun:  # `next(loader)` works without `iter`, and must find the rank too.
            iter(self)
        if self._starting:
            self._start()
        batch = next(self._batches)
        self._ended = self._batches.finished()
        return batch

    def truth(self, batch: int | None = None) -> Truth:
        """For the evaluator: what this rank's rows of a `batch` hide. By default, the last."""
        return self._current().truth(batch)

    def state_dict(self) -> dict[str, Any]:
        """A few numbers, fit for JSON. `state["batch"]` is how many batches it has given."""
        batches = self._current()
        if not in_worker() and self._claims.taken(self._place[0]):
            raise StreamStoreError(
                "other processes, such as DataLoader workers, have advanced copies of this loader, "
                "so it does not know how many batches were trained on. Use it by itself, or save "
                "a StatefulDataLoader."
            )
        return batches.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on after the last batch that `state` had given, from this or `Stream.batches`."""
        self._current().load_state_dict(state)
        self._ended, self._loaded, self._reloaded = False, in_worker(), False
        if not in_worker():
            self._claims.renew()

    def _note_reloading(self) -> None:
        """Only noted here: Lightning hides an error from this point behind one of its own."""
        if is_reloaded(self, self._stream.fingerprint) and not self._current().given:
            self._reloaded = True

    def _start(self) -> None:
        """Before a loop's first batch, refuses to give what has been given already."""
        if self._reloaded:
            raise StreamStoreError(
                "Lightning has asked for the data loader again, and a new StreamLoader would "
                "replay the stream's start. Have `train_dataloader` return the same one every time."
            )
        if worker_turn()[0] == 0:
            if self._claims.taken(self._place[0]) and not self._loaded:
                raise StreamStoreError(
                    "a copy of this loader has been read in another process, such as a DataLoader "
                    "worker or an earlier fit's, so a new loop would repeat its batches. Loop "
                    "once, or first load a saved state (in Lightning, with `ckpt_path`)."
                )
            self._claims.take(self._place[0])
        if not in_worker():
            self._claims.renew()
        self._starting = self._loaded = False

    def _current(self) -> TaskFreeBatches:
        """Lightning starts its process group only after the loader has been made."""
        place = self._given or process_group() or self._place
        if place != self._place:
            batches = self._made(*place)
            batches.load_state_dict(self._batches.state_dict())
            self._batches, self._place = batches, place
        return self._batches

    def _made(self, rank: int, world_size: int) -> TaskFreeBatches:
        place = {"rank": rank, "world_size": world_size}
        return self._stream.batches(self._size, device=self._device, **place)
