"""Small files that are either whole or absent."""

import json
import os
from pathlib import Path


def write_bytes(path: Path, content: bytes) -> None:
    # Renaming also leaves alone the DVC cache entry that the old file may be hard-linked to.
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")
