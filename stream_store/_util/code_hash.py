"""Tells whether a user's code has changed since its results were stored.

The hash covers the module that the user named, the files of the class and of its parents, and the
user's modules that these import. That includes other folders on Python's path, and packages that
are installed as editable. It does not cover libraries, files that the code reads, modules that it
loads with `importlib`, or folders that it adds to the path inside a function. After a change to
one of those, pass `--fresh`.

If a module was edited after Python imported it, there is a warning, and its results are not stored
as those of the edited file. In a long Python session, this check can miss two cases, so restarting
Python after an edit is safest:

- You reload an edited module, and do not afterwards reload the modules that import it. This is
  noticed only if one of those was used in a run since it was last loaded, and before that reload.
- You edit a module between its import and its first run, and `__pycache__` has no trace of the old
  code, because Python writes no bytecode or another process has imported the new file.
"""

import hashlib
import inspect
import sys
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

from stream_store._util.messages import warn
from stream_store._util.outdated_code import outdated_modules
from stream_store._util.source_files import PACKAGE, built_in_files, user_files

_METHOD_FOLDERS = [PACKAGE / name for name in ("learners", "detectors")]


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
    built_in, own = set(), set()
    for file in files:
        if file.parent in _METHOD_FOLDERS:
            built_in |= built_in_files(file)
    for module in (modules[0], named_in):
        if module and (source := _source_file(module)):
            own |= user_files(module.__name__, source)
    files += sorted((built_in | own) - set(files))
    if outdated := outdated_modules(own):
        warn(
            "module-edited",
            f"Your code was edited after it was imported, so the older code runs in "
            f"{', '.join(outdated)}.",
            "Restart Python, or reload each of these modules after those that it imports.",
        )
        return uuid.uuid4().hex[:16]  # Its results must never be taken for those of the file.
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def _source_file(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file) if file and Path(file).is_file() else None
