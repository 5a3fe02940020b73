"""Writes `format1/` and `surface.json`. It was run once, on commit a7577d6.

Never run it on later code: the point of these files is that later code did not write them.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import readings
import surface

from stream_store import Store, detectors, evaluate
from stream_store.commands import app

HERE = Path(__file__).parent
FIXTURE = HERE / "format1"


def command(*arguments):
    app([str(each) for each in arguments], standalone_mode=False)


def rows(count, shape, seed):
    """Four Gaussian classes, rounded so that the files compress."""
    centres = np.random.default_rng(0).normal(size=(4, *shape))
    y = np.arange(count) % 4
    return np.round(4 * (centres[y] + np.random.default_rng(seed).normal(size=(count, *shape)))), y


def write_feature_sets(store):
    animals = ["cat", "dog", "émeu", "fox"]
    store.add(
        "images", rows(60, (12,), 1), rows(20, (12,), 2), modality="vision", class_names=animals
    )
    store.add("texts", rows(45, (12,), 3), modality="text")
    store.add("maps", rows(24, (3, 4, 4), 4), rows(8, (3, 4, 4), 5), modality="vision")
    train, test = rows(48, (12,), 6), rows(24, (12,), 7)
    places = np.array(["art", "photo", "sketch"])
    store.add("domains", (*train, np.resize(places, 48)), (*test, np.resize(places, 24)))
    command("extract", "moons", "--encoder", "raw", "--limit", 40, "--root", store.root)
    random = ("--features", "images", "--method", "random", "-k", 2)
    command("concepts", "halves", *random, "--root", store.root)
    shutil.rmtree(store.root / "features/.staging")


def write_streams(store):
    (store.root / "states").mkdir()
    for name, (features, options) in readings.STREAMS.items():
        stream = store.stream(features, 3, **options)
        stream.save(store.root / "streams" / name / "seed-3.json")
        batches = stream.batches(readings.BATCH)
        middle = 150 if stream.endless else len(batches) * 2 // 3
        (store.root / "states" / f"{name}.json").write_text(json.dumps(batches.state_dict(middle)))


def write_runs(store):
    recording = readings.recording(store)
    detectors.Z().fit([recording]).save(store.root / "z.safetensors")
    detectors.MetaSup(hidden=8).fit([recording]).save(store.root / "metasup.safetensors")
    streams = [store.stream("domains", seed, **readings.WATCHED) for seed in (0, 1)]
    evaluate(streams, "slda", learner_options={"shrinkage": 0.5}, folder=store.root)
    evaluate(streams, "sgd", store.root / "z.safetensors", batch_size=8, folder=store.root)
    evaluate(streams[0], "cd-imm", whole_tasks=True, folder=store.root)
    evaluate(streams[0], "isolated", folder=store.root)
    carved = store.stream("domains", validation=0.25, **readings.WATCHED)
    evaluate(carved, "ncm", split="validation", folder=store.root)


def main():
    store = Store(FIXTURE / "store")
    write_feature_sets(store)
    write_streams(store)
    write_runs(store)
    lock, export = store.root / "streams/carved/seed-3.json", store.root / "carved.h5"
    command("export", lock, "--output", export, "--root", store.root)
    command("init", FIXTURE / "project")
    shutil.rmtree(FIXTURE / "project/.dvc")  # DVC's own files
    with tempfile.TemporaryDirectory() as scratch:
        expected = {
            "features": {name: readings.feature_set(store, name) for name in store},
            "streams": {n: readings.stream(readings.locked(store, n)) for n in readings.STREAMS},
            "states": {name: readings.resumed(store, name) for name in readings.STREAMS},
            "runs": readings.runs(store, Path(scratch)),
            "statistics": readings.statistics(store),
            "detectors": {name: readings.detector(store, name) for name in ("z", "metasup")},
            "export": readings.export(export),
        }
        (FIXTURE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
        listed = surface.listed(Path(scratch))
        (HERE / "surface.json").write_text(json.dumps(listed, indent=1) + "\n")


if __name__ == "__main__":
    main()
