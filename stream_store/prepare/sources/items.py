"""What an encoder is given: a text, an array, or a file that is yet to be decoded."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from xxhash import xxh3_128_digest

HASH = "S16"


@dataclass(frozen=True)
class MediaFile:
    """A file that is read and decoded only by the thread that needs it."""

    name: str
    read: Callable[[], bytes]

    @classmethod
    def of(cls, name: str, content: bytes) -> Self:
        """One whose bytes are already in memory."""
        return cls(name, functools.partial(bytes, content))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).of, (self.name, self.read())  # an open archive cannot travel


@dataclass(frozen=True)
class EachItem:
    """Applies a function to each of some items. It can be pickled if the function can."""

    function: Callable[[Any], Any]

    def __call__(self, items: Sequence[Any]) -> list[Any]:
        return [self.function(item) for item in items]


def hash_of(item: Any) -> bytes:
    """Equal only for items that any encoder must see as equal. Sets store it, so it stays as is."""
    if isinstance(item, str):
        return xxh3_128_digest(b"text " + item.encode(errors="surrogatepass"))
    if isinstance(item, MediaFile):
        return xxh3_128_digest(b"file " + item.read())
    array = np.asarray(item)
    return xxh3_128_digest(f"{array.dtype.str} {array.shape} ".encode() + array.tobytes())
