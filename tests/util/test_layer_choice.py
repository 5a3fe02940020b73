"""Encoders and streams read the option `layers` in the same way, however it is typed."""

import numpy as np
import pytest
from helpers import command
from layered_sets import write_set

from stream_store import StreamStoreError
from stream_store.prepare.encoders.options import OutputOptions
from stream_store.streams.options import StreamOptions

READERS = [
    lambda layers: OutputOptions.parse({"layers": layers}, "test").layers,
    lambda layers: StreamOptions.parse({"features": "a", "layers": layers}, "test").layers,
]


@pytest.mark.parametrize("read", READERS, ids=["encoder", "stream"])
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (" All ", "all"),
        (-1, (-1,)),
        ("[-2, -1]", (-2, -1)),
        ("0-3", (0, 1, 2, 3)),
        ("0-2, 5", (0, 1, 2, 5)),
        (["0-1", 11], (0, 1, 11)),
        (range(2), (0, 1)),
        (np.array([3, 4]), (3, 4)),
    ],
)
def test_numbers_and_ranges_are_read(read, given, expected):
    assert read(given) == expected


@pytest.mark.parametrize("read", READERS, ids=["encoder", "stream"])
@pytest.mark.parametrize("given", ["3-0", "0--1", "1:3", "0_1", "0 - 3", "0-99999", 1.5, True, []])
def test_anything_else_is_refused(read, given):
    with pytest.raises(StreamStoreError, match="such as"):
        read(given)


def test_repeated_flags_add_up_or_say_which_value_is_used(store):
    write_set(store, "vit", layers=[0, 1, 2])

    def emit(*flags):
        return command("emit", "vit", *flags, "--root", store.root)

    two, last = emit("--layers", "0,2").stdout, emit("--layers", 2).stdout
    assert emit("--layers", 0, "--layers", 2).stdout == two != last
    for flags in (("--layers", 0), ("--set", "layers=0")):
        result = emit(*flags, "--set", "layers=2")
        assert "layers is given more than once. Only the value '2' is used." in result.stderr
        assert result.stdout == last
