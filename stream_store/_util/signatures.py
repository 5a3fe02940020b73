"""Lets `help` show options that are declared elsewhere as a function's own keywords."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def keyword_options(
    descriptions: Mapping[str, str], defaults: Mapping[str, Any] | None = None
) -> Callable[[F], F]:
    """Returns a decorator that lists a function's `**options` in its signature and docstring."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        entries = []
        for name, description in descriptions.items():
            default = (defaults or {}).get(name)
            keyword = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            parameters.append(keyword)
            entries.append(textwrap.fill(f"{name}: {description}", 84, subsequent_indent=" " * 4))
        function.__signature__ = signature.replace(parameters=parameters)
        function.__doc__ = re.sub(
            r"(?m)^( *)\*\*options:.*$",
            lambda line: textwrap.indent("\n".join(entries), line[1]),
            function.__doc__ or "",
        )
        return function

    return decorate
