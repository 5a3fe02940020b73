"""Files that commit a7577d6 read rightly keep their fingerprints. Never update these."""

import datasets
import numpy as np
import pytest
from helpers import command_json
from PIL import Image

from stream_store.prepare.encoders.interface import Encoder

IMAGES = {
    "classes": "Zebra/b.png Zebra/A.png Zebra/c.png ant/0.png ant/1.png 10/0.png 10/1.png 9/0.png",
    "subfolders": "cat/0.png cat/more/0.png cat/1.png dog/0.png dog/1.png dog/park/2/0.png",
    "batches": "x/cat/batch1/0.png x/cat/batch2/0.png x/dog/batch1/0.png x/dog/batch2/0.png",
    "splits": "train/a/0.png train/b/0.png val/a/0.png test/B/0.png test/a/0.png",
    "loose": "train/a/0.png train/b/0.png test/a/0.png z.png train/y.png",
    "unlabelled": "train/a/0.png train/b/0.png val/a/0.png test/0.png test/1.png",
}
ROWS = [(f"text {row}", ("pos", "neg", "Pos", "3", "3.0")[row % 5]) for row in range(20)]
FINGERPRINTS = {
    "classes": "2aac6dd97c9b5f48",
    "subfolders": "bc4e4675986ba7b1",
    "batches": "c34199e69cc53110",
    "splits": "b43d6db23321bac6",
    "loose": "177ff5e6b709d77f",
    "unlabelled": "815b0ecce0bed828",
    "one.csv": "abfb2c9b597e8398",
    "tables": "32ede1b917f727f1",
    "saved": "23dcb2de0ce4e61d",
    "arrays.npz": "207e2d05fbd80642",
}


def write_files(folder):
    for name, paths in IMAGES.items():
        for grey, path in enumerate(paths.split()):
            (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (28, 28), grey).save(folder / name / path)
    (folder / "tables").mkdir()
    for name, rows in {"one": ROWS, "tables/train": ROWS[:12], "tables/test": ROWS[12:]}.items():
        lines = ["Exported,,", "text,label,domain", *(f"{x},{y},d{len(x)}" for x, y in rows)]
        (folder / f"{name}.csv").write_text("\n".join(lines))
    table = datasets.Dataset.from_list([{"text": x, "label": y.lower()[0]} for x, y in ROWS])
    splits = {
        name: table.select(range(n, 20, 3)) for n, name in enumerate(["train", "dev", "test"])
    }
    datasets.DatasetDict(splits).save_to_disk(folder / "saved")
    x = np.arange(60).reshape(20, 3)
    np.savez(folder / "arrays.npz", x=x, y=np.resize(["b", "A", "c"], 20), domains=x[:, 0] % 4)


def encoder_for(name):
    return "pixels" if name in IMAGES else "raw" if name.endswith("npz") else "gpt2"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    write_files(folder := tmp_path_factory.mktemp("files"))
    return folder


class Lengths(Encoder):
    """Stands in for GPT-2, whose last bits differ between machines."""

    def __init__(self):
        self.metadata = {}

    def prepare(self, items):
        return items

    def encode(self, inputs, advance=int):
        return np.array([[len(text), ord(text[-1])] for text in inputs], np.float32)


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_fingerprint(store, files, monkeypatch, name):
    if encoder_for(name) == "gpt2":
        monkeypatch.setattr(
            "stream_store.prepare.engines.ExtractionJob.encoder", lambda *_: Lengths()
        )
    options = ("--encoder", encoder_for(name), "--skip-unreadable", "--root", store.root)
    command_json("add", "mine", files / name, *options)
    assert store["mine"].fingerprint[:16] == FINGERPRINTS[name]
