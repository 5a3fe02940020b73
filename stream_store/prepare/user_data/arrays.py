"""Ready features from .npz and HDF5 files."""

import functools
import re
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from stream_store._util.errors import StreamStoreError, first_line, require_pipeline
from stream_store._util.split_names import split_of_name
from stream_store._util.text import format_names
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.file_references import UNPACKING_ERRORS
from stream_store.prepare.user_data.collection import Collection, Side
from stream_store.prepare.user_data.tree import File
from stream_store.store.arrays import check_features

BLOCK_BYTES = 16 << 20
_ROLES = {
    **dict.fromkeys(("x", "features", "feats", "embeddings", "data"), "x"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "y"),
    **dict.fromkeys(("domain", "domains"), "domain"),
}


def read_npz(file: File, collection: Collection, split: Side | None) -> None:
    """Arrays of objects are pickles, and are never loaded."""

    def array(key: str) -> Any:
        try:
            return archive[key]
        except (ValueError, *UNPACKING_ERRORS) as error:
            raise StreamStoreError(
                f"{file.where}: cannot read {key!r}: {first_line(error)}. Save plain arrays of "
                "numbers or strings; arrays of objects are pickles, which are never loaded."
            ) from None

    with file.open() as content:
        if not zipfile.is_zipfile(content):
            raise StreamStoreError(
                f"{file.where} is cut short, or is not an .npz file. Write it with numpy.savez."
            )
        with np.lib.npyio.NpzFile(content, allow_pickle=False) as archive:
            _add_arrays(file.where, list(archive), array, collection, split)


def read_hdf5(file: File, collection: Collection, split: Side | None) -> None:
    """The file stays open: rows are read as they are stored."""
    require_pipeline("h5py")
    import h5py

    keys: list[str] = []
    try:
        opened = h5py.File(file.open(), "r")
        opened.visit(keys.append)
        keys = [key for key in keys if isinstance(opened[key], h5py.Dataset)]
    except (OSError, RuntimeError, KeyError) as error:
        raise StreamStoreError(f"cannot read {file.where} as HDF5: {first_line(error)}") from None
    try:
        _add_arrays(file.where, keys, opened.__getitem__, collection, split)
    except OSError as error:  # every row is read once here
        raise StreamStoreError(f"{file.where} is damaged: {first_line(error)}") from None


READERS = {".npz": read_npz, ".h5": read_hdf5, ".hdf5": read_hdf5}


def _add_arrays(
    path: str,
    keys: list[str],
    array: Callable[[str], Any],
    collection: Collection,
    split: Side | None,
) -> None:
    splits = _by_split(path, keys, collection.settings)
    used = [key for named in splits.values() for key in named.values()]
    collection.read_as.append(f"the arrays {format_names(used)}")
    if unused := [key for key in keys if key not in used]:
        collection.left_out.append(f"the arrays {format_names(unused)}")
    if len(splits) > 1:
        collection.split_from = "the arrays' names"
    for own_split, named in splits.items():
        x = array(named["x"])
        check_features(x, f"{path}, {named['x']}")
        if collection.row_shape not in (None, x.shape[1:]):
            raise StreamStoreError(
                f"{path}: rows of {named['x']} have shape {x.shape[1:]}, but the rows before them "
                f"have {collection.row_shape}."
            )
        columns = {role: [None] * len(x) for role in ("domain", "time")}
        for role in named.keys() - {"x"}:
            values = np.asarray(array(named[role]))
            if values.shape not in ((len(x),), (len(x), 1)):
                raise StreamStoreError(
                    f"{path}: {named['x']} has {len(x)} rows, but {named[role]} has shape "
                    f"{values.shape}. Give one value a row."
                )
            spelt = values.astype(str) if role == "time" else values
            columns[role] = spelt.ravel().tolist()
        reader = _ArrayRows(x)
        rows = zip(columns["y"], columns["domain"], columns["time"], strict=True)
        for row, (label, domain, time) in enumerate(rows):
            where, load = f"{path}, {named['x']}[{row}]", functools.partial(reader, row)
            collection.add_features(where, load(), load, label, own_split or split, domain, time)


def _by_split(
    path: str, keys: list[str], settings: DatasetSettings
) -> dict[str | None, dict[str, str]]:
    """Understands x, x_train, train_x and train/x, in any letter case."""
    splits: dict[str | None, dict[str, str]] = {}
    label = settings.label_column
    asked = {"y": label, "domain": settings.domain_column, "time": settings.time_column}
    for key in sorted(keys):
        words = re.split(r"[_/ .-]+", key.lower())
        split = next(filter(None, map(split_of_name, words)), None)
        rest = "_".join(word for word in words if not split_of_name(word))
        role = _ROLES.get(rest)
        for wanted, chosen in asked.items():
            if chosen and chosen.lower() in (rest, key.lower()):
                role = wanted
            elif chosen and role == wanted:
                role = None
        if role and (other := splits.setdefault(split, {}).setdefault(role, key)) != key:
            raise StreamStoreError(f"{path}: {other!r} and {key!r} could each be {role}. Keep one.")
    for split, named in list(splits.items()):
        hidden = split in ("test", "validation") and "y" not in named and "train" in splits
        if hidden or named.keys() <= {"domain", "time"}:
            del splits[split]
    if not splits or any(not {"x", "y"} <= named.keys() for named in splits.values()):
        raise StreamStoreError(
            f"{path} has the arrays {', '.join(keys[:40]) or '(none)'}. It needs x and "
            f"{label or 'y'}, or x_train, y_train, x_test and y_test. --label-column names "
            "other labels."
        )
    return dict(sorted(splits.items(), key=lambda item: item[0] not in (None, "train")))


class _ArrayRows:
    """Reads a block at a time, since HDF5 is slow by the row."""

    def __init__(self, x: Any) -> None:
        self._x = x
        self._rows = max(BLOCK_BYTES // (4 * int(np.prod(x.shape[1:]))), 1)
        self._index, self._block = -1, np.empty(0, np.float32)

    def __call__(self, row: int) -> Any:
        index, offset = divmod(row, self._rows)
        if index != self._index:
            with np.errstate(over="ignore"):
                block = self._x[index * self._rows : (index + 1) * self._rows]
                self._index, self._block = index, np.asarray(block, np.float32)
        return self._block[offset]
