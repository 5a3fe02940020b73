"""A stream whose tasks are chosen by name notices when a set's names are corrected."""

import json

import pytest
from helpers import blobs

from stream_store import StreamStoreError, evaluate
from stream_store._util.seeding import digest

SORTED, REVERSED, MIXED = list("abcd"), list("dcba"), list("badc")


def stream_with(store, names, seed=0, order=SORTED):
    store.add("set", blobs(80), blobs(40, seed=1), class_names=names)
    return store.stream("set", seed, class_order=order, increments=1)


@pytest.mark.parametrize(
    ("before", "after"), [(SORTED, REVERSED), (REVERSED, SORTED), (REVERSED, MIXED)]
)
def test_locks_states_and_runs_do_not_outlive_the_names(store, tmp_path, warned, before, after):
    old = stream_with(store, before)
    old.save(tmp_path / "lock.json")
    state = old.batches(8).state_dict(2)
    evaluate([old, old.with_seed(1)], "ncm", folder=store.root)
    assert store.load(tmp_path / "lock.json").fingerprint == old.fingerprint
    old.batches(8).load_state_dict(state)

    new = stream_with(store, after)
    assert set(new[0].train.arrays()[1]) == {after.index("a")} != {before.index("a")}
    assert new.fingerprint != old.fingerprint
    with pytest.raises(StreamStoreError, match="renamed"):
        store.load(tmp_path / "lock.json")
    with pytest.raises(StreamStoreError, match="another stream"):
        new.batches(8).load_state_dict(state)
    warned.clear()
    evaluate(new, "ncm", folder=store.root)
    assert "outdated-runs" in warned


def test_an_order_of_labels_ignores_the_names(store):
    first, second = (stream_with(store, names, order=[3, 1, 2, 0]) for names in (SORTED, MIXED))
    assert first.fingerprint == second.fingerprint


def test_files_that_record_no_names_still_open(store, tmp_path):
    """Commit a29e766 hashed only these four keys, whatever the names were."""
    stream = stream_with(store, MIXED)
    lock = stream.describe()
    del lock["names"]
    lock["fingerprint"] = digest(
        {k: lock[k] for k in ("order_version", "seed", "recipe", "features")}
    )
    assert lock["fingerprint"] != stream.fingerprint
    (tmp_path / "lock.json").write_text(json.dumps(lock))
    batches = store.load(tmp_path / "lock.json").batches(8)
    batches.load_state_dict({"stream": lock["fingerprint"], "batch_size": 8, "batch": 5})
    assert next(batches)[0].tolist() == list(stream.batches(8))[5][0].tolist()
