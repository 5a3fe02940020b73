"""Checks a program's own arrays and stores them as a feature set."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import check_free_space
from stream_store._util.messages import logger
from stream_store._util.sampling import TEST_SHARE, held_out, holdout_of_distinct
from stream_store._util.seeding import Indices
from stream_store._util.text import format_names
from stream_store._util.validation import HeldShare, checked
from stream_store.store.label_checks import check_classes, minus_one_is_missing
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
ClassNames = Sequence[str] | Mapping[int, str] | Mapping[str, int]


def write_arrays(
    path: Path,
    train: Sequence[Any],
    test: Sequence[Any] | None,
    modality: str,
    class_names: ClassNames | None,
    holdout: float | None,
) -> None:
    """`Store.add`, which explains the arguments."""
    name = path.stem
    if not isinstance(modality, str) or not modality.strip():
        raise StreamStoreError(f"{name}: modality must be a word such as 'vision' or 'text'.")
    share = TEST_SHARE if holdout is None else checked(holdout, HeldShare, f"{name}: holdout")
    if holdout and test is not None:
        raise StreamStoreError(f"{name}: give `test` or a `holdout`, not both.")
    given = {"train": train} | ({} if test is None else {"test": test})
    splits = {split: _columns(given[split], f"{name}, {split} split") for split in given}
    for what, layouts in (
        ("row shapes", [columns[0].shape[1:] for columns in splits.values()]),
        ("numbers of arrays", [len(columns) for columns in splits.values()]),
    ):
        if len(set(layouts)) > 1:
            raise StreamStoreError(f"{name}: train and test have different {what}: {layouts}.")

    labels, names = _classes([columns[1] for columns in splits.values()], class_names, name)
    domains: Sequence[Indices | None] = [None] * len(splits)
    domain_names: dict[int, str] = {}
    if len(splits["train"]) == 3:
        domains, domain_names = _numbered([c[2] for c in splits.values()], f"{name}: domains")

    features = [columns[0] for columns in splits.values()]
    if test is None:
        trains = holdout_of_distinct(labels[0], _hashes(features[0]), share)
        parts = [(0, np.flatnonzero(trains)), (0, np.flatnonzero(~trains))]
        how = held_out(share) if share else "no row is held out"
        logger.info(f"{name}: {how}. The {len(names):,} classes: {format_names(names.values())}.")
    else:
        parts = [(index, np.arange(len(y))) for index, y in enumerate(labels)]
    trained, tested = (labels[index][rows] for index, rows in parts)
    # One number for all training rows, or one for each, is no set of classes. It marks the rows.
    if splits["train"][1].dtype.kind not in "iu" or 1 < len(np.unique(trained)) < len(trained):
        check_classes(name, names, trained, tested)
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
                shape=features[0].shape[1:],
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
        x = np.asarray(given[0])
        # As objects, or numpy would turn a NaN among texts into a text.
        others = [np.asarray(c, object if isinstance(c, list | tuple) else None) for c in given[1:]]
    except (ValueError, TypeError, RuntimeError) as error:  # ragged rows, tensors on a GPU
        raise StreamStoreError(f"{title} cannot be read as arrays: {error}") from None
    check_features(x, title)
    others = [column[:, 0] if column.shape[1:] == (1,) else column for column in others]
    for what, column in zip(("labels", "domains"), others, strict=False):
        if column.shape != (len(x),):
            raise StreamStoreError(
                f"{title} has {len(x)} rows but {what} of shape {column.shape}; give one a row."
            )
    return [x, *(_typed(column, title) for column in others)]


def _typed(column: NDArray[Any], title: str) -> NDArray[Any]:
    """An array of numbers or of texts. A missing value among texts is refused."""
    if column.dtype.kind not in "OU":
        return column
    values = [value.tolist() if hasattr(value, "tolist") else value for value in column.tolist()]
    if any(isinstance(value, str) for value in values):
        for row, value in enumerate(values):
            if not isinstance(value, str) or value in ("", "nan", "<NA>"):
                raise StreamStoreError(
                    f"{title}: labels must be all text or all whole numbers, with none missing, "
                    f"but row {row} (counting from 0) has {value!r}."
                )
    return np.array(values)


def _hashes(x: NDArray[Any]) -> NDArray[np.uint64]:
    with np.errstate(over="ignore"):
        rows = (np.ascontiguousarray(row, np.float32).data for row in x)
        return np.fromiter(map(xxh3_64_intdigest, rows), np.uint64, len(x))


def check_features(x: Any, title: str) -> None:
    """Refuses an array that is not rows of vectors or of maps."""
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
    columns = [_decoded(c) if c.dtype.kind == "S" else c for c in columns]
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
        names = dict(enumerate(distinct.tolist()))
    elif distinct[0] >= 0 and distinct[-1] < MAX_CLASSES:
        numbers = values.astype(np.int64)
        names = {int(value): str(int(value)) for value in distinct}
    else:
        names = {number: str(int(value)) for number, value in enumerate(distinct)}
    return np.split(numbers, np.cumsum([len(column) for column in columns[:-1]], dtype=int)), names


def _decoded(column: NDArray[Any]) -> NDArray[Any]:
    """Bytes that are not UTF-8 are spelt out, so that different labels stay different."""
    return np.char.decode(column, "utf-8", "backslashreplace")


def _classes(
    columns: list[NDArray[Any]], given: ClassNames | None, name: str
) -> tuple[list[Indices], dict[int, str]]:
    """Each split's labels, and their names."""
    labels, found = _numbered(columns, f"{name}: labels")
    are_texts = columns[0].dtype.kind in "SUT"
    renumbered = not are_texts and found.get(0, "0") != "0"  # as when some are negative
    if (
        renumbered
        and found[0] == "-1"
        and (minus_one_is_missing(found.values()) or 0 not in labels[0])
    ):
        raise StreamStoreError(
            f"{name}: some rows have the label -1, which marks a missing one. Leave them out "
            "or, if it is a class, give the labels as texts."
        )
    if given is None:
        return labels, found
    names = _declared(given, name)
    numbers = {text: label for label, text in names.items()}
    texts = list(found.values())
    if (are_texts or renumbered) and set(texts) <= numbers.keys():
        table = np.array([numbers[text] for text in texts])  # they name the labels
        return [table[each] for each in labels], names
    if are_texts and all(text.isdecimal() and int(text) in names for text in texts):
        return [np.array(list(map(int, texts)))[each] for each in labels], names
    if renumbered and set(map(int, texts)) <= names.keys():
        return labels, {label: names[int(text)] for label, text in found.items()}
    for label, text in found.items() if are_texts else ():
        # Texts are numbered by the alphabet, which a list fits only by luck, unless it spells them.
        if not names.get(label, "").casefold().startswith(text.casefold()):
            raise StreamStoreError(
                f"{name}: the label {text!r} is not among the class_names. Give the labels as "
                "those names, or as numbers."
            )
    if unnamed_labels := sorted(found.keys() - names.keys()):
        raise StreamStoreError(f"{name}: class_names has no name for label {unnamed_labels[0]}.")
    return labels, {label: text for label, text in names.items() if label >= 0}


def _declared(given: Any, name: str) -> dict[int, str]:
    """From a list, from {label: name}, or from {name: label}, as torchvision has it."""
    try:
        pairs = list(given.items() if isinstance(given, Mapping) else enumerate(given))
        if all(isinstance(k, str) and isinstance(v, int | np.integer) for k, v in pairs):
            pairs = [(label, text) for text, label in pairs]
        names = {int(label): str(text) for label, text in pairs}
    except (TypeError, ValueError):
        names = {}
    if isinstance(given, str | set) or not names or len(names) < len(pairs):
        raise StreamStoreError(
            f"{name}: class_names must be a list, {{label: name}} or {{name: label}}, with one "
            "name for each label."
        )
    return names


def _content(
    x: NDArray[Any], y: Indices, domains: Indices | None, rows: Indices, title: str
) -> SplitContent:
    size = rows_per_shard(len(rows), 4 * x[0].size)
    parts = (rows[start : start + size] for start in range(0, len(rows), size))
    shards = (Shard(padded(finite_float32(x[part], part, title), size)) for part in parts)
    return SplitContent(shards, y[rows], rows, None if domains is None else domains[rows])
