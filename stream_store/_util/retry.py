"""The one policy for repeating a network request that failed, shared by downloads and stores."""

import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from stream_store._util.errors import causes, certificate_problem

T = TypeVar("T")

MAX_PAUSE_SECONDS = 20.0
RETRYABLE_STATUSES = (408, 425, 429, 500, 502, 503, 504)
# These are compared by name, so that no HTTP library has to be imported here.
_CONNECTION_ERRORS = {
    *("ConnectionError", "TimeoutError", "gaierror"),  # Python, botocore and requests
    *("ClientConnectionError", "ClientPayloadError", "HttpProcessingError"),  # aiohttp
    *("HTTPClientError", "IncompleteReadError"),  # botocore
    "ChunkedEncodingError",  # requests
}


def call_with_retries(
    request: Callable[[], T],
    max_seconds: float,
    first_pause: float,
    give_up: Callable[[BaseException, int], bool],
) -> T:
    """Calls `request` until it succeeds, and otherwise raises its last error.

    Only errors that `is_retryable` accepts are retried. The pauses are random, grow exponentially,
    and are at least as long as the server's Retry-After header asks.

    Args:
        request: The function that makes the request.
        max_seconds: No attempt starts later than this after the first one.
        first_pause: The longest possible pause after the first failure, in seconds.
        give_up: Receives the error and the number of attempts so far, and may stop the retries.
    """
    import tenacity

    back_off = tenacity.wait_random_exponential(first_pause, MAX_PAUSE_SECONDS)
    out_of_time = tenacity.stop_before_delay(max_seconds)

    def pause(state: Any) -> float:
        return max(back_off(state), retry_after(state.outcome.exception()))

    def stop(state: Any) -> bool:
        return give_up(state.outcome.exception(), state.attempt_number) or out_of_time(state)

    retryable = tenacity.retry_if_exception(is_retryable)
    return tenacity.Retrying(retry=retryable, wait=pause, stop=stop, reraise=True)(request)


def is_retryable(error: BaseException) -> bool:
    """Returns whether the same request may succeed later."""
    if isinstance(error, FileNotFoundError) or certificate_problem(error):
        return False
    class_names = {cls.__name__ for cause in causes(error) for cls in type(cause).__mro__}
    return http_status(error) in RETRYABLE_STATUSES or bool(class_names & _CONNECTION_ERRORS)


def http_status(error: BaseException) -> int | None:
    """Returns the HTTP status behind an error, or None if the server did not answer."""
    return _status_and_headers(error)[0]


def retry_after(error: BaseException) -> float:
    """Returns the seconds that the server asked us to wait, or 0 if it did not ask."""
    from email.utils import mktime_tz, parsedate_tz

    header = _status_and_headers(error)[1].get("retry-after", "").strip()
    if header.isdecimal():
        return float(header)
    date = parsedate_tz(header)
    try:
        return max(mktime_tz(date) - time.time(), 0) if date else 0
    except (ValueError, OverflowError):
        return 0


def _status_and_headers(error: BaseException) -> tuple[int | None, Mapping[str, str]]:
    for cause in causes(error):
        response: Any = getattr(cause, "response", None)
        if isinstance(response, dict) and (metadata := response.get("ResponseMetadata")):
            return metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders", {})  # botocore
        if hasattr(response, "status_code"):
            return response.status_code, response.headers  # requests
        status = getattr(cause, "status", None) or getattr(cause, "code", None)
        if isinstance(status, int):
            return status, getattr(cause, "headers", None) or {}  # aiohttp
    return None, {}
