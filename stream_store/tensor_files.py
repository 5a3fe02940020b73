"""Arrays with a few facts about them, in one safetensors file. Reading one runs no code."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store.errors import StreamStoreError, first_line, require_baselines
from stream_store.files import replacing

FORMAT = 1
Arrays = dict[str, NDArray[Any]]


def write(path: Path, kind: str, facts: Mapping[str, Any], arrays: Arrays) -> None:
    require_baselines("safetensors")
    from safetensors.numpy import save

    header = {"stream_store": json.dumps({"format": FORMAT, "kind": kind, **facts})}
    with replacing(path) as partial:
        partial.write_bytes(save({n: np.ascontiguousarray(a) for n, a in arrays.items()}, header))


def read(
    path: Path, kind: str, names: Iterable[str] | None = None
) -> tuple[dict[str, Any], Arrays]:
    """The facts, and every array or only the named ones."""
    require_baselines("safetensors")
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            facts = json.loads((file.metadata() or {}).get("stream_store", "{}"))
            if facts.get("kind") != kind:
                raise ValueError("it holds something else")
            if facts["format"] > FORMAT:
                raise StreamStoreError(f"{path} has a newer format. Upgrade stream-store.")
            return facts, {n: file.get_tensor(n) for n in (file.keys() if names is None else names)}
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise StreamStoreError(f"cannot read {path} as a {kind}: {first_line(error)}.") from None
