"""Finds a source, encoder, learner or detector by its name."""

import functools
import importlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lazy_loader

from stream_store._util.errors import StreamStoreError, require_baselines, unknown_choice


@dataclass(frozen=True)
class Registry:
    """Maps names to the classes of one kind. Nothing is imported until it is loaded.

    A name is a built-in one, an entry point of an installed package, or `module:Object`.

    Attributes:
        kind: Such as "learner". Its entry points are in the group `stream_store.<kind>s`.
        built_in: The `module:Object` of each built-in name. An entry point cannot replace one.
    """

    kind: str
    built_in: Mapping[str, str]

    def __iter__(self) -> Iterator[str]:
        """Iterates over the built-in names, and then over those of entry points."""
        return iter({**self.built_in, **self._installed()})

    def __contains__(self, name: str) -> bool:
        return name in self.built_in or ":" in name or name in self._installed()

    def checked_name(self, name: str) -> str:
        """Returns the registered spelling of a name typed in any case, or with underscores."""
        for spelling in (name, name.strip().lower().replace("_", "-")):
            if spelling in self:
                return spelling
        raise StreamStoreError(unknown_choice(self.kind, name, [*self, "module:Class"]))

    def load(self, name: str) -> Any:
        """Imports and returns the class or function that a name stands for."""
        name = self.checked_name(name)
        if name in self.built_in:
            module, _, attribute = self.built_in[name].partition(":")
            return _with_install_advice(lambda: getattr(importlib.import_module(module), attribute))
        targets = [name] if ":" in name else self._installed()[name]
        if len(targets) > 1:
            raise StreamStoreError(
                f"two packages register the {self.kind} {name!r}. Name it as "
                f"{' or '.join(targets)}."
            )
        return _import_target(targets[0], f"{self.kind} {name!r}")

    def code_hash(self, name: str) -> str:
        """Returns a hash of the code behind a name, starting from the module that it names."""
        from stream_store._util.code_hash import code_hash

        value, name = self.load(name), self.checked_name(name)
        if name in self.built_in:
            return code_hash(value)
        target = name if ":" in name else self._installed()[name][0]
        return code_hash(value, named_in=sys.modules[_module_name(target)])

    def name_of(self, value: Any) -> str | None:
        """Returns the name under which `load` finds a class or function, or None."""
        module = sys.modules.get(getattr(value, "__module__", ""))
        attribute = getattr(value, "__name__", "")
        if getattr(module, attribute, None) is not value or value.__module__ == "__main__":
            return None  # It was defined inside a function, a script or a notebook.
        for name in self:
            registered = [self.built_in[name]] if name in self.built_in else self._installed()[name]
            if len(registered) == 1 and _get_if_imported(registered[0]) is value:
                return name
        return f"{value.__module__}:{attribute}"

    def exports(self, package: str) -> tuple[Callable[[str], Any], list[str]]:
        """Returns a package's lazy `__getattr__` for the built-in classes, and their names."""
        by_module = defaultdict(list)
        for target in self.built_in.values():
            module, _, attribute = target.removeprefix(f"{package}.").partition(":")
            by_module[module].append(attribute)
        get, _, names = lazy_loader.attach(package, submod_attrs=by_module)
        return lambda name: _with_install_advice(lambda: get(name)), names

    def _installed(self) -> dict[str, list[str]]:
        return _entry_points(f"stream_store.{self.kind}s", tuple(sys.path))


def add_import_folder(folder: Path) -> None:
    """Appends a folder to the import path. It comes last, so that it hides no library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


@functools.cache
def _entry_points(group: str, _search_path: tuple[str, ...]) -> dict[str, list[str]]:
    from importlib.metadata import entry_points

    found = defaultdict(set)
    for point in entry_points(group=group):
        found[point.name].add(f"{point.module}:{point.attr}")
    return {name: sorted(targets) for name, targets in sorted(found.items())}


def _with_install_advice(load: Callable[[], Any]) -> Any:
    """Calls `load`. If a module is missing, the error names the extra that provides it."""
    try:
        return load()
    except ModuleNotFoundError as error:
        require_baselines(str(error.name))
        raise


def _get_if_imported(target: str) -> Any:
    """Returns the object for `module:Object` if its module is imported, and otherwise None."""
    module, _, attribute = target.partition(":")
    return getattr(sys.modules.get(module), attribute, None)


def _module_name(target: str) -> str:
    """Returns the module of `module:Object`, which may also be typed as a file's path."""
    return target.rpartition(":")[0].removesuffix(".py").removeprefix("./").replace("/", ".")


def _import_target(target: str, title: str) -> Any:
    """Imports `module:Object`, also from the working folder. Errors begin with `title`."""
    from stream_store._util.outdated_code import refresh_bytecode

    module_name, attribute = _module_name(target), target.rpartition(":")[2]
    if not all(part.isidentifier() for part in module_name.split(".")):
        raise StreamStoreError(f"{title}: name a module that Python can import, as in mine:Mine.")
    add_import_folder(Path.cwd())
    refresh_bytecode(module_name)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise StreamStoreError(
            f"{title}: {error}. Modules are looked for on Python's path, then in {Path.cwd()}."
        ) from None
    if not hasattr(module, attribute):
        classes = [name for name, value in vars(module).items() if inspect.isclass(value)]
        file = getattr(module, "__file__", None) or sys.executable
        local_file = Path(f"{module_name}.py")
        if local_file.is_file() and not local_file.samefile(file):
            raise StreamStoreError(
                f"{title}: an installed package hides {local_file}. Rename your file."
            )
        raise StreamStoreError(f"{file}: {unknown_choice('class', attribute, classes)}")
    return getattr(module, attribute)
