"""Batch n depends only on the stream and on n, whatever the rank and the batches read before."""

import itertools
import json
import os
import pickle
import sys
import tempfile
import tracemalloc

import numpy as np
import pytest
import torch
from helpers import random_rows, run
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, Subset

from stream_store import Store, StreamStoreError
from stream_store.streams.transforms.permutation import Permutation
from stream_store.streams.transforms.rotation import Rotation

SCENARIOS = st.fixed_dictionaries(
    {"permutations": st.integers(0, 2), "rotations": st.integers(0, 2)},
    optional={
        "tasks": st.integers(1, 9),
        "online": st.booleans(),
        "blur": st.sampled_from([0.3, 1]),
        "repeats": st.just(2),
        "imbalance": st.just(3),
        "validation": st.just(0.25),
        "group_by": st.just("class"),
    },
)


def as_lists(batches):
    return [np.column_stack([x, y]).tolist() for x, y in batches]


def flat(batches):
    return [row for batch in batches for row in batch]


@pytest.mark.slow
@given(SCENARIOS, st.sampled_from([4, 12, 64]), st.sampled_from([1, 2, 4]), st.floats(0, 0.9))
def test_any_scenario_resumes_anywhere_on_any_ranks(scenario, batch_size, world_size, share):
    with tempfile.TemporaryDirectory() as root:
        store = Store(root)
        for name, rows in (("a", 61), ("b", 40)):
            store.add(name, random_rows(rows, (9,), rows, classes=2), random_rows(5, (9,)))
        stream = store.stream("a,b", switch_probability=0.3, **scenario)
        whole = as_lists(stream.batches(batch_size))
        assert len(whole) == len(stream.batches(batch_size))

        done = int(share * (len(whole) - 1))
        interrupted = stream.batches(batch_size)
        list(itertools.islice(interrupted, done))
        state = json.loads(json.dumps(interrupted.state_dict()))
        stream.save(f"{root}/lock.json")
        reopened = Store(root).load(f"{root}/lock.json")
        ranks = [
            reopened.batches(batch_size, rank=r, world_size=world_size) for r in range(world_size)
        ]
        for rank in ranks:
            rank.load_state_dict(state)
        steps = list(zip(*map(as_lists, ranks), strict=True))
        assert all(map(all, steps))  # no rank is ever handed an empty batch
        assert flat(map(flat, steps)) == flat(whole[done:])


def test_resuming_reads_no_earlier_task(three_sets, monkeypatch):
    stream = three_sets.stream("a,c", endless=True)
    batches = stream.batches(8)
    state = batches.state_dict(100_000)
    expected = batches.truth(100_000)

    visited = []
    rows = type(stream._schedule).row_count
    monkeypatch.setattr(
        type(stream._schedule), "row_count", lambda *args: visited.append(args[1]) or rows(*args)
    )
    resumed = stream.batches(8)
    resumed.load_state_dict(state)
    _, y = next(resumed)
    assert set(visited) <= {0, *range(expected.task - 1, expected.task + 2)}
    np.testing.assert_array_equal(y, stream[expected.task].train.labels()[expected.row_ids])

    # The saved "landmark" only saves time. One with a wrong checksum is ignored.
    doubted = stream.batches(8)
    doubted.load_state_dict(state | {"landmark": [3, 17, state["landmark"][2]]})
    np.testing.assert_array_equal(next(doubted)[1], y)


def test_states_at_and_past_the_end(three_sets):
    batches, other = (three_sets.stream("a").batches(64) for _ in range(2))
    list(batches)
    other.load_state_dict(batches.state_dict())
    assert list(other) == []
    with pytest.raises(StreamStoreError, match="of only"):
        other.load_state_dict(batches.state_dict(len(batches) + 1))
    for state in (None, {}, batches.state_dict() | {"batch": -1}):
        with pytest.raises(StreamStoreError):
            other.load_state_dict(state)


def test_an_endless_stream_begins_as_the_plain_one_and_never_repeats(three_sets):
    endless = three_sets.stream("a,c", endless=True)
    assert endless[:20] == list(three_sets.stream("a,c"))
    assert endless[:205] == list(three_sets.stream("a,c", tasks=205))
    assert len({task.train[0][0].tobytes() for task in itertools.islice(endless, 1000)}) > 900
    assert len({task.name for task in endless[:1000]}) == 1000
    assert endless[10**12].index == 10**12
    with pytest.raises(TypeError, match="endless"):
        len(endless)
    with pytest.raises(IndexError, match="endless"):
        endless[-1]


@pytest.mark.parametrize("shape", [(768,), (4, 6, 6)])
def test_a_later_rotation_is_a_permutation_and_then_the_rotation(store, shape):
    x, y = random_rows(3, shape)
    store.add("s", (x, y), (x, y))
    task = store.stream("s", permutations=0, rotations=1, tasks=2)[1]
    expected = Rotation(task.transform.value)(Permutation(task.transform.base)(x))
    np.testing.assert_array_equal(task.test.arrays()[0], expected)


def test_memory_stays_flat_over_many_tasks(three_sets):
    batches = three_sets.stream("a,c", endless=True, online=True).batches(80)
    tracemalloc.start()
    sizes = []
    for _ in range(2):
        for _ in itertools.islice(batches, 500):
            pass
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] < sizes[0] + 50_000


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_keep_the_order_after_the_parent_has_read(three_sets, context):
    stream = three_sets.stream("a,c", tasks=3, blur=0.5, switch_probability=0.5)
    options = {"num_workers": 2, "multiprocessing_context": context}
    expected = as_lists(stream.batches(8, rank=1, world_size=2))
    batches = stream.batches(8, rank=1, world_size=2)
    next(batches)
    assert as_lists(DataLoader(batches, batch_size=None, **options)) == expected[1:]
    assert as_lists(DataLoader(batches, batch_size=None)) == expected[1:]

    split = stream[0].train
    assert flat(as_lists(DataLoader(split, 8, **options))) == flat(as_lists([split.arrays()]))
    epoch = pickle.loads(pickle.dumps(split.batches(8)))
    assert as_lists(DataLoader(epoch, batch_size=None)) == as_lists(split.batches(8))


def test_fetched_batches_work_with_any_collation(three_sets):
    first, second = (task.train for task in three_sets.stream("a")[:2])
    expected = as_lists([first.arrays()])[0]
    x, y = next(iter(DataLoader(first, 4)))
    assert (x.dtype, y.dtype) == (torch.float32, torch.int64)
    assert as_lists(DataLoader(Subset(first, [5, 2]), 2)) == [[expected[5], expected[2]]]
    assert as_lists(DataLoader(ConcatDataset([first, second]), 3))[0] == expected[:3]
    odd = DataLoader(first, 4, collate_fn=lambda rows: torch.utils.data.default_collate(rows[1::2]))
    assert as_lists(odd)[0] == [expected[1], expected[3]]

    def sorting(rows):
        rows.sort(key=lambda row: -row[1])
        return torch.utils.data.default_collate(rows)

    assert as_lists(DataLoader(first, 4, collate_fn=sorting))[0] == expected[3::-1]
    doubled = DataLoader(
        first, 2, collate_fn=lambda rows: torch.utils.data.default_collate(rows * 2)
    )
    assert as_lists(doubled)[0] == expected[:2] * 2


@pytest.mark.parametrize("rows", [3, 64, 65, 67, 70])
def test_task_wise_ranks_step_together_and_see_each_row_once(store, rows):
    data = np.arange(rows)[:, None], np.arange(rows)
    store.add("s", data, data)
    (task,) = store.stream("s", permutations=0, rotations=0)
    for split in (task.test, task.train)[: 1 + (rows >= 4)]:
        ranks = [as_lists(split.batches(32, rank=rank, world_size=4)) for rank in range(4)]
        steps = zip(*filter(None, ranks), strict=True)
        assert flat(map(flat, steps)) == flat(as_lists(split.batches(32)))
        assert split is task.test or all(ranks)
    if rows < 4:
        with pytest.raises(StreamStoreError, match="cannot feed 4 ranks"):
            task.train.batches(32, world_size=4)


TRAINING = """
import json, sys, torch, torch.distributed as dist
from stream_store import Store

dist.init_process_group("gloo")
place = {"rank": dist.get_rank(), "world_size": dist.get_world_size()}
stream = Store("data").stream("a,c", tasks=3, online=True)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(24, 1))
seen = {"train": [], "test": []}
for x, y in stream.batches(16, device="cpu", **place):
    model(x).sum().backward()  # would hang if one rank took a step more
    seen["train"].append(y.tolist())
for _, y in stream[0].test.batches(16, **place):
    seen["test"] += y.tolist()
with open(f"seen-{place['rank']}.json", "w") as file:
    json.dump(seen, file)
dist.destroy_process_group()
"""


@pytest.mark.e2e
def test_two_real_processes_train_together(three_sets, tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    local = (
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    )
    run(tmp_path, "torchrun", "--nproc-per-node", 2, *local, "train.py", environment=loopback)
    first, second = (json.loads((tmp_path / f"seen-{rank}.json").read_text()) for rank in (0, 1))
    stream = three_sets.stream("a,c", tasks=3, online=True)
    together = [a + b for a, b in zip(first["train"], second["train"], strict=True)]
    assert together == [y.tolist() for _, y in stream.batches(16)]
    assert sorted(first["test"] + second["test"]) == stream[0].test.labels().tolist()


def test_reading_writes_nothing(three_sets):
    def snapshot():
        return {path: path.stat().st_mtime_ns for path in three_sets.root.parent.rglob("*")}

    before = snapshot()
    for path in before:
        path.chmod(0o555 if path.is_dir() else 0o444)
    try:
        assert list(Store(three_sets.root).stream("a,c", tasks=2).batches(64))
        assert snapshot() == before
    finally:
        for path in before:
            os.chmod(path, 0o755)  # noqa: PTH101


def test_a_last_lone_row_is_neither_replayed_nor_lost_when_ranks_change(store):
    store.add("s", random_rows(97), random_rows(5))
    stream = store.stream("s", online=True, permutations=1, rotations=0)
    paired, alone = stream.batches(12, world_size=2), stream.batches(12)
    assert (len(list(paired)), len(alone)) == (8, 9)
    alone.load_state_dict(paired.state_dict())
    assert list(alone) == []
    with pytest.raises(StreamStoreError, match="1 training rows cannot feed 2 ranks"):
        paired.load_state_dict(alone.state_dict(8))
