"""A seed must always give the same stream. Never update these digests: fix the code."""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from stream_store import Store
from stream_store.store import writer

GOLDEN = json.loads((Path(__file__).parent / "golden.json").read_text())


def counting(rows, shape):
    x = np.arange(rows * np.prod(shape)).reshape(rows, *shape) % 8191 + 1
    return x, np.arange(rows) % 7


def digest(batches):
    content = hashlib.sha256()
    for x, y in batches:
        content.update(x.tobytes() + y.tobytes())
    return content.hexdigest()[:16]


def digests(root):
    store = Store(root)
    store.add("image", counting(150, (768,)), counting(20, (768,)), modality="vision")
    store.add("text", counting(90, (768,)), counting(10, (768,)), modality="text")
    store.add("maps", counting(40, (8, 16, 16)), counting(10, (8, 16, 16)), modality="vision")
    store.add("large", counting(300_000, (2,)), counting(10, (2,)), modality="text")
    streams = {
        "vectors, seed 0": store.stream(["image", "text"], seed=0),
        "vectors, seed 1": store.stream(["image", "text"], seed=1),
        "maps": store.stream(["maps"], seed=2),
        "several windows": store.stream(["large"], seed=3, permutations=1, rotations=0),
        "later rounds": store.stream(["maps"], seed=4, permutations=1, rotations=1, tasks=7),
        "groups": store.stream(["image"], seed=5, group_by="class", experiences=3, relabel=True),
        "turns": store.stream(["image"], seed=7, angles=[33.3, 90, -200], drift=0.5),
        "turned maps": store.stream(["maps"], seed=8, angles=[71]),
        "scenarios": store.stream(
            ["image", "text"],
            6,
            tasks=45,
            blur=0.5,
            repeats=2,
            imbalance=5,
            validation=0.2,
            online=True,
        ),
    }
    return {
        name: {
            "fingerprint": stream.fingerprint[:16],
            "names": hashlib.sha256(" ".join(t.name for t in stream).encode()).hexdigest()[:16],
            "task-wise": digest(b for task in stream for b in task.train.batches(64, epoch=1)),
            "task-free": digest(stream.batches(32)),
        }
        for name, stream in streams.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize(("hash_seed", "shard_bytes"), [("1", 1 << 22), ("2", 20_000)])
def test_order_is_pinned_across_processes_and_shard_sizes(tmp_path, hash_seed, shard_bytes):
    from helpers import run  # The subprocess runs this file, and cannot import the helpers.

    environment = {"PYTHONHASHSEED": hash_seed}
    output = run(tmp_path, sys.executable, __file__, shard_bytes, environment=environment)
    assert json.loads(output) == GOLDEN


if __name__ == "__main__":
    writer.SHARD_BYTES = int(sys.argv[1])
    print(json.dumps(digests("data"), indent=2))
