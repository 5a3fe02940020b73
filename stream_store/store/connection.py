"""Requests to a store's server: tried again when that may help, and silent about credentials."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import unquote

from stream_store._util.errors import StreamStoreError, bad_certificate, first_line
from stream_store._util.locks import Lock
from stream_store._util.retry import call_with_retries, http_status, is_retryable, retry_after

T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0
DEFAULT_RETRY_SECONDS = 300.0
FIRST_PAUSE_SECONDS = 0.1
# A host that has never answered is more likely mistyped than busy, so it gets few attempts.
FIRST_CONTACT_ATTEMPTS = 4
_USER = re.compile(r"(?<=://)(?:[^/]*|[^/:\[]*:(?!\d+/)[^@]*)@")  # a password may hold a slash
_QUERY = re.compile(r"[?#].*?(?=::|$)")


class Connection:
    """One store's URL and options. Paths are relative to it.

    Attributes:
        shown: The URL without its user, password and query: the only form that leaves this class.
        refused: Whether the server has answered 403, as S3 does for a key that is absent.
    """

    def __init__(
        self, url: str, options: Mapping[str, Any], timeout: float, retry_seconds: float
    ) -> None:
        self._url, self._options = url, dict(options)
        self.timeout, self.retry_seconds = timeout, retry_seconds
        self.shown = _QUERY.sub("", _USER.sub("", url))
        self.refused = False
        self._answered = False
        self._lock = Lock()
        self._shared: tuple[int, Any, str] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_shared": None}

    def to(self, url: str) -> "Connection":
        """The same settings for another URL. Only the same host is given the options."""
        other = Connection(url, {}, self.timeout, self.retry_seconds)
        if other.shown.split("/")[:3] != self.shown.split("/")[:3]:
            return other
        return Connection(url, self._options, self.timeout, self.retry_seconds)

    def location(self, path: str) -> str:
        """A path's URL, as messages give it."""
        first, chained, rest = self.shown.partition("::")
        return (_joined(first, path) if path else first.rstrip("/")) + chained + rest

    def read(self, path: str) -> bytes:
        """A file's content."""
        return self._request(path, lambda files, where: files.cat_file(where))

    def names(self, path: str) -> list[str]:
        """What a folder holds."""
        listed = self._request(f"{path}/", lambda files, where: files.ls(where, detail=False))
        return [entry.partition("?")[0].rstrip("/").rpartition("/")[2] for entry in listed]

    def _request(self, path: str, ask: Callable[[Any, str], T]) -> T:
        attempts, started = 0, time.monotonic()

        def attempt() -> T:
            nonlocal attempts
            attempts += 1
            files, root = self._filesystem()
            return ask(files, _joined(root, path))

        try:
            found = call_with_retries(
                attempt, self.retry_seconds, FIRST_PAUSE_SECONDS, self._host_is_unreachable
            )
        except Exception as error:  # Every fsspec driver has its own error classes.
            failure = self._failure(error, path, attempts, time.monotonic() - started)
        else:
            self._answered = True
            return found
        raise failure  # outside the handler, so that no traceback shows the driver's error

    def _host_is_unreachable(self, error: BaseException, attempts: int) -> bool:
        self._answered |= http_status(error) is not None
        return not self._answered and attempts >= FIRST_CONTACT_ATTEMPTS

    def _failure(self, error: Exception, path: str, tries: int, seconds: float) -> Exception:
        where, status = self.location(path), http_status(error)
        if isinstance(error, FileNotFoundError | KeyError):
            self._answered = True
            return FileNotFoundError(2, "No such file", where)
        reason = bad_certificate(error) or self._without_secrets(first_line(error)).rstrip(".")
        if type(error).__name__ == "TooManyRedirects":
            reason = "the server redirects in a circle"
        elif type(error).__name__ == "ClientResponseError":
            answer = "something other than HTTP" if error.__cause__ else status
            reason = f"the {'proxy' if status == 407 else 'server'} answered {answer}"
        if path.endswith("/") and status in (400, 405, 501):  # it cannot list folders
            return AccessRefused(f"cannot list {where}: {reason}.")
        if status == 403:
            self._answered = self.refused = True
            return AccessRefused(
                f"cannot read {where}: {reason}. It is absent, or not yours to read."
            )
        advice = ""
        if status == 401:
            advice = " Give credentials in the URL, or as `headers` in storage_options."
        elif "credentials" in reason.lower():
            advice = ' Give credentials, or {"anon": True} for a public bucket, as storage_options.'
        elif is_retryable(error):
            advice = f" Gave up after {seconds:.0f} s, at try {tries}."
            if wait := retry_after(error):
                advice += f" It asks for a wait of {wait:.0f} s; see `retry_seconds`."
        return StreamStoreError(f"cannot read {where}: {reason}.{advice}")

    def _filesystem(self) -> tuple[Any, str]:
        """An asynchronous driver serves all threads of a process. fsspec keeps others a thread."""
        from fsspec.core import url_to_fs

        with self._lock:
            if self._shared and self._shared[0] == os.getpid():
                return self._shared[1:]
            files, root = url_to_fs(self._url, **self._driver_options())
            if "s3" in files.protocol:
                files.retries = 1  # its own tries would ignore Retry-After and `retry_seconds`
            if files.async_impl:
                self._shared = os.getpid(), files, root
            return files, root

    def _driver_options(self) -> dict[str, Any]:
        """The user's options, over those in fsspec's configuration, over ours."""
        from fsspec.config import conf

        protocol = self._url.rpartition("::")[2].partition("://")[0]
        ours: dict[str, Any] = {}
        if protocol in ("http", "https"):
            from aiohttp import ClientTimeout

            timeout = ClientTimeout(20 * self.timeout, None, self.timeout, self.timeout)
            session = {"trust_env": True, "timeout": timeout, "read_bufsize": 8 << 20}
            ours = {"client_kwargs": session}
        elif protocol in ("s3", "s3a"):
            limits = {"connect_timeout": self.timeout, "read_timeout": self.timeout}
            ours = {
                "config_kwargs": limits | {"retries": {"max_attempts": 0}},
                "max_concurrency": 1,  # or it asks for each file's size first
            }
        ours = _merged(ours, conf.get(protocol, {}))
        return _merged({protocol: ours} if "::" in self._url else ours, self._options)

    def _without_secrets(self, text: str) -> str:
        in_url = [*_USER.findall(self._url), *_QUERY.findall(self._url)]
        parts = [part for each in in_url for part in re.split("[:@?#&=/]", each)]
        secrets = {*in_url, *parts, *map(unquote, parts), *_texts(self._options)}
        text = re.sub(r"\?\S+", "", _USER.sub("", text))  # as in a proxy's URL, or a redirect's
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) > 3:
                text = text.replace(secret, "***")
        return text


class AccessRefused(StreamStoreError):
    """The server answered 403, or does not list folders."""


def _joined(root: str, path: str) -> str:
    base, mark, query = root.partition("?")
    if not path:
        return root
    return f"{base}{'/' if base and not base.endswith('/') else ''}{path}{mark}{query}"


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if both else value
    return merged


def _texts(value: object) -> Iterator[str]:
    """Every text among the options that may be a credential."""
    if isinstance(value, str):
        yield from [] if "://" in value else value.split()
    elif isinstance(value, Mapping | tuple | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)
