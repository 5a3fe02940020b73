"""Finds the source files that a module imports, by reading its `import` statements."""

import ast
import functools
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


def built_in_files(start: Path) -> set[Path]:
    """Returns a file of this package, and those of its modules that the file imports."""

    def find(name: list[str]) -> dict[Path, Path]:
        return _module_files(name, [PACKAGE.parent]) if name[0] == PACKAGE.name else {}

    return _imported_files({start: PACKAGE.parent}, find)


def user_files(module_name: str, start: Path) -> set[Path]:
    """Returns the file `start` of a user's module, and the user's files that it imports.

    Libraries are left out. So for a module that is itself installed, only its package is included.
    """
    own_name = module_name.split(".")
    if own_name[0] == PACKAGE.name or start.suffix != ".py":
        return set()
    root = start.parents[len(own_name) - (start.stem != "__init__")]

    @functools.cache
    def folders(package: str) -> list[Path]:
        if root.name in _INSTALL_FOLDERS:
            return [root] if package == own_name[0] else []
        return [] if package == PACKAGE.name else [root, *_user_folders(package)]

    def find(name: list[str]) -> dict[Path, Path]:
        found: dict[Path, Path] = {}
        for length in range(len(name)):  # Importing a.b also runs a/__init__.py.
            found |= _module_files(name[: length + 1], folders(name[0]))
        return found

    return _imported_files(find(own_name[:-1]) | {start: root}, find)


def find_user_module(module_name: str) -> Path | None:
    """Returns the file of a module that is not a library's, without importing anything."""
    name = module_name.split(".")
    return next(iter(_module_files(name, _user_folders(name[0]))), None)


def is_installed(path: Path) -> bool:
    """Returns whether a path belongs to a package that was installed, and not as editable."""
    return not _INSTALL_FOLDERS.isdisjoint(path.parts)


def _user_folders(package: str) -> list[Path]:
    """Returns the folders from which Python imports a top-level name, unless it is a library."""
    if package in sys.stdlib_module_names:
        return []
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # A module such as `__main__` has no spec.
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place).parent for place in places if place and not is_installed(Path(place))]


def _module_files(name: list[str], folders: list[Path]) -> dict[Path, Path]:
    """Returns the existing files for a module's name, each with the folder that it is under."""
    return {
        file: folder
        for folder in folders
        for file in (folder.joinpath(*name, "__init__.py"), folder / f"{'/'.join(name)}.py")
        if file.is_file()
    }


def _imported_files(
    pending: dict[Path, Path], find: Callable[[list[str]], dict[Path, Path]]
) -> set[Path]:
    """Returns the files in `pending`, and all that `find` gives for their imports, recursively."""
    found = set()
    while pending:
        file, folder = pending.popitem()
        found.add(file)
        for name in _imports(file, folder, file.read_bytes()):
            pending |= {each: root for each, root in find(name).items() if each not in found}
    return found


@functools.lru_cache(maxsize=512)
def _imports(file: Path, root: Path, source: bytes) -> list[list[str]]:
    """Returns each module that a file may import, as the parts of its absolute name."""
    try:
        tree = ast.parse(source, file)
    except SyntaxError:  # Python reports it if the file is really imported.
        return []
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = list(file.relative_to(root).parts[: -node.level]) if node.level else []
            parent += node.module.split(".") if node.module else []
            if parent:
                names.append(parent)
            names += [[*parent, alias.name] for alias in node.names]
    return names
