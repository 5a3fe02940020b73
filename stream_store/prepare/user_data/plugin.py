"""The user's own source: a class whose `train()` and `test()` give (item, label) rows."""

import copy
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stream_store._util import methods
from stream_store._util.errors import StreamStoreError
from stream_store._util.progress import progress
from stream_store.prepare.file_scan import FileScanner
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources import SOURCES
from stream_store.prepare.sources.audio import AUDIO_NAME, AudioFile
from stream_store.prepare.sources.base import Content, Dataset
from stream_store.prepare.sources.file_references import DiskFile
from stream_store.prepare.sources.images import ImageFile, as_rgb
from stream_store.prepare.user_data.assembly import assemble
from stream_store.prepare.user_data.collection import Collection
from stream_store.prepare.user_data.labels import distinct_names, label_text


def read_plugin(
    name: str, settings: DatasetSettings, scanner: FileScanner
) -> tuple[Dataset, Content]:
    """Reads it through a `Collection`, so that its rows are checked as a file's would be."""
    found = SOURCES.load(name)
    options = dict(settings.source_options or {})
    arguments = options | {"path": Path(settings.path).expanduser()} if settings.path else options
    if arguments and not callable(found):
        raise StreamStoreError(f"source {name!r} is already made, so it takes no options or path.")
    source = methods.build(found, arguments, {}) if callable(found) else found
    if isinstance(source, Mapping):
        splits = dict(source)
    elif hasattr(source, "train") and not isinstance(source.train, bool):
        splits = {
            s: getattr(source, s) for s in ("train", "validation", "test") if hasattr(source, s)
        }
    else:
        splits = {"train": source}

    collection = Collection(settings, name, scanner)
    declared = getattr(source, "class_names", None)
    if isinstance(declared, Mapping) and all(isinstance(key, str) for key in declared):
        declared = dict(sorted((label, text) for text, label in declared.items()))  # as torchvision
    names = dict(
        declared
        if isinstance(declared, Mapping)
        else enumerate(() if declared is None else declared)
    )
    collection.class_order = distinct_names(names.values())
    names = dict(zip(map(label_text, names), collection.class_order, strict=True))
    known = set(collection.class_order)
    collection.read_as.append(f"rows from {name}")
    for split, given in splits.items():
        rows = given() if callable(given) else given
        for where, item, again, label, domain in _rows(rows, f"{name}, {split}"):
            if names and not isinstance(label, list | None) and label not in known:
                if label_text(label) not in names and label != -1:
                    collection.refuse(where, f"its label, {label!r}, is not among the class_names")
                    continue
                label = names.get(label_text(label))
            _add(collection, where, item, again, label, split, domain)
    dataset = assemble(collection)
    assert collection.content
    origin = {"origin": name, "options": options, "code": SOURCES.code_hash(name)}
    origin["credit"] = str(getattr(source, "credit", ""))
    return replace(dataset, metadata=origin | dataset.metadata), collection.content


def _rows(rows: Any, title: str) -> Iterator[tuple[str, Any, Callable[[], Any], Any, Any]]:
    """Each row's place, item, a way to get that item again, label and domain."""
    indexed = hasattr(rows, "__getitem__") and hasattr(rows, "__len__")
    if not indexed and not isinstance(rows, Iterable):
        raise StreamStoreError(
            f"{title}: a {type(rows).__name__} has no rows. A source needs a method `train` that "
            "gives (item, label) pairs."
        )
    each = (rows[index] for index in range(len(rows))) if indexed else rows
    with progress(f"reading {title}", len(rows) if indexed else None, "row") as advance:
        for index, row in enumerate(each):
            where = f"{title} row {index} (counting from 0)"
            if not isinstance(row, tuple | list) or len(row) not in (2, 3):
                raise StreamStoreError(f"{where} must be (item, label) or (item, label, domain).")
            # What can be indexed is not held in memory, but asked for again.
            again = functools.partial(_item, rows, index)
            if not indexed:  # a copy, since a generator may reuse its buffer
                again = functools.partial(_item, [copy.deepcopy(row)], 0)
            domain = _plain(row[2]) if len(row) == 3 else None
            yield where, row[0], again, _plain(row[1]), domain
            advance(1)


def _item(rows: Any, index: int) -> Any:
    return rows[index][0]


def _plain(value: Any) -> Any:
    """A numpy or torch scalar as a Python one. What is no label at all becomes None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, str | bytes | int | float | list) else None


def _add(
    collection: Collection, where: str, item: Any, again: Callable[[], Any], *labels: Any
) -> None:
    from PIL.Image import Image

    if isinstance(item, str):
        collection.add_text(where, item, *labels)
    elif isinstance(item, os.PathLike):
        kind = AudioFile if AUDIO_NAME.search(os.fspath(item)) else ImageFile
        collection.add_file(kind(f"{where}, {item}", DiskFile(os.fspath(item))), *labels)
    elif isinstance(item, Image):
        content = f"{item.size}".encode() + as_rgb(item).tobytes()
        collection.add("images", where, content, lambda: np.asarray(as_rgb(again())), *labels)
    else:
        collection.add_features(where, item, again, *labels)
