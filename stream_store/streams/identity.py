"""What identifies a stream in lock files and in saved states."""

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
        fingerprint: A hash of all that the batches depend on.
        names: A hash of the names, or None if the tasks do not depend on any.
        without_names: The fingerprint that earlier releases gave this stream.
    """

    fingerprint: str
    names: str | None
    without_names: str

    @classmethod
    def of(cls, description: Mapping[str, Any], names: Sequence[Mapping[int, str]]) -> Self:
        """Hashes a stream's description, and the names that it uses in each feature set."""
        plain = digest(description)
        if not any(names):
            return cls(plain, None, plain)
        hashed = digest([sorted(each.items()) for each in names])
        # Names in alphabetical order are the usual case, which keeps its earlier fingerprint.
        in_order = all([each[n] for n in sorted(each)] == sorted(each.values()) for each in names)
        return cls(plain if in_order else digest([plain, hashed]), hashed, plain)

    def matches(self, fingerprint: object, names: object) -> bool:
        """Returns whether a saved fingerprint and hash of names, which may be None, fit it."""
        if names is None:
            return fingerprint in (self.fingerprint, self.without_names)
        return (fingerprint, names) == (self.fingerprint, self.names)
