"""Writes `second/`, except for `every_key.yaml`. It was run on commit a29e766.

Never run it on later code: the point of these files is that later code did not write them.
"""

import itertools
import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import readings
import second_inputs
import second_readings
import second_surface
from second_readings import BUILDS, FIXTURE, STREAMS
from write_fixture import rows

from stream_store import Store, StreamLoader, stages

# Attributes that have no leading underscore, but that the documentation does not offer to users.
UNDOCUMENTED = {
    *("columns", "inputs", "concepts", "begin", "finished", "given"),
    *("order_independent", "solving_options", "inner_learners", "needs_detector"),
    *("restarts_each_task", "upper_bound"),
}


def write_json(path, value):
    """Writes a line for each entry of each section, which keeps the file small and readable."""
    sections = []
    for section, entries in value.items():
        lines = [f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items()]
        sections.append(f" {json.dumps(section)}: {{\n" + ",\n".join(lines) + "\n }")
    path.write_text("{\n" + ",\n".join(sections) + "\n}\n")


def write_marked_set(store):
    """Stores `dated` with every feature one float32 step higher than the encoder gives.

    This simulates another machine's rounding. It lets a test tell a row that was reused from one
    that was encoded again.
    """

    def encode(self, inputs, advance=int):
        return np.nextafter(np.stack(inputs), np.float32(np.inf))

    with mock.patch("stream_store.prepare.encoders.weightless.Pixels.encode", encode):
        second_readings.build(store, "dated")


def write_feature_sets(store):
    def noisy_rows(count, seed):
        """The classes overlap, so that the scores differ between methods."""
        x, y = rows(count, (6,), seed)
        x += np.round(3 * np.random.default_rng(seed + 10).normal(size=x.shape))
        return x, y, np.resize(["art", "photo", "sketch"], count)

    animals = ["cat", "dog", "emu", "fox"]
    store.add("blobs", noisy_rows(96, 1), noisy_rows(48, 2), modality="vision", class_names=animals)
    store.add("narrow", rows(32, (4,), 3), class_names=["fox", "owl", "cat", "ant"], holdout=0.25)
    store.add("maps", rows(24, (3, 4, 4), 4), rows(8, (3, 4, 4), 5), modality="vision")
    second_readings.build(store, "prices")
    write_marked_set(store)
    shutil.rmtree(store.root / "features/.staging")


def write_streams(store):
    (store.root / "states").mkdir()
    for name in STREAMS:
        stream = second_readings.seeded_stream(store, name)
        stream.save(store.root / "streams" / name / "seed-3.json")
        loader = StreamLoader(stream, readings.BATCH)
        list(itertools.islice(loader, 150 if stream.endless else len(loader) * 2 // 3))
        (store.root / "states" / f"{name}.json").write_text(json.dumps(loader.state_dict()))


def write_comparison(store):
    comparison = second_readings.comparison(store, folder=store.root)
    assert not comparison["failures"], comparison["failures"]
    comparison.save(store.root / "paper")
    for lock in list(store.root.rglob("*.lock")):
        lock.unlink()


def write_plan(scratch):
    shutil.copy(FIXTURE / "every_key.yaml", scratch / "params.yaml")
    (scratch / "photos").mkdir()
    with chdir(scratch):
        stages.plan(Path("data"))
    shutil.copy(scratch / "pipeline/plan.yaml", FIXTURE / "every_key_plan.yaml")


def write_surface(scratch):
    listed = second_surface.listed(scratch)
    for name, members in listed["objects"].items():
        inherited = dir(dict) if name == "Comparison" else []
        for member in [*UNDOCUMENTED, *inherited]:
            members.pop(member, None)
    write_json(FIXTURE / "surface.json", listed)


def write_expected(store, scratch):
    rebuilt = Store(scratch / "data")
    for name in BUILDS:
        second_readings.build(rebuilt, name)
    expected = {
        "builds": {name: second_readings.built_set(rebuilt, name) for name in BUILDS},
        "features": {name: second_readings.built_set(store, name) for name in store},
        "streams": {name: second_readings.stream(readings.locked(store, name)) for name in STREAMS},
        "states": {name: second_readings.resumed_loaders(store, name) for name in STREAMS},
        "citations": second_readings.all_citations(store),
        "report": {"runs": second_readings.reported_runs(store, scratch)},
    }
    write_json(FIXTURE / "expected.json", expected)


def main():
    second_inputs.write_inputs(FIXTURE / "inputs")
    store = Store(FIXTURE / "store")
    write_feature_sets(store)
    write_streams(store)
    write_comparison(store)
    with tempfile.TemporaryDirectory() as scratch:
        write_expected(store, Path(scratch))
    for write in (write_plan, write_surface):
        with tempfile.TemporaryDirectory() as scratch:
            write(Path(scratch))


if __name__ == "__main__":
    main()
