"""Gathers the user's rows from any reader, and keeps account of all that is left out."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from xxhash import xxh3_64_intdigest

from stream_store._util.errors import StreamStoreError
from stream_store._util.split_names import split_of_name, splits_among
from stream_store._util.text import printable
from stream_store.prepare.file_scan import FileScanner
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.audio import AudioFile
from stream_store.prepare.sources.base import Content
from stream_store.prepare.sources.items import MediaFile, UnreadableFile
from stream_store.prepare.user_data.labels import label_text
from stream_store.prepare.user_data.times import has_value
from stream_store.prepare.user_data.tree import File

MAX_TEXT_LENGTH = 20_000_000  # characters in one text, or in one line of a file


@dataclass(slots=True)
class Row:
    """An item and its label are added together or not at all, so they cannot slip."""

    where: str
    split: str
    label: str
    domain: str
    content_hash: int
    load: Callable[[], Any]
    time: object = None  # as the data spells it


class Collection:
    """The rows of one dataset. `title` names it in messages.

    Each `add` method takes a row's label, its split as the data spells it, its domain and its time.
    """

    def __init__(
        self, settings: DatasetSettings, title: str, scanner: FileScanner, reads: Sequence[str] = ()
    ) -> None:
        self.settings, self.title = settings, title
        self.numeric = tuple(reads) == ("features",)  # a table's columns are wanted as features
        self.wants_audio = not reads or "audio" in reads  # where data has other things too
        self.content: Content | None = None
        self.row_shape: tuple[int, ...] | None = None  # of ready features
        self.headings: set[str] = set()  # of the training tables
        self.feature_names: list[str] = []  # of a table of numbers
        self.class_order: list[str] = []  # where the data declares its own
        self.typed = False  # whether labels were typed into a table, or are names
        self.read_as: list[str] = []  # what the reader understood
        self.split_from = ""
        self.left_out: list[str] = []
        self.unused_splits: dict[str, int] = {}
        self.spelt: dict[str, str] = {}  # the splits that were understood one name at a time
        self.rows: dict[int, Row] = {}  # by position, in which the rows left out count too
        self.checksums: dict[str, str] = {}  # The SHA-256 of each scanned file, by its name.
        self._scanner = scanner
        self._unscanned: dict[int, MediaFile] = {}  # Files that `scan_files` has yet to read.
        self._skipped: list[tuple[int, dict[str, str]]] = []  # Each has its position.
        self._next = 0
        self._in_earlier_files: set[tuple[str, int]] = set()

    def splits_among(self, names: Iterable[str]) -> dict[str, str]:
        """Those of some folders, files or sheets that are splits, with `split_names` obeyed."""
        names, given = list(names), self.settings.split_names or {}
        usual = {name: split for name, split in splits_among(names).items() if split not in given}
        chosen = {}
        for split, name in given.items():  # a file may be named with its folder and its ending
            chosen[name.casefold()] = chosen[File.at(Path(name)).stem.casefold()] = split
        return usual | {
            name: chosen[name.casefold()] for name in names if name.casefold() in chosen
        }

    @property
    def skipped(self) -> list[dict[str, str]]:
        """The rows that were left out as unreadable, each with the reason."""
        return [entry for _, entry in sorted(self._skipped, key=lambda pair: pair[0])]

    def refuse(self, where: str, reason: str, advice: str = "Fix it") -> None:
        """Stops the build at an unreadable row or, on request, lists it and goes on."""
        self._skip(self._next, where, reason, advice)
        self.pass_over()

    def _skip(self, position: int, where: str, reason: str, advice: str = "Fix it") -> None:
        where = os.fsencode(where).decode(errors="replace")
        if not self.settings.skip_unreadable:
            raise StreamStoreError(
                f"{printable(where)}: {reason}. {advice}, or pass --skip-unreadable (in "
                "params.yaml, `skip_unreadable: true`) to leave such rows out."
            )
        self._skipped.append((position, {"row": where, "reason": reason}))

    def pass_over(self) -> None:
        """Counts a row that is left out, so that the others keep their positions."""
        self._next += 1

    @contextmanager
    def one_file(self, name: str) -> Iterator[None]:
        """Drops the rows added meanwhile, if an earlier file had every one of them."""
        start = self._next
        yield
        self.scan_files()
        added = [position for position in range(start, self._next) if position in self.rows]
        keys = {(self.rows[position].split, self.rows[position].content_hash) for position in added}
        if keys and keys <= self._in_earlier_files:
            for position in added:
                del self.rows[position]
            self._next = start
            self.left_out.append(f"{name}, whose rows are all in another file")
        self._in_earlier_files |= keys

    def add_text(self, where: str, text: object, *labels: Any) -> None:
        """A text. None is an empty one."""
        if not isinstance(text, str | int | float | None):
            return self.refuse(where, f"its text is a {type(text).__name__}")
        plain = "" if text is None else str(text).replace("\r\n", "\n")
        if len(plain) > MAX_TEXT_LENGTH:
            return self.refuse(where, f"its text is over {MAX_TEXT_LENGTH:,} characters")
        self.add("texts", where, plain.strip().encode(errors="replace"), lambda: plain, *labels)

    def add_file(self, file: MediaFile, *labels: Any) -> None:
        """Adds an image or a clip. It is not read until `scan_files` is called."""
        position, kind = self._next, "audio" if isinstance(file, AudioFile) else "images"
        self.add(cast(Content, kind), file.name, b"", lambda: file, *labels)
        if position in self.rows:
            self._unscanned[position] = file

    def scan_files(self) -> None:
        """Hashes and checks the files added so far, so that a bad one stops the build early."""
        files, self._unscanned = self._unscanned, {}
        if not files:
            return
        results = self._scanner.scan(files.values(), len(files))
        with closing(results):
            for (position, file), result in zip(files.items(), results, strict=True):
                if isinstance(result, UnreadableFile):
                    del self.rows[position]
                    self._skip(position, file.name, result.reason)
                    continue
                self.rows[position].content_hash = result.content_hash
                file.known_hash = result.input_hash
                self.checksums[file.name] = result.sha256

    def add_features(self, where: str, values: Any, load: Callable[[], Any], *labels: Any) -> None:
        """Ready features. `load` gives them again."""
        try:
            with np.errstate(over="ignore"):
                features = np.asarray(values, np.float32)
        except (TypeError, ValueError, RuntimeError):
            return self.refuse(where, f"a {type(values).__name__} is no text, image or features")
        self.row_shape = self.row_shape or features.shape
        if features.ndim not in (1, 3) or not features.size:
            raise StreamStoreError(
                f"{where} has shape {features.shape}. Features are (width,) or (channels, height, "
                "width), and an image is a PIL image or a file's Path."
            )
        if features.shape != self.row_shape:
            raise StreamStoreError(
                f"{where} has shape {features.shape}, but the rows before it have {self.row_shape}."
            )
        if not np.isfinite(features).all():
            return self.refuse(where, "a feature is NaN, infinite or too large for float32")
        self.add("features", where, features.tobytes(), load, *labels)

    def add(
        self,
        kind: Content,
        where: str,
        content: bytes,
        load: Callable[[], Any],
        label: object,
        split: object = None,
        domain: object = None,
        time: object = None,
    ) -> None:
        """Any item. `content` identifies it. A `Side` is a split that needs no reading."""
        if self.content not in (None, kind):
            raise StreamStoreError(f"{where}: {kind} and {self.content} cannot share a dataset.")
        self.content = kind
        if isinstance(label, list | tuple):
            if len(label) > 1:
                return self.refuse(where, f"it has a list of {len(label)} labels, and may have one")
            label = label[0] if label else None
        if not (side := self._side(split)):
            if not self.settings.split_names:
                reason = f"its split is {split!r}, not train, validation or test"
                return self.refuse(
                    where, reason, "Name the splits, as --split-names train=A,test=B"
                )
            self.unused_splits[str(split)] = self.unused_splits.get(str(split), 0) + 1
            return self.pass_over()
        # A whole test split may have no labels, so that is judged at the end.
        if not (name := label_text(label, self.typed)) and side == "train":
            return self.refuse(where, "it has no label")
        if self.settings.time_column and name and not has_value(time):
            return self.refuse(where, f"it has no time under {self.settings.time_column!r}")
        domain, identity = label_text(domain, self.typed), xxh3_64_intdigest(content)
        self.rows[self._next] = Row(where, side, name, domain, identity, load, time)
        self._next += 1

    def _side(self, split: object) -> str | None:
        if split is None or isinstance(split, Side):
            return str(split or "train")
        given = self.settings.split_names or {}
        for side, name in given.items():
            if label_text(name).casefold() == label_text(split).casefold():
                return side
        usual = split_of_name(split)
        if usual and usual not in given:
            self.spelt[str(split)] = usual
        return None if usual in given else usual


class Side(str):
    """train, validation or test, once the data's own name for the split has been understood."""

    __slots__ = ()
