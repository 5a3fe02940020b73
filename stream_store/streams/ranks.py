"""Divides one global sequence of rows into batches, and each batch among ranks.

`Stream.batches` and `TaskSplit.batches` take `rank` and `world_size`. Ranks get equal, adjacent
slices of each batch. A short last batch is divided as evenly as possible, and a remainder that is
too small for every rank joins the previous batch. All ranks therefore take the same number of
steps, and no row is dropped or repeated. A saved state is refused if fewer rows remain than there
are ranks.
"""

from stream_store._util.errors import StreamStoreError, check_integer


class Batching:
    """A global batch size, and the slice of each batch that belongs to this rank."""

    def __init__(self, batch_size: int, rank: int, world_size: int) -> None:
        self.size = check_integer("batch_size", batch_size, 1)
        self.rank = check_integer("rank", rank)
        self.world_size = check_integer("world_size", world_size, 1)
        if self.rank >= self.world_size:
            raise StreamStoreError(f"rank {rank} is outside a world_size of {world_size}.")
        if self.size % self.world_size:
            raise StreamStoreError(
                f"batch_size {batch_size} is the global size, so world_size {world_size} must "
                "divide it."
            )
        self.local_size = self.size // self.world_size
        self.offset = self.rank * self.local_size

    def batch_count(self, rows: int) -> int:
        """Returns the number of batches. Fewer leftover rows than ranks join the previous batch."""
        full_batches, remainder = divmod(rows, self.size)
        return max(full_batches + (remainder >= self.world_size), min(rows, 1))

    def span(self, batch: int, rows: int) -> tuple[int, int]:
        """Returns the start and stop of this rank's slice of a batch, out of `rows` rows in all."""
        start = batch * self.size
        remaining = rows - start
        if remaining >= self.size + self.world_size:
            return start + self.offset, start + self.offset + self.local_size
        return (
            start + remaining * self.rank // self.world_size,
            start + remaining * (self.rank + 1) // self.world_size,
        )

    def check_enough_rows(self, rows: int) -> None:
        """Raises an error if some ranks would get rows and others would get none."""
        if 0 < rows < self.world_size:
            raise StreamStoreError(f"{rows} training rows cannot feed {self.world_size} ranks.")
