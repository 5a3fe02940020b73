"""Arrays and their metadata in one checksummed safetensors file. Reading one runs no code."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from stream_store._util.errors import (
    CorruptStoreError,
    StreamStoreError,
    first_line,
    require_baselines,
)
from stream_store._util.files import parse_json, write_bytes
from stream_store._util.seeding import digest

FORMAT = 1
Arrays = dict[str, NDArray[Any]]


def write(path: Path, kind: str, metadata: Mapping[str, Any], arrays: Arrays) -> None:
    """Writes the file atomically. `kind` says what it holds, such as "detector"."""
    require_baselines("safetensors")
    from safetensors.numpy import save

    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    hashes = {name: _hash(array) for name, array in arrays.items()}
    header = {"format": FORMAT, "kind": kind, **metadata, "hashes": hashes}
    header["checksum"] = digest(header)
    write_bytes(path, save(arrays, {"stream_store": json.dumps(header)}))


def read(
    path: Path, kind: str, schema: type, names: Iterable[str] | None = None
) -> tuple[Any, Arrays]:
    """Returns the metadata, validated by the TypedDict `schema`, and all or the named arrays."""
    require_baselines("safetensors")
    from safetensors import SafetensorError, safe_open

    from stream_store._util.validation import checked

    try:
        with safe_open(path, "numpy") as file:
            header = parse_json((file.metadata() or {}).get("stream_store", "{}"))
            if header.get("kind") != kind:
                raise ValueError("it holds something else")
            if header["format"] > FORMAT:
                raise StreamStoreError(f"{path} has a newer format. Upgrade stream-store.")
            wanted = file.keys() if names is None else names
            arrays = {name: file.get_tensor(name) for name in wanted}
        if not _intact(header, arrays):
            raise ValueError("it is damaged")
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise CorruptStoreError(f"cannot read {path} as a {kind}: {first_line(error)}.") from None
    return checked(header, schema, f"{path} is damaged", CorruptStoreError), arrays


def _intact(header: dict[str, Any], arrays: Arrays) -> bool:
    if "checksum" not in header and "hashes" not in header:
        # Format 1 allows a file without them. Its damage can be seen only if it is all zeros.
        return not arrays or any(array.any() for array in arrays.values())
    if header.pop("checksum") != digest(header):
        return False
    return all(header["hashes"][name] == _hash(array) for name, array in arrays.items())


def _hash(array: NDArray[Any]) -> str:
    return digest([array.dtype.str, array.shape, xxh3_128_hexdigest(array.data)])[:32]
