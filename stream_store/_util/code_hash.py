"""Tells whether a user's code has changed since its results were stored.

The hash covers the module that the user named, the files of the class and of its parents, and the
modules that these import from their own folder or package. If a module was edited after Python
imported it, there is a warning, and its results are not stored as those of the edited file.

Python reuses the bytecode in `__pycache__` while a file has the same size and was modified in the
same second. A script that changes one digit can keep both. So the bytecode of the user's modules
is compared with their source, and is deleted if it differs.
"""

import ast
import functools
import hashlib
import importlib.util
import inspect
import os
import struct
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from stream_store._util.messages import warn

_PACKAGE = Path(__file__).parents[1]
_METHOD_FOLDERS = [_PACKAGE / name for name in ("learners", "detectors")]
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_first_seen: dict[Path, tuple[object, bytes]] = {}  # Each file's module spec and content.


def code_hash(value: Any, named_in: ModuleType | None = None) -> str:
    """Returns a hash of the source files behind a class, a function or an object.

    It covers the files of the class and its parents, and the user's modules that these import. For
    a built-in learner or detector, it covers the modules of this package that it imports.

    Args:
        value: The class, function or object.
        named_in: The module in which the user named it. That module may only re-export, wrap or
            configure something that is defined elsewhere, so its files are covered too.
    """
    if not (inspect.isclass(value) or inspect.isroutine(value)):
        value = type(value)
    modules = [sys.modules.get(each.__module__) for each in getattr(value, "__mro__", [value])]
    files = [file for module in modules if (file := _source_file(module))]
    imported, user_files = set(), set()
    for file in files:
        if file.parent in _METHOD_FOLDERS:
            imported |= _imported_files(file, _PACKAGE.parent, lambda top: top == _PACKAGE.name)
    for module in (modules[0], named_in):
        if module and (source := _source_file(module)):
            user_files |= _user_files(module.__name__, source)
    files += sorted((imported | user_files) - set(files))
    loaded = _loaded_modules(user_files)
    for file in user_files - loaded.keys():  # A method may import these later.
        _remove_outdated_bytecode(file)
    if stale := [module.__name__ for module in loaded.values() if _edited_since_import(module)]:
        summary = f"{stale[0]} was edited after it was imported, so its older code runs."
        warn("module-edited", summary, "Reload it, or restart Python.")
        return uuid.uuid4().hex[:16]  # Its results must never be taken for those of the file.
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def refresh_bytecode(module_name: str) -> None:
    """Makes the next import of a user's module run the current source of all that its hash covers.

    It imports nothing. Modules that are already imported are left for `code_hash` to check.
    """
    package, *inner_names = module_name.split(".")
    if module_name in sys.modules:
        return
    if not (spec := importlib.util.find_spec(package)):
        return
    paths = [Path(folder, *inner_names) for folder in spec.submodule_search_locations or []]
    starts = [file for path in paths for file in _module_files(path)] or [Path(spec.origin or "")]
    with suppress(SyntaxError):  # The import reports it.
        if starts[0].is_file() and not _is_installed(starts[0]):
            files = _user_files(module_name if paths else package, starts[0])
            for file in files - _loaded_modules(files).keys():
                _remove_outdated_bytecode(file)


def _remove_outdated_bytecode(file: Path) -> bool:
    """Deletes a file's bytecode, and returns True, if Python would run it but it is outdated."""
    cached = Path(importlib.util.cache_from_source(file))
    if _is_installed(file) or not cached.is_file():
        return False
    loader = SourceFileLoader(file.stem, str(file))
    if loader.get_code(file.stem) == loader.source_to_code(file.read_bytes(), file):
        return False
    with suppress(OSError):  # In a read-only folder, the old code runs with a warning.
        cached.unlink()
    return True


def _is_installed(path: Path) -> bool:
    return not _INSTALL_FOLDERS.isdisjoint(path.parts)


def _loaded_modules(files: set[Path]) -> dict[Path, ModuleType]:
    """Returns the module of each of the files that has been imported."""
    names = set(map(str, files))
    modules = [each for each in list(sys.modules.values()) if _module_file_name(each) in names]
    return {Path(str(module.__file__)): module for module in modules}


def _module_file_name(module: Any) -> Any:
    return vars(module).get("__file__") if isinstance(module, ModuleType) else None


def _edited_since_import(module: ModuleType) -> bool:
    """Returns whether a module's file differs from the code that Python imported."""
    file = Path(str(module.__file__))
    content = file.read_bytes()
    spec, seen = _first_seen.get(file, (object(), b""))
    if spec is module.__spec__:  # Reloading a module creates a new spec.
        return seen != content
    # Importing left the source's time and size in the header of its bytecode (PEP 552).
    cached, status = Path(getattr(module, "__cached__", None) or file / "none"), file.stat()
    if cached.is_file() and not sys.dont_write_bytecode and os.access(cached.parent, os.W_OK):
        flags, *recorded = struct.unpack("<4x3I", cached.read_bytes()[:16])
        if not flags and recorded != [int(status.st_mtime) % 2**32, status.st_size % 2**32]:
            content = b""
    if _remove_outdated_bytecode(file):
        content = b""
    _first_seen[file] = module.__spec__, content
    return content != file.read_bytes()


def _source_file(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file) if file and Path(file).is_file() else None


def _user_files(module_name: str, start: Path) -> set[Path]:
    """Returns a module's file `start`, and the user's files that it imports from its own folder."""
    root = start.parents[module_name.count(".") + (start.stem == "__init__")]
    package = module_name.partition(".")[0]
    installed = root.name in _INSTALL_FOLDERS  # Its neighbours are libraries.
    if package == _PACKAGE.name or start.suffix != ".py":
        return set()
    return _imported_files(
        start, root, lambda top: top == package if installed else top != _PACKAGE.name
    )


def _imported_files(start: Path, root: Path, follows: Callable[[str], bool]) -> set[Path]:
    """Returns a file and all that it imports, directly or not, from the folder `root`.

    An import is followed only if `follows` accepts the name of its top-level package.
    """
    found, pending = set(), [start]
    while pending:
        found.add(file := pending.pop())
        for parts in _imports(file, root, file.read_bytes()):
            if follows(parts[0]):
                pending += set(_module_files(root.joinpath(*parts))) - found
    return found


def _module_files(path: Path) -> list[Path]:
    """Returns the source files that exist for a module's path, which has no suffix."""
    return [file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()]


@functools.lru_cache(maxsize=512)
def _imports(file: Path, root: Path, source: bytes) -> list[list[str]]:
    """Returns each module that a file may import, as the parts of its absolute name."""
    names = []
    for node in ast.walk(ast.parse(source, file)):
        if isinstance(node, ast.Import):
            names += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = list(file.relative_to(root).parts[: -node.level]) if node.level else []
            parent += node.module.split(".") if node.module else []
            if parent:
                names.append(parent)
            names += [[*parent, alias.name] for alias in node.names]
    return names
