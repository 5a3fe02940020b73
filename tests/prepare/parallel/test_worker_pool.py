"""The pool of workers keeps order, bounds its memory, and survives the death of a worker."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from stream_store import StreamStoreError
from stream_store.prepare.parallel.pool import WorkerPool, chunked
from stream_store.prepare.parallel.shared_results import MAX_MAPPED_FILES, ResultFiles, pack


def ramps():
    """Returns a function that is pickled whole, so that a worker need not import this module."""
    return lambda numbers: [np.arange(number % 7 * 1000 + 1) + number for number in numbers]


@pytest.mark.parametrize("workers", [None, 0, 2])
def test_results_keep_their_order_and_values_while_later_ones_arrive(workers):
    numbers = range(3 * MAX_MAPPED_FILES)
    with WorkerPool(workers) as pool:
        results = list(pool.map_items(ramps(), numbers, len(numbers), chunk_rows=2))
    for found, expected in zip(results, ramps()(numbers), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("workers", "rows", "in_processes"),
    [(None, 999, False), (None, 1000, True), (0, 1000, False), (1, 2, True)],
)
def test_processes_start_for_a_large_job_or_when_they_are_asked_for(workers, rows, in_processes):
    with WorkerPool(workers) as pool:
        process_ids = set(pool.map_items(lambda c: [os.getpid()] * len(c), range(rows), rows))
    assert (os.getpid() not in process_ids) == in_processes


def test_only_a_few_chunks_are_read_ahead():
    taken = []
    chunks = (taken.append(chunk) or chunk for chunk in chunked(range(1000), 1))
    with WorkerPool(2) as pool:
        for done, _ in enumerate(pool.map(ramps(), chunks, 1000), start=1):
            assert len(taken) - done <= 6
    assert len(taken) == 1000


def test_pixels_are_not_pickled_and_their_file_is_used_again(tmp_path):
    files, pixels = ResultFiles(tmp_path), np.full((64, 224, 224, 3), 7, np.uint8)
    path = files.reserve()
    packed = pack(list(pixels), path)
    assert len(packed.pickled) < 5000
    rows = files.unpack(packed, path)
    np.testing.assert_array_equal(rows, pixels)
    assert files.reserve() != path
    del rows
    assert files.reserve() == path


def test_the_chunk_of_a_dead_worker_is_done_again(tmp_path, warned):
    def dies_once(numbers):
        if 13 in numbers and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(9)
        return numbers

    with WorkerPool(2) as pool:
        assert list(pool.map_items(dies_once, range(60), 60, chunk_rows=3)) == list(range(60))
    assert "worker-died" in warned


def test_a_chunk_that_always_kills_its_worker_is_an_error():
    def always_dies(numbers):
        return os._exit(9) if 13 in numbers else numbers

    with WorkerPool(2) as pool, pytest.raises(StreamStoreError, match="died each time"):
        list(pool.map_items(always_dies, range(60), 60, chunk_rows=3))


WAITING_PARENT = """
import os, time
from stream_store.prepare.parallel.pool import WorkerPool

with WorkerPool(1) as pool:
    print(*pool.map_items(lambda _: [os.getpid()], [0], 1), flush=True)
    time.sleep(60)
"""


def is_running(process_id):
    try:
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_killed_parent_leaves_neither_workers_nor_files(tmp_path):
    program, environment = [sys.executable, "-c", WAITING_PARENT], {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(program, stdout=subprocess.PIPE, env=os.environ | environment) as parent:
        worker = int(parent.stdout.readline())
        assert is_running(worker)
        assert list(Path(tmp_path).glob("stream-store-*"))
        parent.kill()
    deadline = time.monotonic() + 30
    while is_running(worker) or list(Path(tmp_path).glob("stream-store-*")):
        assert time.monotonic() < deadline
        time.sleep(0.1)
