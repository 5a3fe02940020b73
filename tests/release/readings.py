"""What a store must give, read through the public interface alone."""

import csv
import hashlib
import itertools
import json

import numpy as np

from stream_store import detectors, record, write_report

BATCH = 8
SHORT = {"permutations": 2, "rotations": 1, "switch_probability": 0.5}
WATCHED = {"permutations": 3, "rotations": 0, "epochs": 6, "switch_probability": 0.5}
RECORDED = ["loss", "gradient-norm"]
# One of each kind of stream: its feature sets, and its options.
STREAMS = {
    "vectors": (["images", "texts"], SHORT),
    "maps": (["maps"], SHORT),
    "plain": (["images"], {"permutations": 0, "rotations": 0}),
    "concepts": (["images", "texts"], SHORT | {"concepts": "halves"}),
    "classes": (["images"], {"group_by": "class", "experiences": 2}),
    "relabelled": (["images"], {"group_by": "class", "experiences": 2, "relabel": True}),
    "domains": (["domains"], {"group_by": "domain", "shuffle": False, "permutations": 1}),
    "rounds": (["maps"], SHORT | {"tasks": 8}),
    "endless": (["images"], SHORT | {"endless": True}),
    "blurred": (["images", "texts"], SHORT | {"blur": 0.5, "repeats": 2, "online": True}),
    "carved": (["domains"], SHORT | {"validation": 0.25, "imbalance": 3}),
    "angles": (["maps"], {"angles": [30, -100], "drift": 0.5}),
    "transfer": (["images"], {"transfer": [0.8, 0.6]}),
    "transfer-range": (["images"], {"transfer_range": [0.6, 0.8], "tasks": 4}),
}


def digest(*arrays):
    content = hashlib.sha256()
    for array in (each for each in arrays if each is not None):
        content.update(f"{array.dtype} {array.shape}".encode() + array.tobytes())
    return content.hexdigest()[:16]


def batches_digest(batches):
    return digest(*itertools.chain.from_iterable(itertools.islice(batches, 500)))


def split_digest(split):
    return split and digest(*split.arrays(), split.labels(), split.row_ids(), split.domains())


def feature_set(store, name):
    features = store[name]
    attributes = ("modality", "shape", "class_names", "domain_names", "provenance", "fingerprint")
    return {attribute: getattr(features, attribute) for attribute in attributes} | {
        "train": split_digest(features.train),
        "test": split_digest(features.test),
        "problems": features.verify(),
    }


def stream(opened):
    tasks = opened[:12]
    batches = opened.batches(BATCH)
    truths = [batches.truth() for _ in itertools.islice(batches, 500)]
    return {
        "fingerprint": opened.fingerprint,
        "shape": opened.shape,
        "num_classes": opened.num_classes,
        "angles": opened.angles,
        "transfers": opened.transfers,
        "tasks": [f"{task.name} {task.gap} {task.visit}" for task in tasks],
        "rows": [split_digest(s) for t in tasks[:3] for s in (t.train, t.validation, t.test)],
        "task-wise": batches_digest(b for t in tasks for b in t.train.batches(BATCH, epoch=1)),
        "task-free": batches_digest(opened.batches(BATCH)),
        "truth": digest(*(a for t in truths for a in (t.tasks, t.row_ids, t.domains, t.angles))),
    }


def locked(store, name):
    return store.load(store.root / "streams" / name / "seed-3.json")


def resumed(store, name):
    batches = locked(store, name).batches(BATCH, rank=1, world_size=2)
    batches.load_state_dict(json.loads((store.root / "states" / f"{name}.json").read_text()))
    return batches_digest(batches)


def runs(store, scratch):
    """The report's table, by stream and method."""
    table = write_report(store, scratch / "report.html", store.stream("domains", **WATCHED))[-1]
    rows = csv.DictReader(table.read_text(encoding="utf-8").splitlines())
    return {f"{row['Stream']}: {row['Method']}": list(row.values())[2:] for row in rows}


def recording(store):
    return record(
        store.stream("domains", 9, **WATCHED), RECORDED, batch_size=BATCH, folder=store.root
    )


def statistics(store):
    found = recording(store)
    values = digest(*(found.statistics[name] for name in RECORDED))
    return {"values": values, "boundaries": found.boundaries, "gaps": found.gaps}


def detector(store, name):
    loaded, batches = detectors.load(store.root / f"{name}.safetensors"), recording(store)
    return {
        "threshold": loaded.threshold,
        "tuned_on": loaded.tuned_on,
        "alarms": np.flatnonzero([loaded.update(each) for each in batches]).tolist(),
    }


def export(path):
    import h5py

    found = {}

    def add(name, node):
        attributes = {key: str(value) for key, value in node.attrs.items()}
        found[name] = attributes if isinstance(node, h5py.Group) else digest(np.array(node[()]))

    with h5py.File(path, "r") as file:
        add("/", file)
        file["tasks"].visititems(add)
        found["lock"] = json.loads(file["lock"][()])
    return found
