"""Writes feature sets with chosen provenance and columns, as an extraction would."""

import shutil

import numpy as np

from stream_store.store.writer import Shard, SplitContent, padded, write_group

ROWS = {"train": 60, "test": 21}
SOURCE = {"dataset": "pets", "credit": "Parkhi et al.", "origin": "a mirror"}


def write_set(
    store, name, width=4, layers=None, *, blocks=12, shard_rows=8, rows=ROWS, x=None, **changes
):
    """Stores random features, `width` columns a layer, and returns them by split.

    All sets have the same rows, except for `changes`. A column's change is a function of the
    positions of the rows, or None for no such column.
    """
    encoder = {"kind": "test", "model": f"models/{name}"} | changes.pop("encoder", {})
    if layers:
        encoder |= {"layers": list(layers), "blocks": blocks}
    manifest = {
        "modality": "vision",
        "class_names": {0: "cat", 1: "dog", 2: "emu", 3: "fox"},
        "domain_names": {0: "day", 1: "dusk", 2: "night"},
        "provenance": {"source": changes.pop("source", SOURCE), "encoder": encoder},
    }
    manifest |= {key: changes.pop(key) for key in manifest.keys() & changes.keys()}
    columns = {
        "y": lambda n: n % 4,
        "row_id": lambda n: 2 * n,
        "domain": lambda n: n % 3,
        "time": lambda n: n * 7 % 10,
    } | changes
    shape = width if isinstance(width, tuple) else (width * len(layers or [0]),)
    generator, features, splits = np.random.default_rng(list(name.encode())), {}, {}
    for split, count in rows.items():
        own = {key: make(np.arange(count)) for key, make in columns.items() if make}
        values = generator.standard_normal((count, *shape), np.float32)
        values[:, ::2] += (own["y"] % 4).reshape(-1, *[1] * len(shape))  # so that it can be learnt
        features[split] = values = values if x is None else np.ascontiguousarray(x[split])
        starts = range(0, count, shard_rows)
        shards = [Shard(padded(values[i : i + shard_rows], shard_rows)) for i in starts]
        splits[split] = SplitContent(shards, **own)
    folder = store.root / "features" / f"{name}.zarr"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_group(folder, splits, shape=features["train"].shape[1:], **manifest)
    return features


def sliced(features, stored, wanted):
    """The columns of the `wanted` blocks, cut out with plain numpy."""
    return {
        split: np.hstack([np.hsplit(x, len(stored))[stored.index(block)] for block in wanted])
        for split, x in features.items()
    }


def joined(*sets):
    return {split: np.hstack([features[split] for features in sets]) for split in sets[0]}
