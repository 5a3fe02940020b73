"""Gathers the user's rows from any reader, then numbers their labels and splits them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from stream_store._util.errors import StreamStoreError
from stream_store._util.progress import note, printable
from stream_store._util.sampling import holdout
from stream_store._util.seeding import Indices
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.base import Content, Dataset, Rows
from stream_store.prepare.sources.images import ImageFile, UnreadableImage, decode
from stream_store.prepare.user_data.labels import label_text, missing_markers, numbered

MAX_TEXT_LENGTH = 20_000_000  # characters in one text, or in one line of a file
SKIPPED_SHOWN = 20
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "validation"),
}


def split_named(name: object) -> str | None:
    return _SPLITS.get(str(name).strip().lower())


@dataclass(frozen=True, slots=True)
class _Row:
    """An item and its label are added together or not at all, so they cannot slip."""

    where: str
    split: str
    label: str
    domain: str
    content_hash: int
    load: Callable[[], Any]


class Collection:
    """The rows of one dataset. `title` names it in messages."""

    def __init__(self, settings: DatasetSettings, title: str) -> None:
        self.title = title
        self.settings = settings
        self.content: Content | None = None
        self.class_order: list[str] = []  # where the data declares its own
        self.row_shape: tuple[int, ...] | None = None  # of ready features
        self._rows: dict[int, _Row] = {}  # by position, in which skipped rows count too
        self._skipped: list[dict[str, str]] = []

    def refuse(self, where: str, reason: str) -> None:
        """Stops the build at an unreadable row or, on request, lists it and goes on."""
        where = os.fsencode(where).decode(errors="replace")
        if not self.settings.skip_unreadable:
            raise StreamStoreError(
                f"{printable(where)}: {reason}. Mend it, or pass --skip-unreadable (in "
                "params.yaml, `skip_unreadable: true`) to leave such rows out."
            )
        self._skipped.append({"row": where, "reason": reason})

    def add_text(
        self, where: str, text: object, label: object, split: object, domain: object = None
    ) -> None:
        if not isinstance(text, str | int | float | None):
            return self.refuse(where, f"its text is a {type(text).__name__}")
        plain = "" if text is None else str(text).replace("\r\n", "\n")
        if len(plain) > MAX_TEXT_LENGTH:
            return self.refuse(where, f"its text is over {MAX_TEXT_LENGTH:,} characters")
        content = plain.strip().encode(errors="replace")
        self.add("texts", where, content, lambda: plain, label, split, domain)

    def add_image(
        self,
        where: str,
        read: Callable[[], bytes],
        label: object,
        split: object,
        domain: object = None,
    ) -> None:
        """Decodes it small now, so that a bad file stops the build before hours are spent."""
        try:
            decode(content := read(), where, at_least=1)
        except UnreadableImage as error:
            return self.refuse(where, error.reason)
        except OSError as error:
            return self.refuse(where, error.strerror or str(error))
        self.add("images", where, content, lambda: ImageFile(where, read), label, split, domain)

    def add_features(self, where: str, values: Any, load: Callable[[], Any], *labels: Any) -> None:
        """Ready features. `load` gives them again, and `labels` are as for `add`."""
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
        split: object,
        domain: object = None,
    ) -> None:
        if self.content not in (None, kind):
            raise StreamStoreError(f"{where}: {kind} and {self.content} cannot share a dataset.")
        self.content = kind
        if not (name := label_text(label)):
            return self.refuse(where, "it has no label")
        if not (side := "train" if split is None else split_named(split)):
            return self.refuse(where, f"its split is {split!r}, not train, validation or test")
        row = _Row(where, side, name, label_text(domain), xxh3_64_intdigest(content), load)
        self._rows[len(self._rows) + len(self._skipped)] = row

    def dataset(self) -> Dataset:
        markers = missing_markers({row.label for row in self._rows.values()})
        for position in [i for i, row in self._rows.items() if row.label in markers]:
            row = self._rows.pop(position)
            self.refuse(row.where, f"its label is {row.label!r}, which marks a missing value")
        self._report_skipped()
        path, present = self.title, {row.split for row in self._rows.values()}
        if "train" not in present:
            raise StreamStoreError(f"{path} has no readable {'training ' if present else ''}rows.")
        tested = next((split for split in ("test", "validation") if split in present), None)
        if len(present) == 3:
            note(f"{path}: there is a test split, so the validation rows are left out.")
        used = {i: row for i, row in self._rows.items() if row.split in ("train", tested)}

        labels, class_names = numbered([row.label for row in used.values()], self.class_order)
        if lone := np.flatnonzero(np.bincount(labels)[labels] == 1).tolist():
            row = list(used.values())[lone[0]]  # often a line of totals, or a typing slip
            note(
                f"{printable(row.where)}: no other row has its label, {row.label!r}. Is it a class?"
            )
        domains, domain_names = None, dict[int, str]()
        if any(row.domain for row in used.values()):
            domains, domain_names = numbered([row.domain for row in used.values()])
        rows = Rows(labels, lambda i: used[i].load(), np.fromiter(used, np.int64), domains)
        hashes = np.array([row.content_hash for row in used.values()], np.uint64)
        if tested:
            trains = np.array([row.split == "train" for row in used.values()])
            how = f"the data's own {tested} split"
        else:
            trains = _trains(labels, hashes)
            how = "a seeded fifth of each class is held out; identical rows stay together"
        train, test = rows.pick(np.flatnonzero(trains)), rows.pick(np.flatnonzero(~trains))
        if unseen := sorted(set(test.labels.tolist()) - set(train.labels.tolist())):
            note(f"{path}: no training row has the label {class_names[unseen[0]]!r}.")
        # Whatever option or upstream change alters the rows, this alters too.
        rows_hash = xxh3_128_hexdigest(hashes.tobytes())
        metadata = {"split": how, "rows_hash": rows_hash, "skipped": self._skipped}
        return Dataset(train, test, class_names, metadata, domain_names)

    def _report_skipped(self) -> None:
        for entry in self._skipped[:SKIPPED_SHOWN]:
            note(f"skipped {printable(entry['row'])}: {entry['reason']}")
        if self._skipped:
            note(f"rows skipped: {len(self._skipped)}. `stream-store show` lists them.")


def _trains(labels: Indices, hashes: np.ndarray) -> np.ndarray:
    """Which rows train. Copies of a row follow its first, so that none leaks into the test."""
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    originals = np.sort(firsts)
    trains = np.zeros(len(labels), bool)
    trains[originals[holdout(labels[originals], ("holdout",))[0]]] = True
    return trains[firsts[groups]]
