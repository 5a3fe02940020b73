"""Reads the user's own source: a class whose `train()` and `test()` give (item, label) rows.

A source can also be a function that returns the training rows. Arrays must all have one shape, and
are stored as float32. Rows that can be indexed are read twice, to check and to encode them, so they
must not be random. A generator's rows are held in memory. The class may also have:

- `test()` or `validation()`, which gives the test split.
- `class_names`: label n is then the n-th name, and keeps its number. Otherwise labels are numbered
  as those of a file are.
- `credit`: a text for the manifest and the report.
- An argument `path`, which receives the dataset's `path`. `dvc repro` builds the set again when
  those files change, but does not watch any other files that the class reads.
- Other arguments, which come from `-S KEY=VALUE` or `source_options`.
"""

import copy
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stream_store._util import methods
from stream_store._util.errors import StreamStoreError
from stream_store._util.progress import progress
from stream_store._util.split_names import SPLITS
from stream_store.prepare.file_scan import FileScanner
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources import SOURCES
from stream_store.prepare.sources.audio import AUDIO_NAME, AudioFile
from stream_store.prepare.sources.base import Content, Dataset
from stream_store.prepare.sources.file_references import DiskFile
from stream_store.prepare.sources.images import ImageFile, as_rgb
from stream_store.prepare.user_data.assembly import assemble
from stream_store.prepare.user_data.examples import Examples
from stream_store.prepare.user_data.infer.draft import PlanDraft
from stream_store.prepare.user_data.labels import distinct_names, label_text
from stream_store.prepare.user_data.plan import Annotation

_NO_LABEL = -1  # Many datasets give this label to rows whose real one is withheld.


def read_plugin(
    name: str, settings: DatasetSettings, scanner: FileScanner | None
) -> tuple[Dataset, Content]:
    """Returns the source's dataset, and whether its items are images, texts, audio or features.

    Its labels and splits pass the same checks as those of the user's files.
    """
    factory, options = SOURCES.load(name), dict(settings.source_options or {})
    arguments = options | {"path": Path(settings.path).expanduser()} if settings.path else options
    if arguments and not callable(factory):
        raise StreamStoreError(f"source {name!r} is already made, so it takes no options or path.")
    source = methods.build(factory, arguments, {}) if callable(factory) else factory
    splits = _splits_of(source)
    class_names = _declared_classes(getattr(source, "class_names", None))
    draft = PlanDraft(settings, name, read_as=[f"rows from {name}"])
    draft.class_order, draft.split_values = list(class_names.values()), set(map(str, splits))
    examples, known = Examples(draft.freeze(), settings, scanner), set(class_names.values())
    for split, rows in splits.items():
        for where, item, reload, label, domain in _rows(
            rows() if callable(rows) else rows, f"{name}, {split}"
        ):
            if class_names and not isinstance(label, list | None) and label not in known:
                if label_text(label) not in class_names and label != _NO_LABEL:
                    examples.reject(where, f"its label, {label!r}, is not among the class_names")
                    continue
                label = class_names.get(label_text(label))
            _add(examples, where, item, reload, Annotation(label, split, domain))
    dataset = assemble(examples)
    assert examples.content
    origin = {"origin": name, "options": options, "code": SOURCES.code_hash(name)}
    origin["credit"] = str(getattr(source, "credit", ""))
    return replace(dataset, metadata=origin | dataset.metadata), examples.content


def _splits_of(source: Any) -> dict[str, Any]:
    """Returns the rows of each split, or a method that gives them.

    A source is a dict of splits, an object with a method for each split, or only training rows.
    """
    if isinstance(source, Mapping):
        return dict(source)
    if isinstance(getattr(source, "train", False), bool):  # In torchvision, `train` is a flag.
        return {"train": source}
    return {split: getattr(source, split) for split in SPLITS if hasattr(source, split)}


def _declared_classes(declared: Any) -> dict[str, str]:
    """Returns the name of each label, given a list, {label: name} or {name: label}."""
    if not isinstance(declared, Mapping):
        declared = dict(enumerate(() if declared is None else declared))
    elif all(str(key).isdecimal() and isinstance(name, str) for key, name in declared.items()):
        pass  # It is {label: name}, also if JSON has turned the labels into texts.
    elif all(isinstance(key, str) for key in declared):
        declared = dict(sorted((label, text) for text, label in declared.items()))
    return dict(zip(map(label_text, declared), distinct_names(declared.values()), strict=True))


def _rows(rows: Any, title: str) -> Iterator[tuple[str, Any, Callable[[], Any], Any, Any]]:
    """Yields each row's location, item, a function that loads the item again, label and domain."""
    indexed = hasattr(rows, "__getitem__") and hasattr(rows, "__len__")
    if torch_data := sys.modules.get("torch.utils.data"):
        # torch's iterable datasets inherit a `__getitem__` that only raises an error.
        indexed = indexed and not isinstance(rows, torch_data.IterableDataset)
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
            # Rows that can be indexed are not kept in memory, but are requested again later.
            reload = functools.partial(_item, rows, index)
            if not indexed:  # A generator may reuse its buffer, so the row is copied.
                reload = functools.partial(_item, [copy.deepcopy(row)], 0)
            domain = _python_scalar(row[2]) if len(row) == 3 else None
            yield where, row[0], reload, _python_scalar(row[1]), domain
            advance(1)


def _item(rows: Any, index: int) -> Any:
    return rows[index][0]


def _python_scalar(value: Any) -> Any:
    """Converts a numpy or torch scalar to a Python one. A value that is no label becomes None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, str | bytes | int | float | list) else None


def _add(
    examples: Examples, where: str, item: Any, reload: Callable[[], Any], annotation: Annotation
) -> None:
    from PIL.Image import Image

    if isinstance(item, str):
        examples.add_text(where, [item], annotation)
    elif isinstance(item, os.PathLike):
        kind = AudioFile if AUDIO_NAME.search(os.fspath(item)) else ImageFile
        examples.add_file(kind(f"{where}, {item}", DiskFile(os.fspath(item))), annotation)
    elif isinstance(item, Image):
        content = f"{item.size}".encode() + as_rgb(item).tobytes()
        examples.add("images", where, content, lambda: np.asarray(as_rgb(reload())), annotation)
    else:
        examples.add_features(where, item, reload, annotation)
