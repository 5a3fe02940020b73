"""A Griffe extension that shows signatures and examples as a reader would write them."""

import inspect
import re
import typing

import griffe

MODULES = re.compile(r"\b(?:\w+\.)+(?=\w)")
ARRAY = re.compile(r"ndarray\[tuple\[Any, \.\.\.\], dtype\[(.*?)\]\]")


class Readable(griffe.Extension):
    """Griffe imports the package, and so sees what annotations evaluate to."""

    def on_instance(self, *, node, obj, **_):
        if obj.docstring:  # Griffe takes the singular for a note, and quotes its >>> lines
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
        if isinstance(obj, griffe.Function):
            hints = _hints(node.obj)
            for parameter in obj.parameters:
                parameter.annotation = hints.get(parameter.name)
            obj.returns = hints.get("return")


def _hints(function):
    """Without pydantic's validators, and without the modules' names."""
    try:
        hints = typing.get_type_hints(function)
    except NameError:  # a type that is imported only for mypy
        hints = inspect.get_annotations(function)
    return {name: _shown(hint) for name, hint in hints.items()}


def _shown(hint):
    text = hint if isinstance(hint, str) else inspect.formatannotation(hint)
    if "_SupportsArray" in text:
        return "ArrayLike"
    return ARRAY.sub(r"NDArray[\1]", MODULES.sub("", text)).replace("NoneType", "None")
