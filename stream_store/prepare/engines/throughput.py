"""Reports how fast a build was, and whether the host or the model limited it.

The host counts as the bottleneck if the model waited for its inputs or for the disk for more than a
fifth of the time.
"""

from collections.abc import Sequence
from typing import NamedTuple

from stream_store._util.text import format_count

MAX_IDLE_SHARE = 0.2  # If the model is idle for longer than this, the host is the bottleneck.


class DeviceUsage(NamedTuple):
    """How one copy of an encoder spent its time.

    Attributes:
        seconds: The whole time.
        idle_seconds: The time in which the model waited for its inputs or for the disk.
        workers: The number of processes that prepared its inputs. It is 0 if threads did.
    """

    seconds: float
    idle_seconds: float
    workers: int


def describe_throughput(rows: int, seconds: float, usages: Sequence[DeviceUsage]) -> str:
    """Returns the sentences that end a build that encoded `rows` rows in `seconds` seconds."""
    idle = sum(usage.idle_seconds for usage in usages) / sum(usage.seconds for usage in usages)
    workers = max(usage.workers for usage in usages)
    rate = rows / seconds
    text = f"encoded {format_count(rows, 'row', 'rows')} in {seconds:,.1f} s, at "
    text += f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}"
    text += " rows a second"
    if workers:
        processes = format_count(workers, "worker process", "worker processes")
        text += f", with {processes} for each device"
    text += f". The model was busy for {1 - idle:.0%} of that time, so the bottleneck was "
    if idle > MAX_IDLE_SHARE:
        return text + "the host, which reads and prepares the inputs."
    return text + "the model."
