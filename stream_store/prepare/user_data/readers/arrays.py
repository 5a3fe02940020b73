"""Reads ready features from .npz and HDF5 files."""

import functools
import math
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from stream_store._util.errors import StreamStoreError, first_line, require_pipeline
from stream_store.prepare.sources.file_references import UNPACKING_ERRORS
from stream_store.prepare.user_data.examples import Examples
from stream_store.prepare.user_data.files import File
from stream_store.prepare.user_data.plan import Annotation, ArrayPlan
from stream_store.store.arrays import check_features

BLOCK_BYTES = 16 << 20
SUFFIXES = (".npz", ".h5", ".hdf5")


def open_arrays(file: File) -> tuple[list[str], Callable[[str], Any]]:
    """Returns the names of a file's arrays, and a function that loads one. The file stays open."""
    try:
        if file.suffix == ".npz":
            if not zipfile.is_zipfile(content := file.open()):
                raise OSError("it is cut short, or is not an .npz file. Write it with numpy.savez")
            archive = np.lib.npyio.NpzFile(content, own_fid=True, allow_pickle=False)
            return list(archive), archive.__getitem__
        require_pipeline("h5py")
        import h5py

        names: list[str] = []
        group = h5py.File(file.open(), "r")
        group.visit(names.append)
        return [name for name in names if isinstance(group[name], h5py.Dataset)], group.__getitem__
    except (RuntimeError, KeyError, *UNPACKING_ERRORS) as error:
        raise StreamStoreError(f"cannot read {file.where}: {first_line(error)}.") from None


def read_arrays(plan: ArrayPlan, examples: Examples) -> None:
    """Adds an example for each row of one split's arrays."""
    try:
        arrays = {role: plan.load(key) for role, key in plan.keys.items()}
    except (ValueError, *UNPACKING_ERRORS) as error:
        raise StreamStoreError(
            f"{plan.where}: cannot read its arrays: {first_line(error)}. Save plain arrays of "
            "numbers or strings; arrays of objects are pickles, which are never loaded."
        ) from None
    x, name = arrays.pop("x"), plan.keys["x"]
    check_features(x, f"{plan.where}, {name}")
    block_rows = max(BLOCK_BYTES // (4 * math.prod(x.shape[1:])), 1)

    @functools.lru_cache(1)
    def load_block(index: int) -> Any:  # HDF5 is slow when it is read row by row.
        with np.errstate(over="ignore"):
            return np.asarray(x[index * block_rows : (index + 1) * block_rows], np.float32)

    def load_row(row: int) -> Any:
        return load_block(row // block_rows)[row % block_rows]

    try:
        columns = {}
        for role, array in arrays.items():
            values = np.asarray(array)
            if values.shape not in ((len(x),), (len(x), 1)):
                raise StreamStoreError(
                    f"{plan.where}: {name} has {len(x)} rows, but {plan.keys[role]} has shape "
                    f"{values.shape}. Give one value a row."
                )
            columns[role] = (values.astype(str) if role == "time" else values).ravel().tolist()
        for row in range(len(x)):
            annotation = Annotation(split=plan.split, **{r: c[row] for r, c in columns.items()})
            load = functools.partial(load_row, row)
            examples.add_features(f"{plan.where}, {name}[{row}]", load(), load, annotation)
    except OSError as error:
        raise StreamStoreError(f"{plan.where} is damaged: {first_line(error)}") from None
