"""The interface through which feature extraction uses a loaded encoder."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import Notice
from stream_store.store.reader import Features

Advance = Callable[[int], object]
Preprocessor = Callable[[Sequence[Any]], Sequence[Any]]


class DeviceFull(StreamStoreError):
    """A device has too little free memory for the model."""


class Encoder:
    """A loaded encoder. Its features for some items are `encode(prepare(items))`.

    Attributes:
        metadata: What the manifest records. It also decides whether stored rows may be reused.
        notices: The warnings that the user gets before a build.
        prepare: Decodes, resizes or tokenises items, and returns one input for each. It is pickled
            and called in worker processes, so it must hold no weights. Inputs should be numpy
            arrays, or tuples or dictionaries of them, which come back through shared memory.
        chunk_rows: How many items a worker prepares at a time. A few chunks for each worker are
            held in memory, so a chunk of inputs should take about 10 MB or less.
        group_rows: How many rows `encode` should get in one call. It gets at least one shard.
    """

    metadata: dict[str, Any]
    notices: Sequence[Notice] = ()
    prepare: Preprocessor
    chunk_rows: int = 64
    group_rows: int = 1

    def encode(self, inputs: Iterable[Any], advance: Advance = int) -> Features:
        """Returns the features of prepared inputs, in their order.

        Args:
            inputs: What `prepare` returned. It is read lazily, so it need not fit in memory.
            advance: Is called with the number of rows in each batch.
        """
        raise NotImplementedError

    def submit(self, inputs: Iterable[Any], advance: Advance = int) -> Callable[[], Features]:
        """Starts `encode`, and returns a function that waits for the features.

        On a GPU this returns once the work is queued, so that the caller can queue more.
        """
        features = self.encode(inputs, advance)
        return lambda: features
