"""Tells whether a user's code has changed since its results were stored."""

import ast
import hashlib
import inspect
import os
import struct
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from stream_store._util.progress import note

_METHOD_FOLDERS = [Path(__file__).parents[1] / name for name in ("learners", "detectors")]
_first_seen: dict[Path, tuple[object, bytes]] = {}  # each loaded file's import, and its content


def code_hash(value: Any) -> str:
    """Covers the file of a class or function, its parents' files, and the user's own imports."""
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        value = type(value)
    lineage = getattr(value, "__mro__", [value])
    modules = [sys.modules.get(each.__module__) for each in lineage]
    files = [file for module in modules if (file := _file(module))]
    # A built-in method is also made of its neighbours, such as a head or a network.
    folders = {file.parent for file in files if file.parent in _METHOD_FOLDERS}
    files += sorted({each for folder in folders for each in folder.glob("*.py")} - set(files))
    if modules[0] and _file(modules[0]):
        own = _own_files(modules[0])
        files += sorted(own - set(files))
        names = set(map(str, own))
        loaded = [m for m in list(sys.modules.values()) if _name_of_file(m) in names]
        if stale := [module.__name__ for module in loaded if _edited_since_import(module)]:
            note(f"{stale[0]} was edited after it was imported, so its older code runs. Reload it.")
            return uuid.uuid4().hex[:16]  # what it gives must never pass for the file's results
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def _name_of_file(module: Any) -> Any:
    return vars(module).get("__file__") if isinstance(module, ModuleType) else None


def _edited_since_import(module: ModuleType) -> bool:
    file = Path(str(module.__file__))
    content = file.read_bytes()
    spec, seen = _first_seen.get(file, (object(), b""))
    if spec is module.__spec__:  # a reload makes a new one
        return seen != content
    # Importing left the source's time and size in the header of its bytecode (PEP 552).
    cached, status = Path(getattr(module, "__cached__", None) or file / "none"), file.stat()
    if cached.is_file() and not sys.dont_write_bytecode and os.access(cached.parent, os.W_OK):
        flags, *recorded = struct.unpack("<4x3I", cached.read_bytes()[:16])
        if not flags and recorded != [int(status.st_mtime) % 2**32, status.st_size % 2**32]:
            content = b""
    _first_seen[file] = module.__spec__, content
    return content != file.read_bytes()


def _file(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file) if file and Path(file).is_file() else None


def _own_files(module: ModuleType) -> set[Path]:
    """The files that a module imports, directly or not, from its own package or folder."""
    start = Path(str(module.__file__))
    root = start.parents[module.__name__.count(".") + (start.stem == "__init__")]
    package = module.__name__.partition(".")[0]
    installed = root.name in ("site-packages", "dist-packages")  # its neighbours are libraries
    found: set[Path] = set()
    waiting = [start] if package != "stream_store" and start.suffix == ".py" else []
    while waiting:
        found.add(file := waiting.pop())
        for parts in _imports(file, root):
            if parts[0] == "stream_store" or (installed and parts[0] != package):
                continue
            path = root.joinpath(*parts)
            candidates = {path.with_suffix(".py"), path / "__init__.py"} - found
            waiting += [each for each in candidates if each.is_file()]
    return found


def _imports(file: Path, root: Path) -> Iterator[list[str]]:
    """Each module that a file may import, as the parts of its absolute name."""
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = list(file.relative_to(root).parts[: -node.level]) if node.level else []
            parent += node.module.split(".") if node.module else []
            if parent:
                yield parent
            yield from ([*parent, alias.name] for alias in node.names)
