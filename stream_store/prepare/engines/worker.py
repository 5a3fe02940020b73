"""One encoder on one device, with threads that prepare its inputs."""

import itertools
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from stream_store.prepare.encoders.base import Encoder
from stream_store.prepare.engines.base import Advance
from stream_store.prepare.work import Piece, Work
from stream_store.store.reader import Features

# One shard is being prepared, one is in the model, and one is being written.
SHARDS_IN_FLIGHT = 3


class Worker:
    """Overlaps the preparing of one shard with the encoding of another."""

    def __init__(self, encoder: Encoder, threads: int) -> None:
        self.encoder = encoder
        self._threads = threads
        self._preparing = ThreadPoolExecutor(threads)
        self._model = ThreadPoolExecutor(1)
        self._stopped = threading.Event()

    def make(self, work: Work, piece: Piece, items: list[Any], advance: Advance) -> None:
        """Several threads may call this at once; only the model takes them one at a time."""

        def step(rows: int) -> None:
            if self._stopped.is_set():
                raise CancelledError
            advance(rows)

        def encode(items: list[Any]) -> Features:
            size = -(-len(items) // self._threads)
            chunks = [items[start : start + size] for start in range(0, len(items), size)]
            prepared = self._preparing.map(self.encoder.prepare, chunks)
            inputs = list(itertools.chain.from_iterable(prepared))
            return self._model.submit(self.encoder.encode, inputs, step).result()

        work.make(piece, items, encode)

    def stop(self) -> None:
        """Takes effect after the batch in hand, not after its whole shard."""
        self._stopped.set()
        for pool in (self._preparing, self._model):
            pool.shutdown(wait=False, cancel_futures=True)
