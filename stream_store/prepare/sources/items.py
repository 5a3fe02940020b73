"""Defines the items that an encoder is given: texts, arrays, and files that are not yet decoded."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from xxhash import xxh3_128

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.sources.file_references import FileReference

HASH = "S16"  # The numpy type of what `input_hash_of` returns.


class UnreadableFile(StreamStoreError):
    """A file that cannot be read or decoded. Manifests store the reason if the file is skipped."""

    noun: ClassVar[str] = "file"

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            f"cannot read the {self.noun} {name}: {reason}. --skip-unreadable leaves it out."
        )
        self.name, self.reason = name, reason

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.reason)


@dataclass(slots=True)
class MediaFile:
    """An image or a clip that is read and decoded only by the worker that needs it.

    Attributes:
        name: Its name in messages.
        reader: Returns its bytes, or raises `OSError`.
        known_hash: What `input_hash_of` returns for it, if that has been computed already.
    """

    error: ClassVar[type[UnreadableFile]] = UnreadableFile

    name: str
    reader: Callable[[], bytes]
    known_hash: bytes | None = None

    @classmethod
    def of(cls, name: str, content: bytes) -> Self:
        """Returns a file whose bytes are already in memory."""
        return cls(name, functools.partial(bytes, content))

    def read(self) -> bytes:
        """Returns the file's bytes, still encoded."""
        try:
            return self.reader()
        except OSError as error:
            raise self.error(self.name, error.strerror or str(error)) from None

    def check(self) -> None:
        """Decodes the file as cheaply as possible, and raises `UnreadableFile` if that fails."""
        raise NotImplementedError

    def portable(self) -> Self:
        """Returns an equal file that can be pickled.

        Unless another process can open the file by itself, it is read now. If that fails, the
        copy raises the same error when it is read.
        """
        if isinstance(self.reader, FileReference):
            return self
        try:
            return self.of(self.name, self.read())
        except UnreadableFile as error:
            return type(self)(self.name, functools.partial(_raise, error))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.reader)


@dataclass(frozen=True)
class MapOverItems:
    """Applies a function to each of some items. It can be pickled if the function can."""

    function: Callable[[Any], Any]

    def __call__(self, items: Sequence[Any]) -> list[Any]:
        return [self.function(item) for item in items]


def input_hash_of(item: Any) -> bytes:
    """Returns a hash that is equal only for items that any encoder must see as equal.

    Feature sets store these hashes, so the way in which they are computed must not change.
    """
    if isinstance(item, str):
        return _hash(b"text ", item.encode(errors="surrogatepass"))
    if isinstance(item, MediaFile):
        return item.known_hash or _hash(b"file ", item.read())
    array = np.asarray(item)
    return _hash(f"{array.dtype.str} {array.shape} ".encode(), array.tobytes())


def _hash(prefix: bytes, content: bytes) -> bytes:
    state = xxh3_128(prefix)
    state.update(content)
    return state.digest()


def _raise(error: Exception) -> bytes:
    raise error
