"""What the features added by commit a29e766 must give, read through the public interface alone.

Nothing here reads the wording of a message or the hash of a method's code, since both may change.
"""

import csv
import json
import math
import re
from contextlib import chdir
from pathlib import Path

import readings
import zarr

from stream_store import StreamLoader, cite, compare, write_report

FIXTURE = Path(__file__).with_name("second")
PIXELS = {"encoder": "pixels"}
# The arguments of `Store.build`. Paths are relative to the fixture's `inputs` folder.
BUILDS = {
    "classes": PIXELS | {"data": "classes"},
    "classes-holdout": PIXELS | {"data": "classes", "holdout": 0.4},
    "classes-limit": PIXELS | {"data": "classes", "holdout": 0.4, "limit": 5},
    "splits": PIXELS | {"data": "splits"},
    "splits-limit": PIXELS | {"data": "splits", "limit": 4},
    "zip": PIXELS | {"data": "classes.zip"},
    "tar": PIXELS | {"data": "splits.tar.gz"},
    "modes": PIXELS | {"data": "modes", "holdout": 0},
    "damaged": PIXELS | {"data": "damaged", "skip_unreadable": True},
    "dated": PIXELS | {"data": "dated", "time_column": "date", "domain_column": "place"},
    "digits": PIXELS | {"dataset": "digits", "limit": 10},
    "stripes": PIXELS | {"data": "user_classes:Stripes", "source_options": {"count": 12}},
    "clips": {"data": "clips", "encoder": "user_classes:FirstSamples", "skip_unreadable": True},
    "texts": {
        "data": "texts.csv",
        "encoder": "user_classes:LetterCounts",
        "encoder_options": {"letters": "abé"},
    },
    "prices": {
        "data": "prices.csv",
        "encoder": "raw",
        "time_column": "date",
        "date_order": "dmy",
        "holdout": 0,
    },
}
# One of each new kind of stream: its feature sets, and its options.
STREAMS = {
    "columns": (["blobs"], readings.SHORT | {"standardise": "columns"}),
    "whitened": (["blobs"], readings.SHORT | {"standardise": "whiten"}),
    "whitened-maps": (["maps"], readings.SHORT | {"standardise": "whiten"}),
    "endless": (["blobs"], readings.SHORT | {"standardise": "columns", "endless": True}),
    "class-order": (["blobs"], {"class_order": 1993, "increments": [2, 1]}),
    "named-order": (["blobs"], {"class_order": ["fox", "cat", "emu", "dog"], "increments": 2}),
    "increments": (["blobs"], {"increments": 2, "shuffle": True}),
    "si-blurry": (["blobs"], {"si_blurry": [0.5, 0.25], "experiences": 2}),
    "domain-order": (["blobs"], {"domain_order": ["sketch", "art"]}),
    "by-name": (["blobs", "narrow"], readings.SHORT | {"labels": "by-name", "pad": True}),
    "disjoint": (["blobs", "narrow"], readings.SHORT | {"labels": "disjoint", "pad": True}),
    "ordered": (["prices"], {"ordered": True, "experiences": 3}),
    "ordered-with-tests": (["dated"], {"ordered": True, "experiences": 2}),
    "source-order": (["blobs"], {"ordered": True}),
}
INCREMENTAL = ["class-order", "si-blurry"]
# Networks are left out, because their training amplifies differences in rounding between machines.
METHODS = {
    "Means": "ncm",
    "LDA": {
        "learner": "slda",
        "grid": {"shrinkage": [0.9, 0.001]},
        "choose_by": "auc",
        "streams": INCREMENTAL,
    },
    "FeCAM": {"learner": "fecam", "streams": ["class-order"], "whole_batches": True},
    "Routed": {"learner": "routed", "streams": ["columns"], "batch_size": 64},
    "Heads": {"learner": "isolated-head", "streams": ["columns"]},
}
COMPARED = [*INCREMENTAL, "columns", "ordered"]
# These describe how a run was computed, and not what it found.
INCIDENTAL_KEYS = ("seconds", "code", "bytes", "scoring", "same_as_seed", "caveats")


def differences(released, now, where="value"):
    """Lists each released value that is missing or has changed. A dict may gain keys."""
    if isinstance(released, dict) and isinstance(now, dict):
        found = [f"{where} lost {key}" for key in released if key not in now]
        for key in released.keys() & now.keys():
            found += differences(released[key], now[key], f"{where}.{key}")
        return found
    if isinstance(released, list) and isinstance(now, list | tuple) and len(released) == len(now):
        found = []
        for index, (old, new) in enumerate(zip(released, now, strict=True)):
            found += differences(old, new, f"{where}[{index}]")
        return found
    if isinstance(released, float) and isinstance(now, int | float):
        is_equal = math.isclose(released, now, abs_tol=1e-6)
    else:
        is_equal = released == now
    return [] if is_equal else [f"{where} was {released!r}, and is now {now!r}"]


def as_json(value):
    return json.loads(json.dumps(value))


def without_incidental_keys(value):
    if isinstance(value, list):
        return [without_incidental_keys(each) for each in value]
    if isinstance(value, dict):
        kept = [key for key in value if not key.startswith(INCIDENTAL_KEYS)]
        return {key: without_incidental_keys(value[key]) for key in kept}
    return value


def build(store, name, inputs=FIXTURE / "inputs"):
    with chdir(inputs):
        return store.build(name, **BUILDS[name])


def input_hashes(store, name, split):
    """Each row's hash in hexadecimal, read with plain Zarr as the store's format describes."""
    group = zarr.open_group(store.root / "features" / f"{name}.zarr" / split, mode="r")
    if "input_hash" not in group:
        return None
    return [row.tobytes().hex() for row in group["input_hash"][:]]


def built_set(store, name):
    """The rows of a feature set, and the parts of its provenance that identify its source."""
    features = store[name]
    source = features.provenance["source"]
    found = {
        "fingerprint": features.fingerprint,
        "modality": features.modality,
        "class_names": list(features.class_names.items()),
        "domain_names": list(features.domain_names.items()),
        "source": {key: source.get(key) for key in ("sha256", "rows_hash", "rows", "limit")},
        "skipped": [each["row"] for each in source.get("skipped", [])],
    }
    for split_name, split in (("train", features.train), ("test", features.test)):
        times = split.times()
        found[split_name] = {
            "features": readings.digest(split.arrays()[0]),
            "labels": split.labels().tolist(),
            "row_ids": split.row_ids().tolist(),
            "times": None if times is None else times.tolist(),
            "input_hashes": input_hashes(store, name, split_name),
        }
    return as_json(found)


def seeded_stream(store, name, seed=3):
    features, options = STREAMS[name]
    return store.stream(features, seed, **options)


def stream(opened):
    found, tasks = readings.stream(opened), opened[:12]
    added = {
        "rows": [digest or None for digest in found["rows"]],  # an empty split has no digest
        "ordered": opened.ordered,
        "class_incremental": opened.class_incremental,
        "unused_rows": opened.unused_rows,
        "classes": [task.classes for task in tasks],
        "stored_labels": readings.digest(*(task.train.stored_labels() for task in tasks)),
    }
    return as_json(found | added)


def loader_digest(loader):
    return readings.batches_digest((x.numpy(), y.numpy()) for x, y in loader)


def resumed_loaders(store, name):
    """The batches that follow a stored state, for one process and for the second of two."""
    state = json.loads((store.root / "states" / f"{name}.json").read_text())
    found = []
    for place in ({}, {"rank": 1, "world_size": 2}):
        loader = StreamLoader(readings.locked(store, name), readings.BATCH, **place)
        loader.load_state_dict(state)
        found.append(loader_digest(loader))
    return found


def comparison(store, **options):
    streams = {name: seeded_stream(store, name) for name in COMPARED}
    protocol = {"batch_size": readings.BATCH, "test_every": 32, "checkpoints": 3}
    return compare(streams, METHODS, seeds=[0, 1], **protocol, **options)


def csv_rows(path):
    def parsed(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    return [{column: parsed(cell) for column, cell in row.items()} for row in rows]


def tables(folder):
    """The values in the files that `Comparison.save` wrote, without their captions and notes."""
    found = {name: csv_rows(folder / name) for name in ("table.csv", "runs.csv")}
    for name in ("table.md", "table.tex"):
        text = (folder / name).read_text(encoding="utf-8")
        found[name] = re.findall(r"(\d+\.\d) (?:±|\S*pm\S*) ?(\d+\.\d)", text)
    found["table.tex"].sort()  # Their order depends on how many columns fit into one float.
    return as_json(found)


def reported_runs(store, scratch):
    """The numbers in each row of the report's table of stored runs."""
    table = write_report(store, scratch / "report.html", seeded_stream(store, "increments"))[-1]
    rows = [[cell for cell in row.values() if isinstance(cell, float)] for row in csv_rows(table)]
    return sorted(rows)


def citations(store, *used):
    """For each section, its number of references and the titles that they quote."""
    return {
        section: {"count": len(lines), "titles": sorted(re.findall(r'"(.+?)"', " ".join(lines)))}
        for section, lines in cite(store, *used).items()
    }


def all_citations(store):
    return {
        "folder": citations(store, store.root / "paper"),
        "file": citations(store, store.root / "paper/comparison.json"),
        "runs": citations(store, *sorted(store.root.glob("runs/blobs/fecam-*"))),
        "stream": citations(store, readings.locked(store, "si-blurry")),
    }
