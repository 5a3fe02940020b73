"""Generated feature sets, for benchmarks that need no real features."""

import dataclasses

import numpy as np
from projects import write_params

from stream_store import Store

# Internal: only a real model's build can otherwise mark a set as holding layers.
from stream_store.store.manifest import Manifest

TINY_WIDTH, TINY_CLASSES = 16, 4


def add_blobs(store, name, classes, train, test, width, spread):
    """Adds Gaussian classes. `train` and `test` are the numbers of rows in each class."""
    generator = np.random.default_rng(0)
    centres = generator.standard_normal((classes, width), np.float32)

    def rows(count):
        y = generator.permutation(np.repeat(np.arange(classes), count))
        return centres[y] + spread * generator.standard_normal((len(y), width), np.float32), y

    store.add(name, rows(train), rows(test))


def add_noise(store, name, rows, width, sorted_by_class=False):
    """Adds uniform noise with ten classes, without holding all the rows in memory.

    By default the classes alternate, which is the worst order for a task of one class. Rows that
    are sorted by class are the worst order for a shuffle.
    """
    values = np.random.default_rng(0).random(rows + width, np.float32)
    x = np.lib.stride_tricks.sliding_window_view(values, width)[:rows]
    y = np.arange(rows) * 10 // rows if sorted_by_class else np.arange(rows) % 10
    return store.add(name, (x, y), (x[:10], np.arange(10)))


def declare_layers(features, count):
    """Records in a set's manifest that its columns are the features of `count` layers."""
    manifest = Manifest.read(features.path)
    encoder = {"encoder": {"layers": list(range(count)), "blocks": count}}
    dataclasses.replace(manifest, provenance=manifest.provenance | encoder).write(features.path)


def tiny_store(folder, sets, recipes):
    """Returns a store of very small sets, which stands in for one that recipes.py builds.

    Args:
        folder: The project's folder.
        sets: The name of each set, with its `rows`, `shape` or `modality` if they are unusual.
        recipes: The recipes of the project's `params.yaml`.
    """
    write_params(folder, {"streams": [], "recipes": recipes})
    store = Store(folder / "data")
    for name, options in sets.items():
        _add_tiny_set(store, name, **options)
    return store


def _add_tiny_set(store, name, rows=256, shape=(TINY_WIDTH,), modality="vision"):
    """Adds Gaussian classes, each of which has two domains."""
    generator = np.random.default_rng(list(name.encode()))
    centres = generator.standard_normal((TINY_CLASSES, *shape))
    domain_offsets = 0.5 * generator.standard_normal((2 * TINY_CLASSES, *shape))

    def split(count):
        domains = np.arange(count) % len(domain_offsets)
        y = domains % TINY_CLASSES
        noise = 0.5 * generator.standard_normal((count, *shape))
        return centres[y] + domain_offsets[domains] + noise, y, domains

    names = [f"class {label}" for label in range(TINY_CLASSES)]
    store.add(name, split(rows), split(min(rows, 32)), modality=modality, class_names=names)
