"""Tells whether a user's code has changed since its results were stored."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any


def code_hash(value: Any) -> str:
    """Covers the file of a class or function, its parents' files, and the user's own imports."""
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        value = type(value)
    lineage = getattr(value, "__mro__", [value])
    modules = [sys.modules.get(each.__module__) for each in lineage]
    files = [file for module in modules if (file := _file(module))]
    if modules[0] and _file(modules[0]):
        files += sorted(_own_files(modules[0]) - set(files))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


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
