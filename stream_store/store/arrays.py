"""Checks the arrays that are passed to `Store.add`, and stores them as a feature set."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import check_free_space
from stream_store._util.messages import logger, warn
from stream_store._util.sampling import TEST_SHARE, held_out, holdout_of_distinct
from stream_store._util.seeding import Indices
from stream_store._util.text import format_names
from stream_store._util.validation import HeldShare, checked
from stream_store.store.label_checks import check_classes, minus_one_is_missing
from stream_store.store.staging import clear_staging, exclusive_build, replacing_set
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
    """Validates `(x, y)` or `(x, y, domains)` arrays and writes them as the set at `path`.

    If `test` is None, a fraction `holdout` of each class (by default, a fifth) is the test split.
    """
    name = path.stem
    if not isinstance(modality, str) or not modality.strip():
        raise StreamStoreError(f"{name}: modality must be a word such as 'vision' or 'text'.")
    test_share = TEST_SHARE if holdout is None else checked(holdout, HeldShare, f"{name}: holdout")
    if holdout and test is not None:
        raise StreamStoreError(f"{name}: give `test` or a `holdout`, not both.")
    titles = [f"{name}, train split", f"{name}, test split"]
    splits = [_parse_split(train, titles[0])]
    if test is not None:
        splits.append(_parse_split(test, titles[1]))
    features = [columns[0] for columns in splits]
    for quantity, values in (
        ("row shapes", [x.shape[1:] for x in features]),
        ("numbers of arrays", [len(columns) for columns in splits]),
    ):
        if len(set(values)) > 1:
            raise StreamStoreError(f"{name}: train and test have different {quantity}: {values}.")

    labels, names = _encode_labels([columns[1] for columns in splits], class_names, name)
    domains: Sequence[Indices | None] = [None] * len(splits)
    domain_names: dict[int, str] = {}
    if len(splits[0]) == 3:
        domains, domain_names = _encode_values([split[2] for split in splits], f"{name}: domains")

    # For each stored split: the index of the input split that it comes from, and its rows there.
    if test is None:
        is_train = holdout_of_distinct(labels[0], _hash_rows(features[0]), test_share)
        selections = [(0, np.flatnonzero(is_train)), (0, np.flatnonzero(~is_train))]
        rule = held_out(test_share) if test_share else "no row is held out"
        logger.info(f"{name}: {rule}. The {len(names):,} classes: {format_names(names.values())}.")
    else:
        selections = [(index, np.arange(len(y))) for index, y in enumerate(labels)]
    in_order = list(names.values())
    if (
        class_names is None
        and all(map(str.isdecimal, in_order))
        and in_order != sorted(in_order, key=int)
    ):
        summary = f"{name}: text labels are numbered by alphabet: {format_names(in_order)}."
        warn("labels-sorted-as-text", summary, "Give them as integers to order them by value.")
    train_y, test_y = (labels[index][rows] for index, rows in selections)
    # Integer labels that are all equal or all different are treated as IDs, and are not checked.
    if splits[0][1].dtype.kind not in "iu" or 1 < len(np.unique(train_y)) < len(train_y):
        check_classes(name, names, train_y, test_y)
    contents = {
        split: _split_content(features[index], labels[index], domains[index], rows, titles[index])
        for split, (index, rows) in zip(("train", "test"), selections, strict=True)
    }
    check_free_space(path.parent, sum(4 * x.size + 24 * len(x) for x in features), name)
    with exclusive_build(path):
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


def _parse_split(split: Sequence[Any], title: str) -> list[NDArray[Any]]:
    """Converts one split to validated arrays: features, labels and, if present, domains."""
    if not isinstance(split, tuple | list) or len(split) not in (2, 3):
        raise StreamStoreError(f"{title} must be (x, y) or (x, y, domains).")
    try:
        x = np.asarray(split[0])
        # Lists become object arrays, because numpy would turn a NaN among strings into a string.
        columns = [
            np.asarray(column, object if isinstance(column, list | tuple) else None)
            for column in split[1:]
        ]
    except (ValueError, TypeError, RuntimeError) as error:  # ragged rows, or tensors on a GPU
        raise StreamStoreError(f"{title} cannot be read as arrays: {error}") from None
    check_features(x, title)
    columns = [column[:, 0] if column.shape[1:] == (1,) else column for column in columns]
    for noun, column in zip(("labels", "domains"), columns, strict=False):
        if column.shape != (len(x),):
            raise StreamStoreError(
                f"{title} has {len(x)} rows but {noun} of shape {column.shape}. Give one per row."
            )
    return [x, *(_infer_dtype(column, title) for column in columns)]


def _infer_dtype(column: NDArray[Any], title: str) -> NDArray[Any]:
    """Converts objects to an array of numbers or strings. Missing strings raise an error."""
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


def _hash_rows(x: NDArray[Any]) -> NDArray[np.uint64]:
    with np.errstate(over="ignore"):
        rows = (np.ascontiguousarray(row, np.float32).data for row in x)
        return np.fromiter(map(xxh3_64_intdigest, rows), np.uint64, len(x))


def check_features(x: Any, title: str) -> None:
    """Raises an error unless `x` has at least one row, of real vectors or feature maps."""
    if x.dtype.kind not in "biuf":
        raise StreamStoreError(f"{title}: features must be real numbers, not {x.dtype}.")
    if x.ndim not in (2, 4) or 0 in x.shape:
        raise StreamStoreError(
            f"{title}: features have shape {x.shape}. Give at least one row, as (rows, width) "
            "or (rows, channels, height, width)."
        )


def _encode_values(columns: list[NDArray[Any]], title: str) -> tuple[list[Indices], dict[int, str]]:
    """Returns each column as integer codes, and the name of each code.

    Integers from 0 to below `MAX_CLASSES` are their own codes. If there are any other values, all
    values are numbered in sorted order.
    """
    columns = [_decode(column) for column in columns]
    kinds = {"text" if column.dtype.kind in "SUT" else column.dtype.kind for column in columns}
    if kinds != {"text"} and not kinds <= set("biuf"):
        raise StreamStoreError(f"{title} must be all text or all whole numbers, with none missing.")
    values = np.concatenate(columns)
    if kinds != {"text"}:
        invalid = values[~np.isfinite(values) | (values != np.floor(values))]
        if len(invalid):
            raise StreamStoreError(f"{title} must be classes, but one is {invalid[0]}.")
    distinct, codes = np.unique(values, return_inverse=True)
    if kinds == {"text"}:
        names = dict(enumerate(distinct.tolist()))
    elif distinct[0] >= 0 and distinct[-1] < MAX_CLASSES:
        codes = values.astype(np.int64)
        names = {int(value): str(int(value)) for value in distinct}
    else:
        names = {code: str(int(value)) for code, value in enumerate(distinct)}
    return np.split(codes, np.cumsum([len(column) for column in columns[:-1]], dtype=int)), names


def _decode(column: NDArray[Any]) -> NDArray[Any]:
    if column.dtype == object:
        column = np.array(column.tolist())
    if column.dtype.kind == "S":
        # Bytes that are not UTF-8 are escaped, so that different labels stay different.
        return np.char.decode(column, "utf-8", "backslashreplace")
    return column


def _encode_labels(
    columns: list[NDArray[Any]], class_names: ClassNames | None, name: str
) -> tuple[list[Indices], dict[int, str]]:
    """Returns each split's integer labels, and the class name of each label."""
    labels, default_names = _encode_values(columns, f"{name}: labels")
    are_strings = columns[0].dtype.kind in "SUT"
    # Integer labels were renumbered if, for example, some are negative.
    renumbered = not are_strings and default_names.get(0, "0") != "0"
    if (
        renumbered
        and default_names[0] == "-1"
        and (minus_one_is_missing(default_names.values()) or 0 not in labels[0])
    ):
        raise StreamStoreError(
            f"{name}: some rows have the label -1, which marks a missing one. Leave them out "
            "or, if it is a class, give the labels as texts."
        )
    if class_names is None:
        return labels, default_names
    names = _parse_class_names(class_names, name)
    label_by_name = {text: label for label, text in names.items()}
    texts = list(default_names.values())
    if (are_strings or renumbered) and set(texts) <= label_by_name.keys():  # labels are names
        new_labels = np.array([label_by_name[text] for text in texts])
        return [new_labels[y] for y in labels], names
    if are_strings and all(text.isdecimal() and int(text) in names for text in texts):
        new_labels = np.array([int(text) for text in texts])
        return [new_labels[y] for y in labels], names
    if renumbered and set(map(int, texts)) <= names.keys():
        return labels, {label: names[int(text)] for label, text in default_names.items()}
    # Strings are numbered alphabetically, and `class_names` may be in another order. It is
    # accepted only if each name starts with the string that has the same number.
    for label, text in default_names.items():
        if are_strings and not names.get(label, "").casefold().startswith(text.casefold()):
            raise StreamStoreError(
                f"{name}: the label {text!r} is not among the class_names. Give the labels as "
                "those names, or as numbers."
            )
    if unnamed_labels := sorted(default_names.keys() - names.keys()):
        raise StreamStoreError(f"{name}: class_names has no name for label {unnamed_labels[0]}.")
    return labels, {label: text for label, text in names.items() if label >= 0}


def _parse_class_names(names: Any, name: str) -> dict[int, str]:
    """Returns {label: name} from a list, {label: name} or torchvision's {name: label}."""
    try:
        pairs = list(names.items() if isinstance(names, Mapping) else enumerate(names))
        if all(isinstance(k, str) and isinstance(v, int | np.integer) for k, v in pairs):
            pairs = [(label, text) for text, label in pairs]
        parsed = {int(label): str(text) for label, text in pairs}
    except (TypeError, ValueError):
        parsed = {}
    if isinstance(names, str | set) or not parsed or len(parsed) < len(pairs):
        raise StreamStoreError(
            f"{name}: class_names must be a list, {{label: name}} or {{name: label}}, with one "
            "name for each label."
        )
    return parsed


def _split_content(
    x: NDArray[Any], y: Indices, domains: Indices | None, rows: Indices, title: str
) -> SplitContent:
    shard_rows = rows_per_shard(len(rows), 4 * x[0].size)
    parts = (rows[start : start + shard_rows] for start in range(0, len(rows), shard_rows))
    shards = (Shard(padded(finite_float32(x[part], part, title), shard_rows)) for part in parts)
    return SplitContent(shards, y[rows], rows, None if domains is None else domains[rows])
