"""Collects a dataset's examples from any reader, and records every row that is left out."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from stream_store._util.errors import StreamStoreError
from stream_store._util.text import printable
from stream_store.prepare.file_scan import FileScanner
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.audio import AudioFile
from stream_store.prepare.sources.base import Content
from stream_store.prepare.sources.items import MediaFile, UnreadableFile
from stream_store.prepare.user_data.files import MAX_TEXT_LENGTH
from stream_store.prepare.user_data.labels import is_missing, label_text
from stream_store.prepare.user_data.plan import Annotation, ReadPlan, Side


@dataclass(slots=True)
class Example:
    """One item with its annotation. `where` names it in messages, and `load` returns the item."""

    where: str
    split: str
    label: str
    domain: str
    group: str
    time: object
    content_hash: int
    load: Callable[[], Any]


def unreadable_error(where: str, reason: str, advice: str = "Fix it") -> StreamStoreError:
    """Returns the error for a row that `skip_unreadable` would leave out."""
    return StreamStoreError(
        f"{printable(os.fsencode(where).decode(errors='replace'))}: {reason}. {advice}, or pass "
        "--skip-unreadable (in params.yaml, `skip_unreadable: true`) to leave such rows out."
    )


class Examples:
    """The examples of one dataset, by their position in the source.

    A row that is left out keeps its position, so that the other rows' ids do not change. Without a
    `scanner`, as in a dry run, images and clips are not read.
    """

    def __init__(self, plan: ReadPlan, settings: DatasetSettings, scanner: FileScanner | None):
        self.plan, self.settings = plan, settings
        self.content: Content | None = None
        self.by_position: dict[int, Example] = {}
        self.left_out = list(plan.left_out)
        self.unused_splits: Counter[str] = Counter()  # The number of rows in each.
        self.skipped_labels: set[str] = set()
        self.checksums: dict[str, str] = {}  # The SHA-256 of each scanned file, by its name.
        self._scanner = scanner
        self._unscanned: dict[int, MediaFile] = {}
        self._skipped: list[tuple[int, dict[str, str]]] = []
        self._next_position = 0
        self._row_shape: tuple[int, ...] | None = None
        self._in_earlier_files: set[tuple[str, int]] = set()

    def __iter__(self) -> Iterator[Example]:
        return iter(self.by_position.values())

    @property
    def skipped(self) -> list[dict[str, str]]:
        """The rows that were left out as unreadable, each with the reason, in source order."""
        return [entry for _, entry in sorted(self._skipped, key=lambda pair: pair[0])]

    def reject(self, where: str, reason: str, advice: str = "Fix it", label: Any = None) -> None:
        """Stops the build at an unreadable row, or records the row if `skip_unreadable` is set."""
        self._skip(self._next_position, where, reason, advice, label)
        self.skip_position()

    def skip_position(self) -> None:
        """Counts a row that is left out."""
        self._next_position += 1

    def remove(self, is_unwanted: Callable[[Example], bool]) -> list[Example]:
        """Removes some examples, and returns them."""
        positions = [position for position, each in self.by_position.items() if is_unwanted(each)]
        return [self.by_position.pop(position) for position in positions]

    @contextmanager
    def one_file(self, name: str) -> Iterator[None]:
        """Surrounds the reading of a file. It drops the file if earlier files had all its rows."""
        start = self._next_position
        yield
        self.scan_files()
        positions = [each for each in range(start, self._next_position) if each in self.by_position]
        keys = {(e.split, e.content_hash) for e in map(self.by_position.__getitem__, positions)}
        if keys and keys <= self._in_earlier_files:
            for position in positions:
                del self.by_position[position]
            self._next_position = start
            self.left_out.append(f"{name}, whose rows are all in another file")
        self._in_earlier_files |= keys

    def add_text(self, where: str, values: list[Any], annotation: Annotation) -> None:
        """Adds the values, joined by spaces, as one text. None counts as an empty text."""
        for value in values:
            if not isinstance(value, str | int | float | None):
                reason = f"its text is a {type(value).__name__}"
                return self.reject(where, reason, label=annotation.label)
        text = " ".join(str(each) for each in values if each not in (None, "")).replace(
            "\r\n", "\n"
        )
        if len(text) > MAX_TEXT_LENGTH:
            reason = f"its text is over {MAX_TEXT_LENGTH:,} characters"
            return self.reject(where, reason, label=annotation.label)
        self.add("texts", where, text.strip().encode(errors="replace"), lambda: text, annotation)

    def add_file(self, file: MediaFile, annotation: Annotation) -> None:
        """Adds an image or a clip. It is not read until `scan_files` is called."""
        position = self._next_position
        content: Content = "audio" if isinstance(file, AudioFile) else "images"
        self.add(content, file.name, os.fsencode(file.name), lambda: file, annotation)
        if position in self.by_position:
            self._unscanned[position] = file

    def scan_files(self) -> None:
        """Hashes and checks the files added so far, so that a bad one stops the build early."""
        files, self._unscanned = self._unscanned, {}
        if not files or not self._scanner:
            return
        with closing(self._scanner.scan(files.values(), len(files))) as results:
            for (position, file), result in zip(files.items(), results, strict=True):
                if isinstance(result, UnreadableFile):
                    label = self.by_position.pop(position).label
                    self._skip(position, file.name, result.reason, "Fix it", label)
                else:
                    self.by_position[position].content_hash = result.content_hash
                    file.known_hash = result.input_hash
                    self.checksums[file.name] = result.sha256

    def add_features(
        self, where: str, values: Any, load: Callable[[], Any], annotation: Annotation
    ) -> None:
        """Adds one row of ready features, which `load` returns again later."""
        try:
            with np.errstate(over="ignore"):
                features = np.asarray(values, np.float32)
        except (TypeError, ValueError, RuntimeError):
            reason = f"a {type(values).__name__} is no text, image or features"
            return self.reject(where, reason, label=annotation.label)
        self._row_shape = self._row_shape or features.shape
        if features.ndim not in (1, 3) or not features.size:
            raise StreamStoreError(
                f"{where} has shape {features.shape}. Features are (width,) or (channels, height, "
                "width), and an image is a PIL image or a file's Path."
            )
        if features.shape != self._row_shape:
            raise StreamStoreError(
                f"{where} has shape {features.shape}, but earlier rows have {self._row_shape}."
            )
        if not np.isfinite(features).all():
            reason = "a feature is NaN, infinite or too large for float32"
            return self.reject(where, reason, label=annotation.label)
        self.add("features", where, features.tobytes(), load, annotation)

    def add(
        self, content: Content, where: str, key: bytes, load: Callable[[], Any], given: Annotation
    ) -> None:
        """Adds an item of any kind. Items with an equal `key` count as copies of each other."""
        if self.content not in (None, content):
            raise StreamStoreError(f"{where}: {content} and {self.content} cannot share a dataset.")
        self.content, label, typed = content, given.label, self.plan.typed_labels
        if isinstance(label, list | tuple):
            if len(label) > 1:
                return self.reject(where, f"it has a list of {len(label)} labels, and may have one")
            label = label[0] if label else None
        if not (split := self._side(given.split)):
            if not self.settings.split_names:
                reason = f"its split is {given.split!r}, not train, validation or test"
                return self.reject(
                    where, reason, "Name the splits, as --split-names train=A,test=B"
                )
            self.unused_splits[str(given.split)] += 1
            return self.skip_position()
        # A whole test split may have no labels, so its rows are checked at the end.
        label = label_text(label, typed)
        if not label and split == "train" and self.plan.needs_labels:
            return self.reject(where, "it has no label")
        for role in ("time", "group"):
            column = getattr(self.settings, f"{role}_column")
            if column and label and is_missing(getattr(given, role)):
                return self.reject(where, f"it has no {role} under {column!r}", label=label)
        domain, group = label_text(given.domain, typed), label_text(given.group).casefold()
        self.by_position[self._next_position] = Example(
            where, split, label, domain, group, given.time, xxh3_64_intdigest(key), load
        )
        self._next_position += 1

    def _side(self, split: object) -> str | None:
        if split is None or isinstance(split, Side):
            return str(split or "train")
        return self.plan.split_values.get(str(split))

    def _skip(self, position: int, where: str, reason: str, advice: str, label: Any) -> None:
        if not self.settings.skip_unreadable:
            raise unreadable_error(where, reason, advice)
        name = os.fsencode(where).decode(errors="replace")
        self._skipped.append((position, {"row": name, "reason": reason}))
        self.skipped_labels.add(label_text(label, self.plan.typed_labels))
