"""Reads CIFAR-10 without the package, and writes tiny stand-ins for the datasets of a mirror."""

import csv
import gzip
import io
import json
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import wavfile

CIFAR10 = "cifar10/cifar-10-python.tar.gz"
IMDB = "imdb/aclImdb_v1.tar.gz"
PACS = "domainnet_standin_pacs"  # This folder holds PACS in the layout of DomainNet.


class _NumpyOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if name not in ("_reconstruct", "ndarray", "dtype") or not module.startswith("numpy"):
            raise pickle.UnpicklingError(f"{module}.{name}")
        return super().find_class(module, name)


def read_cifar10(mirror):
    """Yields the images and labels of the training split, and then those of the test split."""
    with tarfile.open(mirror / CIFAR10) as archive:
        batches = {
            Path(member.name).name: _NumpyOnly(
                archive.extractfile(member), encoding="latin1"
            ).load()
            for member in archive
            if "_batch" in Path(member.name).name
        }
    for prefix in ("data", "test"):
        chosen = [batches[name] for name in sorted(batches) if name.startswith(prefix)]
        pixels = np.concatenate([batch["data"] for batch in chosen])
        labels = [label for batch in chosen for label in batch["labels"]]
        yield pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels


def noise_wav(generator, samples, rate=16_000):
    """Returns the bytes of a WAV file of noise."""
    wavfile.write(content := io.BytesIO(), rate, generator.integers(-999, 999, samples, np.int16))
    return content.getvalue()


def write_tiny_mirror(bench):
    """In a tiny run, writes a few generated rows in each dataset's format, and sets `--mirror`."""
    if not bench.tiny:
        return
    mirror = bench.arguments.mirror = bench.folder / "mirror"
    generator = np.random.default_rng(0)
    _write_cifar10(mirror, generator)
    _write_pacs(mirror, generator)
    _write_reviews(mirror, generator)
    _write_intents(mirror / "banking77", "category", 22, generator)
    for name in ("banking", "hwu"):
        _write_intents(mirror / "klda_splits" / name, "label", 3, generator)
    clips = {
        f"recordings/{digit}_speaker_{take}.wav": noise_wav(generator, 800, 8000)
        for digit in range(10)
        for take in (0, 5)
    }
    _write_zip(mirror / "fsdd/free-spoken-digit-dataset.zip", clips)
    prices = [(*generator.random(2), number // 5 % 2) for number in range(40)]
    _write_csv(mirror / "electricity/elec.csv", [("price", "demand", "class"), *prices])


def _write_cifar10(mirror, generator):
    batches = {"batches.meta": {"label_names": ["cat", "dog"]}}
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        pixels = generator.integers(256, size=(4, 3072), dtype=np.uint8)
        batches[name] = {"data": pixels, "labels": [0, 1, 0, 1]}
    _write_tar(mirror / CIFAR10, {name: pickle.dumps(batch, 4) for name, batch in batches.items()})


def _write_pacs(mirror, generator):
    images = {}
    (mirror / PACS).mkdir(parents=True)
    for split in ("train", "test"):
        labels = {f"real/class{row % 2}/{split}{row}.jpg": row % 2 for row in range(8)}
        lines = [f"{path} {label}\n" for path, label in labels.items()]
        (mirror / PACS / f"real_{split}.txt").write_text("".join(lines))
        for path in labels:
            pixels = generator.integers(256, size=(32, 32, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG")
            images[path] = content.getvalue()
    _write_zip(mirror / PACS / "real.zip", images)


def _write_reviews(mirror, generator):
    reviews = {
        f"aclImdb/{split}/{polarity}/{number}_{rating}.txt": _sentence(generator).encode()
        for split in ("train", "test")
        for polarity, rating in (("neg", 1), ("pos", 10))
        for number in range(4)
    }
    _write_tar(mirror / IMDB, reviews)
    lines = [
        json.dumps({"reviewText": _sentence(generator), "overall": 1 + row % 2})
        for row in range(40)
    ]
    (mirror / "amazon").mkdir()
    (mirror / "amazon/Software_5.json.gz").write_bytes(gzip.compress("\n".join(lines).encode()))


def _write_intents(folder, label_column, classes, generator):
    labels = ["card_arrival", *(f"intent_{number}" for number in range(1, classes))]
    for split, repeats in (("train", 8), ("test", 2)):
        rows = [(_sentence(generator), label) for label in labels * repeats]
        _write_csv(folder / f"{split}.csv", [("text", label_column), *rows])


def _sentence(generator):
    return " ".join(f"w{word}" for word in generator.integers(99, size=generator.integers(3, 7)))


def _write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _write_tar(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _write_zip(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
