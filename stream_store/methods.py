"""What learners and detectors share: checked options, and being found by name."""

import dataclasses
import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, get_type_hints

from stream_store.errors import StreamStoreError, require_baselines, unknown


@dataclasses.dataclass(eq=False, kw_only=True)
class Method:
    """Its fields are its options. They are checked against their annotations."""

    def __post_init__(self) -> None:
        from stream_store.validation import checked

        hints = get_type_hints(type(self), include_extras=True)
        for field in dataclasses.fields(self):
            where = f"{type(self).__name__}: {field.name}"
            setattr(self, field.name, checked(getattr(self, field.name), hints[field.name], where))
        self._start()

    def _start(self) -> None:
        """Makes the state of a method that has seen nothing."""


def checked_name(kind: str, name: str, built_in: Collection[str]) -> str:
    plain = name if ":" in name else name.strip().lower().replace("_", "-")
    if ":" not in plain and plain not in built_in:
        raise StreamStoreError(unknown(kind, name, [*built_in, "module:Class"]))
    return plain


def find(kind: str, name: str, built_in: Mapping[str, str]) -> Callable[..., Any]:
    """A built-in method by its name, or the user's own as `module:Class`."""
    if ":" not in name:
        return _built_in(built_in[checked_name(kind, name, built_in)])
    module_name, _, attribute = name.rpartition(":")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not all(part.isidentifier() for part in module_name.split(".")):
        raise StreamStoreError(
            f"{kind} {name!r}: name a module that Python can import, as in my_methods:Mine."
        )
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)  # last, so that the user's files hide no library
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise StreamStoreError(
            f"{kind} {name!r}: {error}. Modules are looked for on Python's path, then in {here}."
        ) from None
    if not callable(found := getattr(module, attribute, None)):
        classes = [each for each, value in vars(module).items() if inspect.isclass(value)]
        source = getattr(module, "__file__", module_name)
        raise StreamStoreError(f"{source}: {unknown('class', attribute, classes)}")
    return found


def _built_in(target: str) -> Any:
    module, _, name = target.partition(":")
    try:
        return getattr(importlib.import_module(module), name)
    except ModuleNotFoundError as error:
        require_baselines(str(error.name))
        raise


def takes(factory: Callable[..., Any], parameter: str) -> bool:
    return parameter in inspect.signature(factory).parameters


def build(
    factory: Callable[..., Any], options: Mapping[str, Any], context: Mapping[str, Any]
) -> Any:
    """Calls a class with the user's options, and with those facts that it asks for by name."""
    signature, title = inspect.signature(factory), getattr(factory, "__name__", "the method")
    parameters = signature.parameters
    open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for key in options:
        if key in context:
            raise StreamStoreError(f"{title}: {key} is set by the run, and is not an option.")
        if key not in parameters and not open_ended:
            choices = [each for each in parameters if each not in context]
            raise StreamStoreError(f"{title}: {unknown('option', key, choices)}")
    arguments = {key: value for key, value in context.items() if key in parameters} | dict(options)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        offered = f" It may also take {', '.join(context)}." if context else ""
        raise StreamStoreError(f"{title}: {error}. Give it as an option.{offered}") from None
    return factory(**arguments)


def require_methods(method: object, kind: str, *names: str) -> None:
    if missing := [name for name in names if not callable(getattr(method, name, None))]:
        raise StreamStoreError(
            f"{type(method).__name__} is not a {kind}: it has no {' or '.join(missing)} method."
        )


def code_digest(*factories: Any) -> str:
    """Changes when the file of a class, or of one of its parents, is edited."""
    content = hashlib.sha256()
    for factory in factories:
        for each in getattr(factory, "__mro__", [factory]):
            module = sys.modules.get(getattr(each, "__module__", ""))
            if (file := getattr(module, "__file__", None)) and Path(file).is_file():
                content.update(Path(file).read_bytes())
    return content.hexdigest()[:16]


def exporter(built_in: Mapping[str, str], package: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, so that only the methods in use are imported."""

    def export(attribute: str) -> Any:
        for target in built_in.values():
            if target.endswith(f":{attribute}"):
                return _built_in(target)
        raise AttributeError(f"module {package!r} has no attribute {attribute!r}")

    return export
