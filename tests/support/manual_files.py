"""Writes tiny versions of the files and feature sets that the manual's examples name."""

import shutil

import numpy as np
from helpers import blobs
from PIL import Image
from sounds import as_file

from stream_store import Store

# The classes of each feature set that an example expects to have been built.
FEATURE_SETS = {
    "digits-vit": 10,
    "mnist5k-vit": 10,
    "generated-numbers-gpt2": 10,
    "mnist-pixels": 10,
    "banking77-minilm": 22,
    "banking77-gpt2": 22,
    "clinc150-minilm": 20,
    "cifar100-vit-in21k": 20,
}
SHORT_DEMO = """
recipes:
  demo:
    features: [digits-vit, mnist5k-vit, generated-numbers-gpt2]
    tasks: 4
    epochs: 8
    switch_probability: 0.5
"""


def write_all(folder):
    generator = np.random.default_rng(0)
    (folder / "params.yaml").write_text(SHORT_DEMO)
    write_features(Store(folder / "data"))
    write_images(folder, generator)
    write_clips(folder, generator)
    write_tables(folder, generator)


def write_features(store):
    for number, (name, classes) in enumerate(FEATURE_SETS.items()):
        train = blobs(10 * classes, 32, 2 * number, classes)
        test = blobs(6 * classes, 32, 2 * number + 1, classes)
        store.add(name, train, test)
    x, y = blobs(120, 32)
    store.add("pacs", (x, y, ["photo", "art", "cartoon"] * 40))


def write_images(folder, generator):
    def images(pattern, *levels, count=5):
        """Fills each combination of the levels' folders, and returns the files."""
        paths = []
        for index in np.ndindex(*map(len, levels), count):
            names = [level[i] for level, i in zip(levels, index, strict=False)]
            path = folder / pattern.format(*names) / f"{len(paths)}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(generator.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
            paths.append(path)
        return paths

    images("photos/birds/{}", ["robin", "wren", "crow", "owl"], count=8)
    images("photos/pets/{}", ["cat", "dog"])
    images("slides/{}/{}", ["benign", "malignant"], ["40X", "100X", "200X"])
    images("core50_128x128/{}/{}", ["s1", "s2", "s3", "s7", "s10"], ["o1", "o2"], count=1)
    images("imagenet-r/{}/{}", ["train", "test"], [f"n{n:02}" for n in range(20)], count=2)
    shutil.make_archive(folder / "imagenet-r", "zip", folder, "imagenet-r")
    scans = images("scans", count=20)
    rows = [(path.name, "ab"[n % 2], f"p{n // 2}") for n, path in enumerate(scans)]
    write_csv(folder / "scans/metadata.csv", "file_name,label,patient", rows)


def write_clips(folder, generator):
    for table, header, test_fold in [
        ("ESC-50/meta/esc50.csv", "filename,fold,category,src_file", 5),
        ("UrbanSound8K/metadata/UrbanSound8K.csv", "slice_file_name,fold,class,fsID", 10),
    ]:
        audio = (folder / table).parents[1] / "audio"
        audio.mkdir(parents=True)
        rows = [(f"{n}.wav", test_fold - n // 2, ["dog", "rain"][n % 2], 100 + n) for n in range(6)]
        for name, *_ in rows:
            (audio / name).write_bytes(as_file(generator.uniform(-0.5, 0.5, 1600)))
        write_csv(folder / table, header, rows)


def write_tables(folder, generator):
    texts = [(f"text number {n}", 1 + n % 2) for n in range(20)]
    write_csv(folder / "export.csv", "Your comment,Stars", texts)
    write_csv(folder / "queries.csv", "text,label", texts)
    values = generator.random(60).round(3)
    penguins = [("ab"[n % 2], value if n else "NA") for n, value in enumerate(values)]
    write_csv(folder / "penguins.csv", "species,mass", penguins)
    days = np.datetime64("2024-01-01") + np.arange(60)
    write_csv(folder / "prices.csv", "date,demand,label", zip(days, values, "ab" * 30, strict=True))


def write_csv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
