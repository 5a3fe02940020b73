"""Divides one global run of rows into batches, and each batch among ranks."""

from stream_store._util.errors import StreamStoreError, whole_number


class Batching:
    """A global batch size, and which slice of each batch is this rank's."""

    def __init__(self, batch_size: int, rank: int, world_size: int) -> None:
        self.size = whole_number("batch_size", batch_size, 1)
        self.rank = whole_number("rank", rank)
        self.world_size = whole_number("world_size", world_size, 1)
        if self.rank >= self.world_size:
            raise StreamStoreError(f"rank {rank} is outside a world_size of {world_size}.")
        if self.size % self.world_size:
            raise StreamStoreError(
                f"batch_size {batch_size} is the global size, so world_size {world_size} must "
                "divide it."
            )
        self.share = self.size // self.world_size
        self.offset = self.rank * self.share

    def count(self, rows: int) -> int:
        """A remainder too small to give every rank a row joins the batch before it."""
        whole, rest = divmod(rows, self.size)
        return max(whole + (rest >= self.world_size), min(rows, 1))

    def span(self, batch: int, rows: int | None) -> tuple[int, int]:
        """This rank's positions in a run of `rows`, or in an endless one."""
        start = batch * self.size
        if rows is None or rows - start >= self.size + self.world_size:
            return start + self.offset, start + self.offset + self.share
        left = rows - start
        return (
            start + left * self.rank // self.world_size,
            start + left * (self.rank + 1) // self.world_size,
        )

    def check_enough(self, rows: int) -> None:
        """Refuses to leave a rank with no rows at all."""
        if 0 < rows < self.world_size:
            raise StreamStoreError(f"{rows} training rows cannot feed {self.world_size} ranks.")
