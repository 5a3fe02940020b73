"""Checks a program's own arrays and stores them as a feature set."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import check_free_space
from stream_store._util.sampling import holdout
from stream_store._util.seeding import Indices
from stream_store.store.staging import clear_staging, replacing_set, sole_builder
from stream_store.store.writer import (
    Shard,
    SplitContent,
    finite_float32,
    padded,
    rows_per_shard,
    write_group,
)

MAX_CLASSES = 10_000_000


def write_arrays(
    path: Path,
    train: Sequence[Any],
    test: Sequence[Any] | None,
    modality: str,
    class_names: Sequence[str] | Mapping[int, str] | None,
) -> None:
    name = path.stem
    if not isinstance(modality, str) or not modality.strip():
        raise StreamStoreError(f"{name}: modality must be a word such as 'vision' or 'text'.")
    given = {"train": train} | ({} if test is None else {"test": test})
    splits = {split: _columns(given[split], f"{name}, {split} split") for split in given}
    for what, layouts in (
        ("row shapes", [columns[0].shape[1:] for columns in splits.values()]),
        ("numbers of arrays", [len(columns) for columns in splits.values()]),
    ):
        if len(set(layouts)) > 1:
            raise StreamStoreError(f"{name}: train and test have different {what}: {layouts}.")

    labels, found = _numbered([columns[1] for columns in splits.values()], f"{name}: labels")
    domains: Sequence[Indices | None] = [None] * len(splits)
    domain_names: dict[int, str] = {}
    if len(splits["train"]) == 3:
        domains, domain_names = _numbered([c[2] for c in splits.values()], f"{name}: domains")

    if test is None:
        parts = [(0, rows) for rows in holdout(labels[0], ("holdout",))]
    else:
        parts = [(index, np.arange(len(y))) for index, y in enumerate(labels)]
    features = [columns[0] for columns in splits.values()]
    names = _class_names(found, class_names, name)
    contents = {
        split: _content(features[i], labels[i], domains[i], rows, f"{name}, {list(given)[i]} split")
        for split, (i, rows) in zip(("train", "test"), parts, strict=True)
    }
    check_free_space(path.parent, sum(4 * x.size + 24 * len(x) for x in features), name)
    with sole_builder(path):
        with replacing_set(path) as folder:
            write_group(
                folder,
                contents,
                modality=modality.strip().lower(),
                class_names=names,
                domain_names=domain_names,
                provenance={"source": {"dataset": name, "origin": "arrays given to Store.add"}},
            )
        clear_staging(path)


def _columns(given: Sequence[Any], title: str) -> list[NDArray[Any]]:
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise StreamStoreError(f"{title} must be (x, y) or (x, y, domains).")
    try:
        x, *others = [np.asarray(column) for column in given]
    except (ValueError, TypeError, RuntimeError) as error:  # ragged rows, tensors on a GPU
        raise StreamStoreError(f"{title} cannot be read as arrays: {error}") from None
    check_features(x, title)
    others = [column[:, 0] if column.shape[1:] == (1,) else column for column in others]
    for what, column in zip(("labels", "domains"), others, strict=False):
        if column.shape != (len(x),):
            raise StreamStoreError(
                f"{title} has {len(x)} rows but {what} of shape {column.shape}; give one a row."
            )
    return [x, *others]


def check_features(x: Any, title: str) -> None:
    if x.dtype.kind not in "biuf":
        raise StreamStoreError(f"{title}: features must be real numbers, not {x.dtype}.")
    if x.ndim not in (2, 4) or 0 in x.shape:
        raise StreamStoreError(
            f"{title}: features have shape {x.shape}. Give at least one row, as (rows, width) "
            "or (rows, channels, height, width)."
        )


def _numbered(columns: list[NDArray[Any]], title: str) -> tuple[list[Indices], dict[int, str]]:
    """Keeps whole numbers from 0 up as they are, and numbers anything else in sorted order."""
    columns = [np.array(c.tolist()) if c.dtype == object else c for c in columns]
    kinds = {"text" if column.dtype.kind in "SUT" else column.dtype.kind for column in columns}
    if kinds != {"text"} and not kinds <= set("biuf"):
        raise StreamStoreError(f"{title} must be all text or all whole numbers, with none missing.")
    values = np.concatenate(columns)
    if kinds != {"text"}:
        whole = np.isfinite(values) & (values == np.floor(values))
        if not whole.all():
            raise StreamStoreError(f"{title} must be classes, but one is {values[whole.argmin()]}.")
    distinct, numbers = np.unique(values, return_inverse=True)
    if kinds == {"text"}:
        names = {
            i: v.decode() if isinstance(v, bytes) else v for i, v in enumerate(distinct.tolist())
        }
    elif distinct[0] >= 0 and distinct[-1] < MAX_CLASSES:
        numbers = values.astype(np.int64)
        names = {int(value): str(int(value)) for value in distinct}
    else:
        names = {number: str(int(value)) for number, value in enumerate(distinct)}
    return np.split(numbers, np.cumsum([len(column) for column in columns[:-1]], dtype=int)), names


def _class_names(
    found: dict[int, str], given: Sequence[str] | Mapping[int, str] | None, name: str
) -> dict[int, str]:
    if given is None:
        return found
    pairs = given.items() if isinstance(given, Mapping) else enumerate(given)
    names = {int(label): str(text) for label, text in pairs}
    if unnamed := sorted(found.keys() - names.keys()):
        raise StreamStoreError(f"{name}: class_names has no name for label {unnamed[0]}.")
    return names


def _content(
    x: NDArray[Any], y: Indices, domains: Indices | None, rows: Indices, title: str
) -> SplitContent:
    size = rows_per_shard(len(rows), 4 * x[0].size)
    parts = (rows[start : start + size] for start in range(0, len(rows), size))
    shards = (Shard(padded(finite_float32(x[part], part, title), size)) for part in parts)
    return SplitContent(shards, y[rows], rows, None if domains is None else domains[rows])
