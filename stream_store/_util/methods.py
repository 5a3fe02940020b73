"""Makes a learner, detector, source or encoder from its class and the user's options."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_type_hints

from stream_store._util.errors import StreamStoreError, unknown_choice

MAX_OPTION_VALUE = 1e30  # Products of such values stay finite.


class _SignatureWithoutTypes:
    """Gives `help` a class's parameters without their annotations, which hold long validators."""

    def __get__(self, instance: object, owner: Any) -> inspect.Signature | None:
        if instance is not None:
            return None
        _, *parameters = inspect.signature(owner.__init__).parameters.values()
        return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


@dataclasses.dataclass(eq=False, kw_only=True)
class Method:
    """A built-in learner or detector. Its fields are its options, checked by their annotations."""

    __signature__ = _SignatureWithoutTypes()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Appends to a built-in class's `Args:` the entries that only its parents have."""
        super().__init_subclass__(**kwargs)
        if not cls.__doc__ or not cls.__module__.startswith("stream_store."):
            return
        doc = inspect.cleandoc(cls.__doc__)
        if "\n\nArgs:" not in doc:
            text, heading, example = doc.partition("\n\nExample:")
            doc = f"{text}\n\nArgs:{heading}{example}"
        text, heading, rest = doc.partition("\n\nArgs:")
        entries, gap, later_sections = rest.partition("\n\n")
        for parent in cls.__mro__[1:]:
            section = inspect.cleandoc(parent.__doc__ or "").partition("\n\nArgs:\n")[2]
            is_missing = False
            for line in section.partition("\n\n")[0].splitlines():
                if not line.startswith(" " * 8):  # A deeper line continues the entry above.
                    is_missing = f"\n{line.partition(':')[0]}:" not in entries
                if is_missing:
                    entries += f"\n{line}"
        cls.__doc__ = text + heading + entries + gap + later_sections

    def __post_init__(self) -> None:
        for name, value in checked_options(type(self), vars(self)).items():
            if isinstance(value, float) and abs(value) > MAX_OPTION_VALUE:
                title = type(self).__name__
                raise StreamStoreError(f"{title}: {name} is {value}, over {MAX_OPTION_VALUE}.")
            setattr(self, name, value)
        self._start()

    def get_options(self) -> dict[str, Any]:
        """Returns the constructor's arguments by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _start(self) -> None:
        """Creates the state of a method that has seen no data."""


def checked_options(kind: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the given values that are fields of a dataclass, converted to the fields' types."""
    from stream_store._util.validation import checked  # Importing pydantic is slow.

    hints = get_type_hints(kind, include_extras=True)
    names = [field.name for field in dataclasses.fields(kind) if field.name in given]
    return {name: checked(given[name], hints[name], f"{kind.__name__}: {name}") for name in names}


def takes(factory: Callable[..., Any], parameter: str) -> bool:
    """Returns whether a class or function has a parameter of that name."""
    return parameter in signature_of(factory).parameters


def build(
    factory: Callable[..., Any], options: Mapping[str, Any], injected: Mapping[str, Any]
) -> Any:
    """Calls a factory with the user's options, and with the `injected` arguments that it takes."""
    return factory(**arguments_for(factory, options, injected))


def arguments_for(
    factory: Callable[..., Any], options: Mapping[str, Any], injected: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the arguments that `build` passes. It refuses unknown or missing options."""
    title = getattr(factory, "__name__", "the method")
    signature = signature_of(factory)
    parameters = signature.parameters
    takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for key in options:
        if key in injected:
            raise StreamStoreError(f"{title}: {key} is set by the run, and is not an option.")
        if key not in parameters and not takes_any_keyword:
            choices = [each for each in parameters if each not in injected]
            raise StreamStoreError(f"{title}: {unknown_choice('option', key, choices)}")
    arguments = {key: value for key, value in injected.items() if key in parameters}
    arguments.update(options)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        offered = f" It may also take {', '.join(injected)}." if injected else ""
        raise StreamStoreError(f"{title}: {error}. Give it as an option.{offered}") from None
    return arguments


def require_methods(value: object, kind: str, *names: str) -> None:
    """Raises an error if an object lacks a method that its `kind`, such as "learner", needs."""
    if missing := [name for name in names if not callable(getattr(value, name, None))]:
        raise StreamStoreError(
            f"{type(value).__name__} is not a {kind}: it has no {' or '.join(missing)} method."
        )


def signature_of(factory: Callable[..., Any]) -> inspect.Signature:
    """Returns a factory's signature, or raises a clear error for a built-in type that has none."""
    try:
        return inspect.signature(factory)
    except (ValueError, TypeError):
        raise StreamStoreError(
            f"cannot tell what arguments {factory!r} takes. Name a class that is written in Python."
        ) from None
