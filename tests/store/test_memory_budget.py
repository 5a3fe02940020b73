"""Memory and mappings stay bounded however a stream is grouped, and no row changes for it."""

import os
import re
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import random_rows
from torch.utils.data import DataLoader

from stream_store import CorruptStoreError, Store

ROWS, WIDTH, BUDGET = 300_000, 64, 8 << 20  # 77 MB, and a window is a third of it
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("budget"))
    x = np.broadcast_to(np.arange(ROWS, dtype=np.float32)[:, None], (ROWS, WIDTH))
    store.add("large", (x, np.arange(ROWS) % 20), (x[:20], np.arange(20)))
    return store.root


def resident_bytes():
    """Returns the resident bytes of the mapped feature shards."""
    maps = Path("/proc/self/smaps").read_text()
    return 1024 * sum(map(int, re.findall(r"large.zarr/train/x/.*?\nRss: *(\d+)", maps, re.S)))


def by_class(store, **options):
    return store.stream("large", group_by="class", experiences=20, online=True, **options)


def whole_split(store):
    return store.stream("large", permutations=0, rotations=0)[0].train


READERS = {  # Each way to read the set, with the bytes that it may keep in memory.
    "windows": (lambda store: whole_split(store).batches(500), 131_072 * 4 * WIDTH),
    "classes": (lambda store: (b for t in by_class(store) for b in t.train.batches(500)), BUDGET),
    "task-free": (lambda store: by_class(store, blur=0.5).batches(500), BUDGET),
    "in order": (lambda store: store.stream("large", ordered=True).batches(500), BUDGET),
    "blocks": (lambda store: (block for _, block in whole_split(store).blocks()), BUDGET),
}


@pytest.mark.slow
@pytest.mark.parametrize(("read", "bound"), READERS.values(), ids=READERS)
def test_a_pass_holds_a_bounded_part_of_a_set(root, monkeypatch, read, bound):
    unbounded = np.concatenate([x[:, 0].copy() for x, _ in read(Store(root))])
    monkeypatch.setattr("stream_store.store.memory_budget.MEMORY_BUDGET_BYTES", BUDGET)
    batches, rows_read, peak_bytes = read(Store(root)), 0, 0
    tracemalloc.start()
    for number, (x, y) in enumerate(batches):
        np.testing.assert_array_equal(x[:, 0], unbounded[rows_read : rows_read + len(y)])
        rows_read += len(y)
        if number % 25 == 0:
            peak_bytes = max(peak_bytes, resident_bytes() + tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert rows_read == ROWS
    assert peak_bytes < bound + (12 << 20)  # the rest is the order, labels and batches


def test_reading_at_random_is_bounded_too(root, monkeypatch):
    monkeypatch.setattr("stream_store.store.memory_budget.MEMORY_BUDGET_BYTES", BUDGET)
    loader = DataLoader(by_class(Store(root))[0].train, 16, shuffle=True)
    for _, (x, y) in zip(range(100), loader, strict=False):
        assert (x[:, 0] % 20 == y).all()
    assert 0 < resident_bytes() <= BUDGET


def test_a_large_set_has_a_shard_for_each_block_of_the_shuffle(root):
    columns = Store(root)["large"].train.columns
    assert (columns["x"].record.shard_rows, len(columns["y"].record.shard_hashes)) == (1024, 1)


def test_many_sets_stay_within_the_limit_on_mappings(store, small_shards, monkeypatch):
    monkeypatch.setattr("stream_store.store.table.MAX_MAPPINGS", 120)
    names = [
        store.add(f"set{n}", random_rows(800, (16,)), random_rows(5, (16,))).name for n in range(5)
    ]
    stream = store.stream(names, permutations=0, rotations=0)
    for task in stream:
        np.testing.assert_array_equal(task.train.arrays()[0], random_rows(800, (16,))[0])
        assert len(re.findall(f"{store.root}.*/x/", Path("/proc/self/maps").read_text())) <= 120


@pytest.mark.parametrize("task_free", [False, True])
def test_a_shard_overwritten_during_a_pass_is_reported_before_the_pass_ends(store, task_free):
    shard = store.add("s", random_rows(200), random_rows(5)).path / "train/x/c.0.0"
    stream = store.stream("s", permutations=1, rotations=0, online=True)
    batches = iter((stream if task_free else stream[0].train).batches(50))
    next(batches)
    with shard.open("r+b") as file:
        file.write(bytes(400))
    os.utime(shard, (1, 1))  # as `cp -p` would
    with pytest.raises(CorruptStoreError, match="fails its hash"):
        list(batches)
