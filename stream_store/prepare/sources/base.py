"""What every source provides: its files, and a reader that turns them into labelled rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stream_store.seeding import Indices


@dataclass(frozen=True)
class RemoteFile:
    name: str
    sha256: str
    urls: tuple[str, ...]


@dataclass(frozen=True)
class Rows:
    """One split. Labels are known up front; items are loaded only when they are encoded."""

    labels: Indices
    load: Callable[[int], Any]  # a row's id -> a PIL image or a text
    ids: Indices  # ascending positions in the source

    @classmethod
    def of(cls, labels: Iterable[int], load: Callable[[int], Any]) -> "Rows":
        values = np.fromiter(labels, np.int64)
        return cls(values, load, np.arange(len(values)))

    def pick(self, positions: Indices) -> "Rows":
        return Rows(self.labels[positions], self.load, self.ids[positions])


@dataclass(frozen=True)
class Dataset:
    train: Rows
    test: Rows
    class_names: dict[int, str]
    facts: dict[str, Any] = field(default_factory=dict)  # recorded in the manifest


@dataclass(frozen=True)
class Source:
    modality: str
    credit: str
    read: Callable[[dict[str, Path]], Dataset]
    files: tuple[RemoteFile, ...] = ()
    folder: str | None = None  # a mirror folder that several datasets share


DIGITS = {digit: str(digit) for digit in range(10)}


def hosted(prefixes: Iterable[str], checksums: dict[str, str]) -> tuple[RemoteFile, ...]:
    """Files that lie under each of the prefixes, best first."""
    return tuple(
        RemoteFile(Path(path).name, sha256, tuple(prefix + path for prefix in prefixes))
        for path, sha256 in checksums.items()
    )
