"""Writes a description and a nested state to a folder, as JSON and safetensors.

The arrays go to a file with a new name. Replacing `classifier.json`, which names that file, then
switches to the new version in one step, so a process that is killed leaves the old version whole.
"""

import json
import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock

from stream_store._util import tensor_files
from stream_store._util.devices import is_tensor
from stream_store._util.errors import CorruptStoreError, StreamStoreError, require_torch
from stream_store._util.files import atomic_path, check_writable, parse_json
from stream_store._util.seeding import digest

FORMAT = 1
DESCRIPTION = "classifier.json"
_ARRAYS = re.compile(r"arrays-[0-9a-f]{16}\.safetensors")
_OWN_FILE = re.compile(rf"{_ARRAYS.pattern}|\.({_ARRAYS.pattern}|{DESCRIPTION})\.\w+\.partial")


def check_folder(folder: Path) -> None:
    """Raises an error if a classifier cannot be saved there."""
    if folder.is_file():
        raise StreamStoreError(f"{folder} is a file, but a classifier is saved as a folder.")
    check_writable(folder, "Choose another folder.")


def writer_lock(folder: Path) -> BaseFileLock:
    """Returns the lock that makes writers of a folder take turns. One thread may take it twice."""
    return FileLock(folder.resolve() / ".lock", is_singleton=True)


def write(folder: Path, description: Mapping[str, Any], state: Any) -> None:
    """Saves the folder atomically. Files that do not belong to a classifier are left alone."""
    arrays: tensor_files.Arrays = {}
    name = f"arrays-{uuid.uuid4().hex[:16]}.safetensors"
    content = {"format": FORMAT, **description, "arrays": name, "state": _to_json(state, arrays)}
    try:
        content = json.loads(json.dumps(content))
    except TypeError as error:
        raise StreamStoreError(f"an option cannot be saved as JSON: {error}.") from None
    check_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with writer_lock(folder):
        tensor_files.write(folder / name, "classifier", {"name": name}, arrays)
        with atomic_path(folder / DESCRIPTION) as partial:
            partial.write_text(json.dumps(content | {"checksum": digest(content)}, indent=1) + "\n")
            for path in (folder / name, partial):  # A power cut must not lose both versions.
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
        for path in folder.iterdir():
            if _OWN_FILE.fullmatch(path.name) and path.name != name:
                path.unlink()


def read(folder: Path) -> tuple[dict[str, Any], Any]:
    """Returns the description and the state. It raises an error if any file is damaged."""
    content = read_description(folder)
    try:
        header, arrays = tensor_files.read(folder / content["arrays"], "classifier", dict)
    except CorruptStoreError:
        if read_description(folder)["arrays"] != content["arrays"]:
            return read(folder)  # Another process has saved a new version meanwhile.
        raise
    if header.get("name") != content["arrays"] or "hashes" not in header:
        raise CorruptStoreError(f"{folder / content['arrays']} belongs to another classifier.")
    return content, _from_json(content["state"], arrays)


def read_description(folder: Path) -> dict[str, Any]:
    """Returns the verified content of the folder's JSON file."""
    path = folder / DESCRIPTION
    if not path.is_file():
        raise StreamStoreError(f"{folder} is not a saved classifier: it has no {DESCRIPTION}.")
    try:
        content = parse_json(path.read_bytes())
        if content["format"] > FORMAT:
            raise StreamStoreError(f"{path} has a newer format. Upgrade stream-store.")
        if content.pop("checksum") == digest(content) and _ARRAYS.fullmatch(content["arrays"]):
            return content
    except (ValueError, KeyError, TypeError):
        pass
    raise CorruptStoreError(f"{path} is damaged or has been edited.")


def copied(state: Any) -> Any:
    """Returns a copy of a state, as it would be after saving and loading."""
    arrays: tensor_files.Arrays = {}
    content = json.loads(json.dumps(_to_json(state, arrays)))
    return _from_json(content, {name: array.copy() for name, array in arrays.items()})


def _to_json(value: Any, arrays: tensor_files.Arrays) -> Any:
    """Returns a state as JSON in which each value has its type. Its arrays go to `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return {"dict": [[_to_json(k, arrays), _to_json(v, arrays)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: [_to_json(each, arrays) for each in value]}
    kind = "tensor" if is_tensor(value) else "array"
    if kind == "tensor" and "bfloat16" not in str(value.dtype):
        value = value.detach().cpu().numpy()
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        found = f"{type(value).__name__} {getattr(value, 'dtype', '')}".strip()
        raise StreamStoreError(
            f"the learner's state holds a {found}, which cannot be saved. It may hold arrays and "
            "tensors of numbers, numbers, texts, and lists, tuples and dicts of those."
        )
    arrays[name := str(len(arrays))] = value
    return {kind: name, "shape": value.shape}


def _from_json(value: Any, arrays: tensor_files.Arrays) -> Any:
    match value:
        case {"dict": pairs}:
            return {_from_json(k, arrays): _from_json(v, arrays) for k, v in pairs}
        case {"list": items}:
            return [_from_json(each, arrays) for each in items]
        case {"tuple": items}:
            return tuple(_from_json(each, arrays) for each in items)
        case {"array": name, "shape": shape}:
            return arrays[name].reshape(shape)
        case {"tensor": name, "shape": shape}:
            require_torch()
            import torch

            return torch.from_numpy(arrays[name].reshape(shape))
    return value
