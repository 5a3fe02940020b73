"""Requests to a remote store, with retries and with credentials removed from error messages.

`storage_options` go to the fsspec driver: `key`, `secret`, `endpoint_url` or `anon` for S3, and
`headers` for HTTP. A URL may also hold a user and password, or a query. `HTTP_PROXY`, `HTTPS_PROXY`
and `NO_PROXY` are honoured. Readers need no permission to list a bucket, provided that they name
their sets and streams.

A request is retried if it is interrupted, is silent for `timeout` seconds, or gets the status 408,
425, 429, 500, 502, 503 or 504. The pauses grow, honour `Retry-After`, and last up to
`retry_seconds` in all. A host that has never answered gets four tries. After an error, asking for
the same batch again loses nothing.
"""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import unquote

from stream_store._util.errors import StreamStoreError, certificate_problem, first_line
from stream_store._util.locks import Lock
from stream_store._util.retry import call_with_retries, http_status, is_retryable, retry_after

T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0
DEFAULT_RETRY_SECONDS = 300.0
FIRST_PAUSE_SECONDS = 0.1
# A host that has never answered is more likely mistyped than busy, so it gets few attempts.
MAX_FIRST_CONTACT_ATTEMPTS = 4
# This matches "user:password@", where the password may contain a slash.
_USER_INFO = re.compile(r"(?<=://)(?:[^/]*|[^/:\[]*:(?!\d+/)[^@]*)@")
_QUERY = re.compile(r"[?#].*?(?=::|$)")


class Connection:
    """Makes requests to one store's URL with its options. Paths are relative to the URL.

    Attributes:
        display_url: The URL without its user, password and query: the only form in messages.
        refused: Whether the server has answered 403, as S3 does for a key that is absent.
    """

    def __init__(
        self, url: str, options: Mapping[str, Any], timeout: float, retry_seconds: float
    ) -> None:
        self._url, self._options = url, dict(options)
        self.timeout, self.retry_seconds = timeout, retry_seconds
        self.display_url = without_credentials(url)
        self.refused = False
        self._has_answered = False
        self._lock = Lock()
        self._shared_driver: tuple[int, Any, str] | None = None  # process ID, driver, root

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_shared_driver": None}

    def to(self, url: str) -> "Connection":
        """Returns a connection to another URL, with the same time limits.

        The options may hold credentials, so they are passed on only to the same host.
        """
        other = Connection(url, {}, self.timeout, self.retry_seconds)
        if other.display_url.split("/")[:3] != self.display_url.split("/")[:3]:
            return other
        return Connection(url, self._options, self.timeout, self.retry_seconds)

    def display_path(self, path: str) -> str:
        """Returns the URL of a path without credentials, for use in messages."""
        return _path_in(self.display_url, path)

    def url_of(self, path: str) -> str:
        """Returns the URL of a path with any credentials, so it must not appear in a message."""
        return _path_in(self._url, path)

    def read(self, path: str) -> bytes:
        """Returns the content of a file."""
        return self._request(path, lambda driver, url: driver.cat_file(url))

    def list_names(self, path: str) -> list[str]:
        """Returns the names of the entries in a folder."""
        entries = self._request(f"{path}/", lambda driver, url: driver.ls(url, detail=False))
        return [entry.partition("?")[0].rstrip("/").rpartition("/")[2] for entry in entries]

    def _request(self, path: str, operation: Callable[[Any, str], T]) -> T:
        """Returns the result of `operation(driver, full_path)`, retrying temporary errors."""
        attempts = 0
        start_time = time.monotonic()

        def attempt() -> T:
            nonlocal attempts
            attempts += 1
            driver, root = self._get_driver()
            return operation(driver, _join_url(root, path))

        try:
            result = call_with_retries(
                attempt, self.retry_seconds, FIRST_PAUSE_SECONDS, self._host_is_unreachable
            )
        except Exception as error:  # Every fsspec driver has its own error classes.
            failure = self._explain_error(error, path, attempts, time.monotonic() - start_time)
        else:
            self._has_answered = True
            return result
        raise failure  # Raised outside the handler, so no traceback shows the driver's error.

    def _host_is_unreachable(self, error: BaseException, attempts: int) -> bool:
        self._has_answered |= http_status(error) is not None
        return not self._has_answered and attempts >= MAX_FIRST_CONTACT_ATTEMPTS

    def _explain_error(
        self, error: Exception, path: str, attempts: int, seconds: float
    ) -> Exception:
        """Converts a driver's error to one that gives advice and shows no credentials."""
        url = self.display_path(path)
        status = http_status(error)
        if isinstance(error, FileNotFoundError | KeyError):
            self._has_answered = True
            return FileNotFoundError(2, "No such file", url)
        reason = certificate_problem(error) or self._redact(first_line(error)).rstrip(".")
        if type(error).__name__ == "TooManyRedirects":
            reason = "the server redirects in a loop"
        elif type(error).__name__ == "ClientResponseError":
            answer = "something other than HTTP" if error.__cause__ else status
            reason = f"the {'proxy' if status == 407 else 'server'} answered {answer}"
        if path.endswith("/") and status in (400, 405, 501):  # The server cannot list folders.
            return AccessRefused(f"cannot list {url}: {reason}.")
        if status == 403:
            self._has_answered = self.refused = True
            return AccessRefused(
                f"cannot read {url}: {reason}. It does not exist, or access is denied."
            )
        advice = ""
        if status == 401:
            advice = " Give credentials in the URL, or as `headers` in storage_options."
        elif "credentials" in reason.lower():
            advice = ' Give credentials, or {"anon": True} for a public bucket, as storage_options.'
        elif is_retryable(error):
            advice = f" Gave up after {seconds:.0f} s, at try {attempts}."
            if wait := retry_after(error):
                advice += f" It asks for a wait of {wait:.0f} s; see `retry_seconds`."
        return StreamStoreError(f"cannot read {url}: {reason}.{advice}")

    def _get_driver(self) -> tuple[Any, str]:
        """Returns the fsspec driver (file system) and the store's root path in it.

        An asynchronous driver is shared by all threads of a process. For other drivers, fsspec
        keeps one instance per thread.
        """
        from fsspec.core import url_to_fs

        with self._lock:
            if self._shared_driver and self._shared_driver[0] == os.getpid():
                return self._shared_driver[1:]
            driver, root = url_to_fs(self._url, **self._driver_options())
            if "s3" in driver.protocol:
                driver.retries = 1  # Its retries would ignore Retry-After and `retry_seconds`.
            if driver.async_impl:
                self._shared_driver = os.getpid(), driver, root
            return driver, root

    def _driver_options(self) -> dict[str, Any]:
        """Merges our defaults, fsspec's configuration and the user's options. Later ones win."""
        from fsspec.config import conf

        protocol = self._url.rpartition("::")[2].partition("://")[0]
        defaults: dict[str, Any] = {}
        if protocol in ("http", "https"):
            from aiohttp import ClientTimeout

            timeout = ClientTimeout(
                total=20 * self.timeout, sock_read=self.timeout, sock_connect=self.timeout
            )
            session = {"trust_env": True, "timeout": timeout, "read_bufsize": 8 << 20}
            defaults = {"client_kwargs": session}
        elif protocol in ("s3", "s3a"):
            limits = {"connect_timeout": self.timeout, "read_timeout": self.timeout}
            defaults = {
                "config_kwargs": limits | {"retries": {"max_attempts": 0}},
                "max_concurrency": 1,  # Otherwise, s3fs first requests each file's size.
            }
        defaults = _merge_options(defaults, conf.get(protocol, {}))
        if "::" in self._url:  # A chained URL takes its options by protocol.
            defaults = {protocol: defaults}
        return _merge_options(defaults, self._options)

    def _redact(self, text: str) -> str:
        in_url = [*_USER_INFO.findall(self._url), *_QUERY.findall(self._url)]
        parts = [part for match in in_url for part in re.split("[:@?#&=/]", match)]
        secrets = {*in_url, *parts, *map(unquote, parts), *_possible_secrets(self._options)}
        text = re.sub(r"\?\S+", "", _USER_INFO.sub("", text))  # for URLs of proxies and redirects
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) > 3:
                text = text.replace(secret, "***")
        return text


class AccessRefused(StreamStoreError):
    """The server answered 403, or does not list folders."""


def without_credentials(url: str) -> str:
    """Returns a URL without its user, password and query."""
    return _QUERY.sub("", _USER_INFO.sub("", url))


def _path_in(url: str, path: str) -> str:
    first, separator, rest = url.partition("::")  # fsspec chains URLs with "::".
    return (_join_url(first, path) if path else first.rstrip("/")) + separator + rest


def _join_url(root: str, path: str) -> str:
    """Appends a path to a URL, before the URL's query if it has one."""
    if not path:
        return root
    base, question_mark, query = root.partition("?")
    if base and not base.endswith("/"):
        base += "/"
    return base + path + question_mark + query


def _merge_options(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merges nested dictionaries. The values in `overrides` take precedence."""
    merged = dict(base)
    for key, value in overrides.items():
        both_dicts = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge_options(merged[key], value) if both_dicts else value
    return merged


def _possible_secrets(value: object) -> Iterator[str]:
    """Yields every word in the nested options that may be a credential."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        for item in value:
            yield from _possible_secrets(item)
    elif isinstance(value, str) and "://" not in value:
        yield from value.split()
