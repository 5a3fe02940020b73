"""Errors that a user can cause, and the checks that raise the common ones."""

import difflib
import importlib.util
import numbers
import re
from collections.abc import Iterable


class StreamStoreError(Exception):
    """The base class of errors that a user can cause. The message says what to do."""


class CorruptStoreError(StreamStoreError):
    """Stored files differ from what their manifest records.

    Attributes:
        problem: What is damaged. The message adds advice on repairing it, if there is any.
    """

    def __init__(self, problem: str = "", advice: str = "") -> None:
        super().__init__(f"{problem}. {advice}" if advice else problem)
        self.problem = problem


def unknown_choice(kind: str, name: object, choices: Iterable[str]) -> str:
    """Returns the message for a mistyped name, with the nearest match and every valid choice."""
    valid = list(choices)
    nearest = difflib.get_close_matches(str(name).lower(), valid, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {kind} {name!r}.{hint} Valid choices: {', '.join(valid) or 'none'}."


def check_integer(name: str, value: object, minimum: int = 0) -> int:
    """Returns the value as an int, or raises an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise StreamStoreError(f"{name} must be a whole number, {minimum} or more; got {value!r}.")
    return int(value)


def require_extra(extra: str, *modules: str) -> None:
    """Raises an error that names the extra to install, if any of the modules is missing."""
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        raise StreamStoreError(
            f"this needs {', '.join(missing)}. Install stream-store with its `{extra}` extra: "
            f'pip install ".[{extra}]" in a checkout, or add [{extra}] to the wheel or git URL.'
        )


def require_pipeline(*modules: str) -> None:
    """Checks for modules of the `pipeline` extra, which extraction needs."""
    require_extra("pipeline", *modules)


def require_baselines(*modules: str) -> None:
    """Checks for modules that learners and reports need, and names the smallest extra with them."""
    needs_torch = any(module.startswith("torch") for module in modules)
    require_extra("baselines" if needs_torch else "light", *modules)


def require_torch() -> None:
    """Checks that torch is installed, for code that needs nothing else from an extra."""
    if importlib.util.find_spec("torch") is None:
        raise StreamStoreError("this needs torch. Install it, or stream-store's `pipeline` extra.")


def first_line(error: BaseException) -> str:
    """Returns the first line of another library's error message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def causes(error: BaseException) -> list[BaseException]:
    """Returns the error, followed by the chain of errors that caused it."""
    chain = [error]
    while True:
        # Even a suppressed context counts: httpx hides the socket's own error in one.
        cause = chain[-1].__cause__ or chain[-1].__context__
        if cause is None or cause in chain:
            return chain
        chain.append(cause)


def describe_error(error: BaseException, limit: int = 600) -> str:
    """Returns another library's whole message as one line of at most `limit` characters.

    Later lines often hold the valid choices or the remedy. The original cause is appended if it
    adds something, because a wrapping error may blame the connection for any problem.
    """
    origin, seen = error, [error]
    while origin.__cause__ is not None and origin.__cause__ not in seen:
        origin = origin.__cause__
        seen.append(origin)
    message, cause = _useful_text(error), _useful_text(origin)
    ending = "" if cause in message else f" Cause: {_shortened(cause, limit // 3)}"
    return _shortened(message, limit - len(ending)) + ending


def _useful_text(error: BaseException) -> str:
    noise = r"\(Request ID: [^)]*\)|For more information check: \S+|\x1b\[[0-9;]*m"
    text = "".join(c if c.isprintable() else " " for c in re.sub(noise, "", str(error)))
    return " ".join(text.split()) or type(error).__name__


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: max(limit - 3, 0)]}..."


def certificate_problem(error: BaseException) -> str | None:
    """Returns what is wrong with a host's certificate, if that caused the error."""
    import ssl  # Imported here to keep the loader's start fast.

    for cause in causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = getattr(cause, "verify_message", None) or first_line(cause)
            return f"the host's certificate is not trusted ({reason})"
    return None
