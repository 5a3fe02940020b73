"""What every source provides: its files, and a reader that turns them into labelled rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from stream_store._util.seeding import Indices

Content = Literal["images", "texts", "audio", "features"]


@dataclass(frozen=True)
class RemoteFile:
    """A file of a published dataset, with its URLs, best first."""

    name: str
    sha256: str | None  # None where nobody has published one
    urls: tuple[str, ...]
    checksum: Callable[[Path], str] | None = None  # gives `sha256`, if that is not the whole file's


@dataclass(frozen=True)
class Rows:
    """One split. Labels are known up front; items are loaded only when they are encoded."""

    labels: Indices
    load: Callable[[int], Any]  # a row's id -> a text, an array, an ImageFile or an AudioFile
    ids: Indices  # ascending positions in the source
    domains: Indices | None = None
    times: Indices | None = None  # places among the dataset's distinct times

    @classmethod
    def of(
        cls, labels: Iterable[int], load: Callable[[int], Any], domains: Iterable[int] | None = None
    ) -> "Rows":
        """Rows whose ids count from 0."""
        values = np.fromiter(labels, np.int64)
        hidden = None if domains is None else np.fromiter(domains, np.int64)
        return cls(values, load, np.arange(len(values)), hidden)

    def pick(self, positions: Indices | slice) -> "Rows":
        """Only those at some positions. They keep their ids."""
        domains = None if self.domains is None else self.domains[positions]
        times = None if self.times is None else self.times[positions]
        return Rows(self.labels[positions], self.load, self.ids[positions], domains, times)


@dataclass(frozen=True)
class Dataset:
    """Both splits, with the names of their labels and domains."""

    train: Rows
    test: Rows
    class_names: dict[int, str]
    metadata: dict[str, Any] = field(default_factory=dict)  # recorded in the manifest
    domain_names: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Distribution:
    """One published form of a dataset. Row order may differ between copies."""

    read: Callable[[dict[str, Path]], Dataset]
    files: tuple[RemoteFile, ...] = ()
    name: Literal["official", "hub"] = "official"


@dataclass(frozen=True)
class Source:
    """A published dataset."""

    content: Content
    credit: str
    copies: tuple[Distribution, ...]  # in the order that downloads try them
    folder: str | None = None  # where several datasets share their files
    options: tuple[str, ...] = ()  # the dataset settings that it alone takes
    # In place of `copies`, where they depend on those settings and on the mirror's folders.
    choose_copies: Callable[[Any, list[Path]], list[Distribution]] | None = None


DIGITS = {digit: str(digit) for digit in range(10)}


def hosted(prefixes: tuple[str, ...], checksums: dict[str, str | None]) -> tuple[RemoteFile, ...]:
    """Files that lie under each of the prefixes, best first."""
    return tuple(
        RemoteFile(Path(path).name, sha256, tuple(prefix + path for prefix in prefixes))
        for path, sha256 in checksums.items()
    )
