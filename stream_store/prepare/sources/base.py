"""Defines a source: its files, and a reader that turns them into labelled rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from stream_store._util.seeding import Indices

Content = Literal["images", "texts", "audio", "features"]


@dataclass(frozen=True)
class RemoteFile:
    """A file of a published dataset, with its URLs in order of preference."""

    name: str
    sha256: str | None  # It is None if no checksum has been published.
    urls: tuple[str, ...]
    checksum: Callable[[Path], str] | None = None  # Computes `sha256`, if it is not the file's.


@dataclass(frozen=True)
class Rows:
    """The rows of one split. Labels are read at once, but items only when they are encoded."""

    labels: Indices
    load: Callable[[int], Any]  # Maps a row's ID to a text, an array, an ImageFile or an AudioFile.
    ids: Indices  # The rows' positions in the source, in ascending order.
    domains: Indices | None = None
    times: Indices | None = None  # Each row's rank among the dataset's distinct times.
    groups: Indices | None = None  # Rows of one group must stay on one side of a holdout.
    source: Callable[[int], str] | None = None  # Maps a row's ID to its file, or file and line.

    @classmethod
    def of(
        cls,
        labels: Iterable[int],
        load: Callable[[int], Any],
        domains: Iterable[int] | None = None,
        sources: Sequence[str] | None = None,
    ) -> "Rows":
        """Returns rows whose IDs count from 0."""
        label_array = np.fromiter(labels, np.int64)
        domain_ids = None if domains is None else np.fromiter(domains, np.int64)
        source = None if sources is None else sources.__getitem__
        return cls(label_array, load, np.arange(len(label_array)), domain_ids, source=source)

    def pick(self, positions: NDArray[Any] | slice) -> "Rows":
        """Returns the rows at some positions, or under a boolean mask. They keep their IDs."""
        domains = None if self.domains is None else self.domains[positions]
        times = None if self.times is None else self.times[positions]
        groups = None if self.groups is None else self.groups[positions]
        labels, ids = self.labels[positions], self.ids[positions]
        return Rows(labels, self.load, ids, domains, times, groups, self.source)


@dataclass(frozen=True)
class Dataset:
    """Both splits, with the names of their labels and domains."""

    train: Rows
    test: Rows
    class_names: dict[int, str]
    metadata: dict[str, Any] = field(default_factory=dict)  # It is recorded in the manifest.
    domain_names: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Distribution:
    """One published form of a dataset. The order of rows may differ between distributions."""

    read: Callable[[dict[str, Path]], Dataset]
    files: tuple[RemoteFile, ...] = ()
    name: Literal["official", "hub"] = "official"


@dataclass(frozen=True)
class Source:
    """A published dataset."""

    content: Content
    credit: str
    copies: tuple[Distribution, ...]  # Downloads try them in this order.
    folder: str | None = None  # It is set if several datasets share their files.
    options: tuple[str, ...] = ()  # The dataset settings that only this source accepts.
    # Replaces `copies` if they depend on the dataset settings and on the mirror's folders.
    choose_distributions: Callable[[Any, list[Path]], list[Distribution]] | None = None


DIGITS = {digit: str(digit) for digit in range(10)}


def files_at(prefixes: tuple[str, ...], checksums: dict[str, str | None]) -> tuple[RemoteFile, ...]:
    """Returns a file for each path in `checksums`, with one URL for each prefix, in that order."""
    return tuple(
        RemoteFile(Path(path).name, sha256, tuple(prefix + path for prefix in prefixes))
        for path, sha256 in checksums.items()
    )
