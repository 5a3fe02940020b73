"""The hashes that identify a stream in lock files and in saved states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from stream_store._util.seeding import digest


@dataclass(frozen=True)
class StreamIdentity:
    """A stream's fingerprint, and the class or domain names by which its tasks were chosen.

    A feature set's fingerprint does not cover those names, and earlier releases recorded them
    nowhere. Their files still open, although a change of names cannot be noticed in them.

    Attributes:
        fingerprint: A hash of everything that the batches depend on.
        names: A hash of the names, or None if the tasks do not depend on any.
        without_names: The fingerprint that earlier releases gave this stream.
    """

    fingerprint: str
    names: str | None
    without_names: str

    @classmethod
    def of(cls, description: Mapping[str, Any], names: Sequence[Mapping[int, str]]) -> Self:
        """Hashes a stream's description, and the names that it uses in each feature set."""
        without_names = digest(description)
        if not any(names):
            return cls(without_names, None, without_names)
        names_hash = digest([sorted(set_names.items()) for set_names in names])
        # Names in alphabetical order are the usual case, which keeps its earlier fingerprint.
        name_lists = [[name for _, name in sorted(set_names.items())] for set_names in names]
        if all(name_list == sorted(name_list) for name_list in name_lists):
            return cls(without_names, names_hash, without_names)
        return cls(digest([without_names, names_hash]), names_hash, without_names)

    def matches(self, fingerprint: object, names: object) -> bool:
        """Returns whether a saved fingerprint and hash of names (or None) match this stream."""
        if names is None:
            return fingerprint in (self.fingerprint, self.without_names)
        return (fingerprint, names) == (self.fingerprint, self.names)
