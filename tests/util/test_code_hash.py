"""The hash of a method's code covers the modules that it really uses, and no others."""

import sys
from pathlib import Path

import pytest
from helpers import run

from stream_store import evaluate, learners

LIBRARY = """
import numpy as np

class Favourite:
    default = 0

    def __init__(self, favourite=None):
        self.favourite = self.default if favourite is None else favourite

    def learn(self, x, y):
        pass

    def predict(self, x):
        return np.tile(2 * np.eye(4)[self.favourite], (len(x), 1))

    def encode(self, items):
        return np.full((len(items), 2), self.favourite)

def subclass(favourite):
    class Made(Favourite):
        default = favourite
    return Made

def function(favourite):
    def make():
        return Favourite(favourite)
    return make
"""
DEFINITIONS = {
    "partial": "import functools, lib\nP = functools.partial(lib.Favourite, favourite={})",
    "factory": "import lib\nP = lib.subclass({})",
    "closure": "import lib\nP = lib.function({})",
    "re-export": "from lib import Favourite as P\nP.default = {}",
}


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Returns a function that writes `mine.py`, and makes the next import read it again."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "lib.py").write_text(LIBRARY)

    def write(source):
        (tmp_path / "mine.py").write_text(source)
        for name in ("mine", "lib"):
            sys.modules.pop(name, None)

    yield write
    write("")


@pytest.mark.slow
@pytest.mark.parametrize("kind", DEFINITIONS)
def test_an_edit_to_the_named_module_runs_a_learner_again(learnable, define, kind):
    stream = learnable.stream("blobs", permutations=0, rotations=0)
    labels = learnable["blobs"].test.labels()
    assert (labels == 0).mean() != (labels == 1).mean()
    for favourite in (0, 1):
        define(DEFINITIONS[kind].format(favourite))
        found = evaluate(stream, "mine:P", folder=learnable.root)["mean"]["accuracy"]
        assert found == pytest.approx((labels == favourite).mean())


@pytest.mark.slow
@pytest.mark.parametrize("kind", DEFINITIONS)
def test_an_edit_to_the_named_module_changes_an_encoders_code(store, define, kind):
    hashes = set()
    for favourite in (0, 1):
        define(DEFINITIONS[kind].format(favourite))
        built = store.build("set", dataset="digits", encoder="mine:P", limit=20)
        hashes.add(built.provenance["encoder"]["code"])
    assert len(hashes) == 2


@pytest.mark.slow
def test_workers_accept_a_class_from_a_factory(learnable, define, tmp_path):
    define(DEFINITIONS["factory"].format(1))
    flags = ("--learner", "mine:P", "--tasks", 2, "--seeds", "0-1", "--jobs", 2)
    assert "failed" not in run(tmp_path, "stream-store", "compare", "blobs", *flags)


@pytest.mark.parametrize(
    ("learner", "file", "is_covered"),
    [
        ("routed", "detectors/contexts.py", True),
        ("slda", "learners/heads.py", True),
        ("er", "_util/seeded_torch.py", True),
        ("ncm", "learners/vae.py", False),
    ],
)
def test_a_built_in_learner_covers_what_it_imports(monkeypatch, learner, file, is_covered):
    before, read = learners.REGISTRY.code_hash(learner), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * path.match(file))
    assert (learners.REGISTRY.code_hash(learner) != before) == is_covered
