"""Sources, encoders, learners and detectors of the user's own, and a new scenario."""

import json
import re
import shutil
import sys

import numpy as np
import pytest
import torch
from helpers import REPOSITORY, command, command_error, command_json, edit_params, run
from PIL import Image

from stream_store import Store, StreamStoreError
from stream_store._util.code_hash import code_hash
from stream_store._util.registry import Registry

PLUGIN = REPOSITORY / "tests/plugin"
PARTS = (PLUGIN / "toy_plugin/parts.py").read_text()
RAY = "recipes: {}\nengine: ray\nray_actors: 2\ndevice: cpu\n"
RANDOM_WEIGHTS = """def __init__(self): self.row = __import__("numpy").random.normal(size=99)
    def encode(self, items): return [self.row] * len(items)"""


def colours(each=20):
    """What `Colours` makes of the training rows of `Squares`."""
    return np.kron(np.arange(100, 100 + each)[:, None], np.eye(3))


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment variables under which the plug-in package is installed."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(PLUGIN, folder / "source")
    flags = ("--no-deps", "--no-build-isolation", "--no-index", "--target", "site-packages")
    run(folder, sys.executable, "-m", "pip", "install", *flags, source)
    return {"PYTHONPATH": str(folder / "site-packages")}


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Writes modules into the working folder, and forgets them afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        sys.path_importer_cache.clear()
        monkeypatch.setitem(sys.modules, name, None)
        del sys.modules[name]

    return write


def test_an_installed_package_adds_one_of_each(installed, tmp_path):
    extract = ("extract", "squares", "--encoder", "colours", "-E", "offset=2", "-S", "each=7")
    run(tmp_path, "stream-store", *extract, environment=installed)
    features = Store(tmp_path / "data")["squares-colours"]
    np.testing.assert_equal(features.train.arrays(), (colours(7) + 2, [0, 1, 2] * 7))
    assert features.class_names == {0: "red", 1: "green", 2: "blue"}
    assert (features.modality, len(features.test)) == ("vision", 6)

    turned = ("--set", "angles=180", "--batch-size", 3)
    methods = ("--learner", "nearest", "--detector", "loud")
    run(tmp_path, "stream-store", "run", features.name, *turned, *methods, environment=installed)
    (path,) = tmp_path.glob("data/runs/*/nearest-loud-*/results.json")
    (scores,) = json.loads(path.read_text())["runs"]
    assert [task["auc_learned"] for task in scores["tasks"]] == [1, 1]
    assert scores["f1"] == 1
    assert "unknown dataset 'squares'" in run(tmp_path, "stream-store", *extract, ok=False)


@pytest.mark.e2e
def test_the_pipeline_builds_them_and_an_edit_rebuilds_only_its_features(installed, tmp_path):
    def repro():
        return re.findall(
            r"Running stage 'extract@((?:few|squares)-.+)'", run(tmp_path, "dvc", "repro", **where)
        )

    where = {"environment": installed | {"PYTHONDONTWRITEBYTECODE": "1"}}
    assert command("init", tmp_path).exit_code == 0
    (tmp_path / "train.py").write_text(PARTS)  # named as one of the pipeline's own scripts is
    (tmp_path / "shapes.py").write_text(PARTS)
    edit_params(
        tmp_path,
        streams=["own"],
        report=False,
        recipes={"own": {"features": ["squares-mine", "few-colours"], "rotations": 0}},
        datasets={"few": {"source": "shapes:Squares", "source_options": {"each": 4}}},
        encoders={"mine": {"kind": "train:Colours", "offset": 1}},
        experiments={"theirs": {"learner": "nearest", "detector": "loud"}},
    )
    store = Store(tmp_path / "data")
    assert sorted(repro()) == ["few-colours", "squares-mine"]
    np.testing.assert_equal(store["squares-mine"].train.arrays()[0], colours() + 1)
    assert "theirs" in (store.root / "experiments/scores.json").read_text()
    assert repro() == []

    (tmp_path / "train.py").write_text(PARTS.replace("SCALE = 1", "SCALE = 3"))
    assert repro() == ["squares-mine"]
    np.testing.assert_equal(store["squares-mine"].train.arrays()[0], 3 * colours() + 1)
    (tmp_path / "shapes.py").write_text(PARTS.replace("(100 + number)", "(101 + number)"))
    assert repro() == ["few-colours"]
    np.testing.assert_equal(store["few-colours"].train.arrays()[0], colours(5)[3:])


@pytest.mark.e2e
def test_they_run_on_ray(installed, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (tmp_path / "params.yaml").write_text(RAY)
    (tmp_path / "mine.py").write_text(PARTS)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    extract = ("extract", "squares", "--encoder", "mine:Colours", "--root", "../data")
    run(elsewhere, "stream-store", *extract, "--name", "ray", environment=installed)
    np.testing.assert_equal(Store(tmp_path / "data")["ray"].train.arrays()[0], colours())


def test_an_old_project_is_told_how_to_track_its_own_code(here, tmp_path):
    from stream_store import stages

    shutil.copytree(REPOSITORY / "tests/release/format1/project", tmp_path, dirs_exist_ok=True)
    here("mine", PARTS)
    recipes = {"own": {"features": ["digits-mine"]}}
    edit_params(tmp_path, streams=["own"], recipes=recipes, encoders={"mine": "mine:Colours"})
    with pytest.raises(StreamStoreError, match="copy its dvc"):
        stages.plan(tmp_path / "data")


@pytest.mark.usefixtures("no_reuse_between_sets")
def test_build_in_python_equals_the_commands(store, here, tmp_path):
    here("mine", PARTS)
    command_json("add", "added", "mine:Squares", "--encoder", "mine:Colours")
    import mine

    built = store.build("built", mine.Squares, encoder=mine.Colours)
    assert built.fingerprint == store["added"].fingerprint
    assert built.provenance["encoder"] == store["added"].provenance["encoder"]

    command_json("extract", "moons", "--encoder", "raw", "--limit", 20, "--name", "extracted")
    for made in (store.build("moons-raw", limit=20), store.build("m", dataset="moons", limit=20)):
        assert made.fingerprint == store["extracted"].fingerprint

    for number, (image, label) in enumerate(mine.Squares().train()):
        (tmp_path / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / f"photos/{label}/{number}.png")
    command_json("add", "added", "photos", "--encoder", "pixels", "--limit", 9)
    built = store.build("built", tmp_path / "photos", encoder="pixels", limit=9)
    assert built.fingerprint == store["added"].fingerprint


class Tensors:
    """As torch's own datasets are: indexable, with tensors for features and labels."""

    def train(self):
        x = torch.arange(24.0).reshape(12, 2)
        return torch.utils.data.TensorDataset(x, torch.arange(12) % 2, torch.arange(12) % 3)


def test_a_torch_dataset_is_a_source(store):
    features = store.build("own", Tensors)
    for split in (features.train, features.test):
        x, y = split.arrays()
        np.testing.assert_equal([x[:, 0] / 2, y], [split.row_ids(), split.row_ids() % 2])
        np.testing.assert_equal(split.domains(), split.row_ids() % 3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def encode(self, items): return [1.0] * len(items)", "gave shape"),
        ("def encode(self, items): return [[1.0]] * 2", "gave shape"),
        ("def encode(self, items): return [[1.0] * len(items)] * len(items)", "gave rows of shape"),
        ("def encode(self, items): return [[float('nan')]] * len(items)", "NaN"),
        ("def encode(self, items): return items and [['a']]", "array of numbers"),
        ("def __call__(self, items): pass", "no encode method"),
        (RANDOM_WEIGHTS, "seed them"),
        ("reads = 'texts'", "holds images"),
    ],
)
def test_a_faulty_encoder_is_named(store, here, body, message):
    here("faulty", f"class Mine:\n    {body}\n")
    assert message in command_error("extract", "digits", "--encoder", "faulty:Mine", "--limit", 20)
    assert list(store) == []


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("['a', 'b']", "must be (item, label)"),
        ("[('a', 0), ('b', 2)]", "not among the class_names"),
        ("[('a', 0), ([1.0], 1)]", "cannot share a dataset"),
        ("[([1.0], 0), ([1.0, 2.0], 1)]", "earlier rows have (1,)"),
        ("[('a', '0'), ('b', 'z')]", "'z', is not among the class_names"),
        ("[('1.png', 0), ('2.png', 0)]", "names of image files"),
        ("None", "has no rows"),
    ],
)
def test_a_faulty_source_is_named(here, rows, message):
    here("faulty", f"class Mine:\n    class_names = 'xy'\n    def train(self): return {rows}\n")
    assert message in command_error("add", "mine", "faulty:Mine")


SIZED_ITERABLE = """
import torch
class Mine(torch.utils.data.IterableDataset):
    class_names = {"0": "dog", "1": "cat"}  # This is how JSON stores {label: name}.
    def __len__(self): return 4
    def __iter__(self): return (([float(row)], row % 2) for row in range(4))
"""


def test_a_source_may_be_a_sized_iterable_dataset_with_labels_from_json(store, here):
    here("sized", SIZED_ITERABLE)
    built = store.build("own", dataset="sized:Mine", holdout=0)
    assert built.class_names == {0: "dog", 1: "cat"}
    np.testing.assert_equal(built.train.arrays(), ([[0], [1], [2], [3]], [0, 1, 0, 1]))


def test_the_hash_of_code_follows_the_users_own_imports(here):
    hashes = []
    for value in (1, 1, 2):
        here("constants", f"SIZE = {value}")
        here("mine", "import numpy\nfrom constants import SIZE\nclass Mine: pass")
        hashes.append(code_hash(Registry("encoder", {}).load("mine:Mine")))
    assert hashes[0] == hashes[1] != hashes[2]


SCENARIO = """
from dataclasses import replace

import numpy as np

from stream_store._util.validation import PositiveCount, option
from stream_store.streams.scenarios.base import Scenario


class Chunks(Scenario):
    chunks: PositiveCount | None = option("Cuts the training rows into this many tasks.")

    @classmethod
    def selecting_option(cls, options):
        return "chunks" if "chunks" in options else None

    def divide(self, whole, seed):
        cuts = np.array_split(np.arange(len(whole.train)), self.chunks)
        splits = [whole.splits | {"train": whole.train.select_rows(cut)} for cut in cuts]
        return [replace(whole, title=f"chunk-{n}", splits=s) for n, s in enumerate(splits)]
"""
USES_SCENARIO = """
from stream_store import Store
store = Store("data")
stream = store.stream("a", chunks=2, shuffle=False)
stream.save("lock.json")
print([task.train.labels()[[0, -1]].tolist() for task in store.load("lock.json")])
print("chunks: Cuts the training rows" in Store.stream.__doc__, store.stream("a").fingerprint)
"""


def test_a_new_scenario_is_one_file_and_one_line(three_sets, tmp_path):
    package = shutil.copytree(REPOSITORY / "stream_store", tmp_path / "stream_store")
    (package / "streams/scenarios/chunks.py").write_text(SCENARIO)
    with (package / "streams/scenarios/__init__.py").open("a") as registrations:
        registrations.write("from . import chunks; SCENARIOS.append(chunks.Chunks)\n")
    assert run(tmp_path, sys.executable, "-c", USES_SCENARIO).splitlines() == [
        "[[0, 34], [35, 69]]",
        f"True {three_sets.stream('a').fingerprint}",
    ]


def test_a_path_reaches_the_source(store, here, tmp_path):
    for name in ("a1", "a2", "b1", "b2"):
        Image.new("RGB", (2, 2), (ord(name[0]), int(name[1]), 0)).save(tmp_path / f"{name}.png")
    here("mine", PARTS + "def files(path): return [(p, p.stem[0]) for p in path.glob('*.png')]")
    built = store.build("own", dataset="mine:files", path=tmp_path, encoder="mine:Colours")
    x, y = built.train.arrays()
    assert [chr(int(red)) for red in x[:, 0]] == [built.class_names[label] for label in y]
