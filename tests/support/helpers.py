import gzip
import io
import json
import multiprocessing.connection
import os
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from stream_store import StreamStoreWarning
from stream_store.commands import app

REPOSITORY = Path(__file__).parents[2]


def random_rows(rows, shape=(12,), seed=0, classes=5):
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((rows, *shape), np.float32)
    return x, generator.integers(classes, size=rows)


def blobs(rows, width=16, seed=0, classes=4, spread=1.0):
    """Gaussian classes. Every seed has the same centres."""
    x, y = random_rows(rows, (width,), seed + 1, classes)
    centres = np.random.default_rng(0).standard_normal((classes, width), np.float32)
    return centres[y] + np.float32(spread) * x, y


def warns(code, text=""):
    """Expects a warning with that code, whose message matches the regular expression `text`."""
    return pytest.warns(StreamStoreWarning, match=rf"{text}.*\[{code}\]$")


def command(*arguments):
    return CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)


def command_json(*arguments):
    result = command(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def command_error(*arguments):
    result = command(*arguments)
    assert result.exit_code != 0, result.stdout
    return result.stderr


def run(folder, *arguments, ok=True, environment=None):
    """Runs a program as in an activated environment, and returns all that it printed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        [str(each) for each in arguments],
        cwd=folder,
        env=os.environ | {"PATH": path} | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (result.returncode == 0) == ok, result.stdout
    return result.stdout


def edit_params(project, **changes):
    """Replaces values, and merges into sections."""
    yaml = YAML(typ="safe")
    params = yaml.load(project / "params.yaml")
    for key, value in changes.items():
        params[key] = (params.get(key) or {}) | value if isinstance(value, dict) else value
    yaml.dump(params, project / "params.yaml")


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def write_mnist(folder, rows=40):
    """Noise in MNIST's format."""
    folder.mkdir(parents=True)
    for seed, prefix in enumerate(("train", "t10k")):
        pixels = np.random.default_rng(seed).bytes(rows * 784)
        images = struct.pack(">4i", 2051, rows, 28, 28) + pixels
        labels = struct.pack(">2i", 2049, rows) + bytes(row % 10 for row in range(rows))
        (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (folder / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))


def cosines(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def loaded(rows, row):
    """A row's item, with an image file decoded."""
    from stream_store.prepare.sources.images import ImageFile, as_image

    item = rows.load(row)
    return as_image(item) if isinstance(item, ImageFile) else item


def exits_within(process, seconds):
    """Returns whether a child process has exited, after waiting at most `seconds` for that.

    `join` and `is_alive` are unreliable for a loky worker. If loky's own thread collects the exit
    status first, the worker appears to be alive until that thread has recorded the status.
    """
    return bool(multiprocessing.connection.wait([process.sentinel], seconds))
