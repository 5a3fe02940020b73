"""Errors that a user can cause, and the checks that raise the common ones."""

import difflib
import importlib.util
import numbers
from collections.abc import Iterable


class StreamStoreError(Exception):
    """Says what is wrong, where, and what to do."""


class CorruptStoreError(StreamStoreError):
    """Stored files differ from what their manifest records."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """Words a mistyped name, with the nearest match and every valid choice."""
    valid = list(choices)
    nearest = difflib.get_close_matches(str(name).lower(), valid, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {kind} {name!r}.{hint} Valid choices: {', '.join(valid) or 'none'}."


def whole_number(name: str, value: object, minimum: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise StreamStoreError(f"{name} must be a whole number, {minimum} or more; got {value!r}.")
    return int(value)


def require_extra(extra: str, *modules: str) -> None:
    """Names the extra to install, where an import would only name a module."""
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        raise StreamStoreError(
            f"this needs {', '.join(missing)}. Install stream-store with its `{extra}` extra: "
            f'pip install ".[{extra}]" in a checkout, or add [{extra}] to the wheel or git URL.'
        )


def require_pipeline(*modules: str) -> None:
    require_extra("pipeline", *modules)


def require_baselines(*modules: str) -> None:
    require_extra("baselines", *modules)


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise StreamStoreError("this needs torch. Install it, or stream-store's `pipeline` extra.")


def first_line(error: BaseException) -> str:
    """Another library's message, short enough to quote."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
