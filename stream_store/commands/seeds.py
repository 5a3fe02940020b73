"""Opens a stream under several seeds."""

import re
from typing import Annotated, Any

import typer

from stream_store._util.errors import StreamStoreError
from stream_store.api import Store
from stream_store.commands.streaming import is_lock_file, open_stream
from stream_store.streams.stream import Stream

MAX_SEEDS = 10_000

Seeds = Annotated[
    str | None,
    typer.Option(
        "--seeds",
        "--seed",
        metavar="0-4",
        help="One seed, a range, or several joined by commas. [default: 0, or the lock file's]",
    ),
]


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in re.split(r"[,;\s]+", re.sub(r"\s*(-|\u2013|\.\.)\s*", "-", text.strip("[], "))):
        ends = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", part)
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not span:
            raise StreamStoreError(f"seeds are written as 3, 0-4 or 0,2,5-7; got {text!r}.")
        if len(seeds) + len(span) > MAX_SEEDS:
            raise StreamStoreError(f"{text!r} is more than the limit of {MAX_SEEDS:,} seeds.")
        seeds += span
    return list(dict.fromkeys(seeds))


def open_streams(
    store: Store, name: str, seeds: str | None, counts: dict[str, Any], changes: list[str] | None
) -> list[Stream]:
    numbers = [None] if seeds is None else parse_seeds(seeds)
    if is_lock_file(name) and len(numbers) > 1:
        raise StreamStoreError(f"{name} fixes its seed. For several seeds, name the recipe.")
    first = open_stream(store, name, numbers[0], counts, changes)
    return [first, *(first.with_seed(seed) for seed in numbers[1:] if seed is not None)]
