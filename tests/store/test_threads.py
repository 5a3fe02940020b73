"""Any number of threads get the right rows, from mapped shards or from row buffers."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stream_store import Store

ROWS = 400_000  # four shuffle windows


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("threads"))
    x = np.repeat(np.arange(ROWS, dtype=np.float32)[:, None], 4, axis=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stream_store.store.writer.SHARD_BYTES", 1 << 16)
        store.add("s", (x, np.arange(ROWS) % 7), (x[:7], np.arange(7)))
    return store.root


@pytest.fixture(params=["mapped", "buffered"])
def store(request, root, monkeypatch):
    """Returns a store whose budget is less than a window, so threads evict each other's rows."""
    monkeypatch.setattr("stream_store.store.memory_budget.MEMORY_BUDGET_BYTES", 1 << 20)
    monkeypatch.setattr("stream_store.store.table.CAN_MAP", request.param == "mapped")
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield Store(root)
    sys.setswitchinterval(interval)


def rows_of(batch):
    x, y = batch
    np.testing.assert_array_equal(x[:, 0] % 7, y)
    return tuple(x[:, 0].tolist())


@pytest.mark.slow
def test_threads_index_one_pass(store):
    split = store.stream("s", permutations=1, rotations=0)[0].train
    expected, shared = list(map(rows_of, split.batches(500))), split.batches(500)
    quarters = np.array_split(range(len(shared)), 4)  # each thread is in another window
    with ThreadPoolExecutor(4) as pool:
        actual = pool.map(lambda part: [rows_of(shared[n]) for n in part[:25]], quarters)
        assert list(actual) == [[expected[n] for n in part[:25]] for part in quarters]
        assert list(pool.map(lambda n: rows_of(shared[n]), range(len(shared)))) == expected
        assert [x[0] for x, _ in pool.map(split.__getitem__, range(0, ROWS, 999))] == list(
            range(0, ROWS, 999)
        )


SHARED = {
    "task-free": lambda stream: stream.batches(1000),
    "a pass": lambda stream: stream[0].train.batches(1000),
    "its iterator": lambda stream: iter(stream[0].train.batches(1000)),
}


@pytest.mark.slow
@pytest.mark.parametrize("make", SHARED.values(), ids=SHARED)
def test_a_shared_iterator_gives_each_batch_once(store, make):
    stream = store.stream("s", group_by="class", experiences=2, online=True, blur=0.2)
    shared, start = make(stream), threading.Barrier(4)

    def drain(_):
        start.wait()
        return list(map(rows_of, iter(lambda: next(shared, None), None)))

    with ThreadPoolExecutor(4) as pool:
        actual = [batch for part in pool.map(drain, range(4)) for batch in part]
    assert sorted(actual) == sorted(map(rows_of, make(stream)))
