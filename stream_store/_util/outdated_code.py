"""Finds the user's modules whose running code differs from their source files.

There are two causes. A file may be edited after Python imported it. And Python reuses the bytecode
in `__pycache__` while a file has the same size and was modified in the same second, which is
possible when a script changes one digit. Such bytecode is deleted.
"""

import os
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType

from stream_store._util.source_files import find_user_module, is_installed, user_files

# For each imported file, this has its module's spec, and the sources when that spec was first seen.
_first_seen: dict[Path, tuple[object, dict[Path, bytes | None]]] = {}


def refresh_bytecode(module_name: str) -> None:
    """Makes the first import of a user's module, and of those that it imports, use their source."""
    if module_name not in sys.modules and (start := find_user_module(module_name)):
        files = user_files(module_name, start)
        for file in files - _imported_modules(files).keys():
            _remove_outdated_bytecode(file)


def outdated_modules(files: set[Path]) -> list[str]:
    """Returns the imported modules that are older than their file, or than one that they import.

    The files that are not yet imported lose any outdated bytecode, so that they will be current.
    """
    modules = _imported_modules(files)
    sources = {file: file.read_bytes() for file in files}
    running: dict[Path, bytes | None] = dict(sources)
    for file in files - modules.keys():
        _remove_outdated_bytecode(file)
    for file, module in modules.items():
        if file in _first_seen and _first_seen[file][0] is module.__spec__:
            running[file] = _first_seen[file][1][file]
        else:  # It is new or was reloaded, which creates a new spec.
            _first_seen[file] = module.__spec__, running
            if _remove_outdated_bytecode(file):
                running[file] = None  # The source that was imported is unknown.
    outdated = []
    for file, module in modules.items():
        seen = _first_seen[file][1]
        edited = {each for each, source in sources.items() if seen.get(each, source) != source}
        if edited and edited & user_files(module.__name__, file):
            outdated.append(module.__name__)
    return outdated


def _imported_modules(files: set[Path]) -> dict[Path, ModuleType]:
    """Returns the module of each of the files that has been imported."""
    by_name = {str(file): file for file in files}
    return {
        by_name[name]: module
        for module in list(sys.modules.values())
        if isinstance(module, ModuleType) and (name := vars(module).get("__file__")) in by_name
    }


def _remove_outdated_bytecode(file: Path) -> bool:
    """Deletes a file's bytecode if it differs from the source.

    Returns:
        Whether an earlier import of the file by this process must have run that bytecode.
    """
    cached, name = Path(cache_from_source(file)), file.stem
    if is_installed(file):
        return False
    try:
        bytecode = SourcelessFileLoader(name, str(cached)).get_code(name)
    except (OSError, ImportError, EOFError):  # Python ignores a missing or foreign file too.
        return False
    loader = SourceFileLoader(name, str(file))
    try:
        if bytecode == loader.source_to_code(file.read_bytes(), file):
            return False
        # An import leaves its code in the cache if it can write there. If not, it may have read it.
        can_write = not sys.dont_write_bytecode and os.access(cached.parent, os.W_OK)
        was_run = can_write or loader.get_code(name) == bytecode
    except SyntaxError:  # No import can have run this source.
        was_run = True
    with suppress(OSError):  # In a read-only folder, the old code runs with a warning.
        cached.unlink()
    return was_run
