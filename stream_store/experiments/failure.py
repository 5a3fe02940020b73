"""A job's error as a value, so that the other jobs of a comparison can continue."""

import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from stream_store._util.errors import StreamStoreError, describe_error


class Failure(NamedTuple):
    """Takes the place of a job's result, and says why there is none."""

    message: str


def result_or_failure(work: Callable[[], Any]) -> Any:
    """Returns what `work` returns, or a `Failure` if it raises an error."""
    try:
        return work()
    except StreamStoreError as error:
        return Failure(str(error))
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {describe_error(error)}"
        return Failure(f"{cause} ({frame.filename}, line {frame.lineno})")
