"""`share` and `compare --from`: what is published, what is run again, and what never runs."""

import functools
import json
import re
import shutil
import sys
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pytest
import zarr
from helpers import blobs, command, command_error, run
from hub_stand_in import hub_handler
from layered_sets import write_set
from loopback import serving
from ruamel.yaml import YAML

from stream_store import Store, StreamStoreError, compare, evaluate, learners, reproduce, share
from stream_store.analysis.sharing.terms import UNKNOWN, known_terms
from stream_store.prepare.sources import BUILT_IN, SOURCES

METHODS = {
    "Means": "ncm",
    "LDA": {"learner": "slda", "grid": {"shrinkage": [0.9, 0.01]}},
    "RanPAC": {"learner": "ranpac", "learner_options": {"projections": 20}},
}
OWN = """
import pathlib
from stream_store.learners import NCM
pathlib.Path(__file__).with_name("imported").touch()

class Own(NCM):
    def __init__(self, shape, num_classes, weights="", api_key="", width=3):
        super().__init__(shape=shape, num_classes=num_classes)
"""
# The command runs as it would with only the `light` extra.
WITHOUT_TORCH = """
import sys
class NoTorch:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("torch", "torchvision", "transformers", "dvc", "pandas"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
sys.meta_path.insert(0, NoTorch())
import stream_store
store = stream_store.Store("hf://datasets/owner/table", cache="cache")
print(list(store), len(store.stream("rows")))
found = stream_store.reproduce(store, folder="work")
print({each["status"] for each in found["checks"]}, len(found.save("paper")))
print(len(stream_store.write_report(store, "report.html", folder="work")))
"""


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    """A folder with a store, a saved comparison, and that comparison as a shared folder."""
    folder = tmp_path_factory.mktemp("author")
    store = Store(folder / "data")
    store.add("rows", blobs(120, 8, 0, 6, spread=2), blobs(60, 8, 1, 6, spread=2))
    stream = store.stream("rows", increments=2, shuffle=True)
    options = {"seeds": [0, 4], "validation_seeds": [7], "batch_size": 16, "test_every": 0}
    compare({"Blobs": stream}, METHODS, folder=store.root, **options).save(
        folder / "paper", spread="sd"
    )
    share(store, folder / "paper", folder / "shared", terms={"rows": "CC0"})
    return folder


@pytest.fixture
def shared(author, tmp_path):
    return shutil.copytree(author / "shared", tmp_path / "shared")


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    """Makes the working folder hold `own.py`, which leaves a file there when it is imported."""
    (tmp_path / "own.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path / "imported"
    sys.modules.pop("own", None)


def edit_published(shared, change):
    path = shared / "paper/comparison.json"
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def statuses(found):
    by_method = {}
    for each in found["checks"]:
        by_method.setdefault(each["method"], set()).add(each["status"])
    return by_method


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_reader_gets_the_table_from_a_server_that_lists_nothing(author, tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(403)

        def log_message(self, *_):
            pass

    with serving(functools.partial(Handler, directory=author / "shared")) as server:
        source = Store(f"{server.url}/?signature=abc", cache=tmp_path)
        found = reproduce(source, {"Mine": "fecam"})
    assert statuses(found) == {title: {"matches"} for title in METHODS}
    published = (author / "paper/table.csv").read_text()
    assert found.table("csv", methods=list(METHODS), spread="sd") == published
    assert found["entries"][1]["choice"]["seeds"] == [7]
    stream = Store(author / "data").stream("rows", 4, increments=2, shuffle=True)
    alone, mine = evaluate(stream, "fecam", batch_size=16, test_every=0), found["results"][-1]
    assert mine["protocol"] == alone["protocol"]
    assert mine["runs"][1]["curve"] == alone["runs"][0]["curve"]


@pytest.mark.slow
def test_the_folder_works_as_a_hub_dataset_and_without_torch(author, tmp_path):
    with serving(hub_handler(author / "shared")) as server:
        environment = {
            "HF_ENDPOINT": server.url,
            "HF_HOME": str(tmp_path),
            "STREAM_STORE_QUIET": "1",
        }
        printed = run(tmp_path, sys.executable, "-c", WITHOUT_TORCH, environment=environment)
    results = [line for line in printed.splitlines() if line[:1] in ("[", "{", "3")]
    assert results == ["['rows'] 3", "{'matches'} 7", "3"]


def test_the_folder_has_the_rows_the_recipes_and_a_card_that_the_hub_reads(author):
    from huggingface_hub import DatasetCard

    folder, original = author / "shared", Store(author / "data")["rows"]
    x = zarr.open_group(folder / "features/rows.zarr", mode="r")["test/x"][:]
    np.testing.assert_array_equal(x, original.test.arrays()[0])
    assert YAML(typ="safe").load(folder / "recipes.yaml")["recipes"]["rows"]["increments"] == [2]
    assert (folder / "paper/table.tex").read_text() == (author / "paper/table.tex").read_text()
    card = DatasetCard.load(folder / "README.md")
    assert card.data.pretty_name == "Continual learning on Blobs"
    for expected in ("| CC0 |", "Hayes and Kanan", "standard deviation", "compare --from"):
        assert expected in card.text


@pytest.mark.parametrize("name", ["README.md", "paper/table.tex", "paper/table.csv"])
def test_a_table_that_shows_other_scores_than_its_runs_is_refused(shared, name):
    path = shared / name
    path.write_text(re.sub(r"\b\d\d(\.\d+)", r"11\1", path.read_text()))
    with pytest.raises(StreamStoreError, match=f"{path.name} does not show the score"):
        reproduce(shared)


@pytest.mark.slow
def test_the_command_names_a_score_that_differs_under_one_seed(shared, monkeypatch):
    def swap_seeds(content):  # This leaves the mean as it is.
        first, second = content["results"][2]["runs"]
        first["accuracy"], second["accuracy"] = first["accuracy"] + 0.01, second["accuracy"] - 0.01

    edit_published(shared, swap_seeds)
    # A worker that imported from its working folder would run this file.
    (shared / "loky.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(shared)
    before = contents(shared)
    result = command("compare", "--from", ".", "--learner", "Mine=fecam", "--jobs", 2)
    assert result.exit_code == 1
    rows = [line.split() for line in result.stdout.splitlines()]
    assert [row[1:3] + row[-2:] for row in rows if row[-1:] == ["differs"]] == [
        ["RanPAC", "accuracy", "1.00", "differs"]
    ]
    assert "All methods used batches of 16." in result.stdout
    assert "standard deviation" in result.stdout
    assert any(row[:1] == ["Mine"] for row in rows)
    assert contents(shared) == before
    assert statuses(reproduce(shared, tolerance=1.01))["RanPAC"] == {"matches"}


@pytest.mark.parametrize(
    "change",
    [
        {"learner": {"name": "own:Own", "options": {}}},
        {"learner": {"name": "routed", "options": {"head": "own:Own"}}},
        {"learner": {"name": "routed", "options": {"head_options": {"head": "own:Own"}}}},
        {"detector": {"name": "own:Own", "options": {}}},
        {"detector": {"name": "own.py", "options": {}}},
        None,
    ],
)
def test_no_code_that_the_folder_names_is_imported(shared, own_module, warned, change):
    def edit(content):
        content["results"][1] |= change or {"learner": {"name": "routed", "options": {}}}
        for point in content["entries"][1]["choice"]["tried"] if change is None else ():
            point["options"] = {"head": "own:Own"}
        del content["entries"][2]

    edit_published(shared, edit)
    found = reproduce(shared)
    assert not own_module.exists()
    assert statuses(found) == {"Means": {"matches"}, "LDA": {"not run"}}
    assert "not-run-again" in warned
    assert "LDA did not run here" in found.table()
    assert found.table(scores=["accuracy"]).count("(published)") == 1
    assert [row["copied"] for row in found.rows()] == [False, False, True, True]


def test_no_path_credential_or_raw_data_is_shared(store, tmp_path, own_module, warned):
    private = str(tmp_path / "private")
    source = {"dataset": "pets", "origin": "mine:Pets", "options": {"password": "hunter2"}}
    source |= {"skipped": [{"row": f"{private}/1.jpg", "reason": "Jane Doe"}], "rows_hash": "0"}
    write_set(store, "pets", source=source, encoder={"model": private, "options": {"a": private}})
    (store["pets"].path / "notes.txt").write_text("Jane Doe")
    options = {"weights": f"{private}/w.pt", "api_key": "hunter2", "width": 5}
    methods = ["ncm", {"learner": "own:Own", "learner_options": options}]
    found = compare(store.stream("pets", increments=2), methods, test_every=0)
    folder = share(store, found | {"command": f"compare {private}"}, tmp_path / "shared")

    assert {"not-run-again", "redistribution-not-covered"} <= set(warned)
    for path, content in contents(folder).items():
        for secret in (str(tmp_path), "hunter2", "Jane Doe"):
            assert secret.encode() not in content, path
    title = "own:Own(api_key=removed, weights=removed, width=5)"
    assert "rows skipped" in (folder / "README.md").read_text()
    assert statuses(reproduce(folder))[title] == {"not run"}
    assert statuses(reproduce(folder, {title: "own:Own"}))[title] == {"matches"}


def test_the_names_of_a_users_files_are_not_shared(store, tmp_path, warned):
    x, y = blobs(40, 2, classes=2)
    rows = [f"{a},{b},{label}" for (a, b), label in zip(x, y, strict=True)]
    (tmp_path / "patients.csv").write_text("\n".join(["a,b,label", *rows]))
    features = store.build("table", tmp_path / "patients.csv", encoder="raw", workers=0)
    assert "patients.csv" in features.train.sources()[0]
    folder = share(store, compare(store.stream("table", increments=1), "ncm"), tmp_path / "out")
    assert not any(b"patients" in content for content in contents(folder).values())
    assert "features-are-the-data" in warned


def test_concepts_dummies_and_streams_of_one_name_are_shared(store, tmp_path):
    store.add("rows", blobs(200, 4, classes=2), blobs(40, 4, 1, classes=2))
    store.add("other", blobs(200, 4, 2), blobs(40, 4, 3))
    command("concepts", "two", "--features=rows", "--method=random", "--k=2", "--root", store.root)
    short = {"permutations": 3, "rotations": 0, "online": True}
    streams = [store.stream("rows", concepts="two", **short), store.stream("rows", **short)]
    methods = {
        "Watched": {"learner": "ncm", "detector": "z"},
        "Made": learners.NCM(shape=(4,), num_classes=2),
    }
    found = compare(streams, methods, dummy=store.stream("other", 3, **short), batch_size=8)
    again = reproduce(share(store, found, tmp_path / "shared"))
    assert statuses(again) == {"Watched": {"matches"}, "Made": {"not run"}}
    assert [entry["stream"] for entry in again["entries"]] == [
        e["stream"] for e in found["entries"]
    ]
    assert again["results"][0]["dummy"] == found["results"][0]["dummy"]


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [("amazon", "forbid redistribution"), ("cifar10", "no terms that"), ("banking77", None)],
)
def test_a_dataset_that_may_not_be_passed_on_is_named(store, tmp_path, dataset, expected):
    write_set(store, "set", source={"dataset": "renamed", "credit": SOURCES.load(dataset).credit})
    found = compare(store.stream("set", increments=4), "ncm", test_every=0)
    (tmp_path / "paper.json").write_text(json.dumps(found))
    arguments = ["share", tmp_path / "paper.json", tmp_path / "out", "--root", store.root]
    assert "keeps its own terms" in command_error(*arguments, "--terms", "set=MIT")
    printed, card = command(*arguments).stderr, (tmp_path / "out/README.md").read_text()
    for text in (printed, card):
        assert ("renamed, the dataset of set, has" in text) == bool(expected)
        assert (expected or "") in text


def test_every_built_in_dataset_has_terms():
    credits = {name: SOURCES.load(name).credit for name in BUILT_IN}
    assert [
        name for name, text in credits.items() if known_terms({"credit": text}) is UNKNOWN
    ] == []


def test_share_refuses_other_features_and_damage_and_leaves_nothing(author, tmp_path):
    store = Store(shutil.copytree(author / "data", tmp_path / "data"))
    with pytest.raises(StreamStoreError, match="exists and is not empty"):
        share(store, author / "paper", store.root)
    shard = store["rows"].path / "train/x/c.0.0"
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(StreamStoreError, match=r"data/features/rows\.zarr/train/x/c\.0\.0 fails"):
        share(store, author / "paper", tmp_path / "out")
    store.add("rows", blobs(120, 8, 5, 6), blobs(60, 8, 1, 6))
    with pytest.raises(StreamStoreError, match="not those that the comparison used"):
        share(store, author / "paper", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [store.root]


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("share.json", {"format": 2}, "Upgrade stream-store"),
        ("share.json", {"streams": {"Blobs": ["../seed-0.json"]}}, "is damaged"),
        ("share.json", {"streams": {}}, "does not match"),
        ("paper/comparison.json", {"results": []}, "lacks runs of Means"),
        ("paper/comparison.json", {"entries": [{"stream": 1}]}, "is not what `compare` gives"),
        ("paper/comparison.json", {"table": {"label": r"\input{x}"}}, "a label may contain"),
    ],
)
def test_a_damaged_folder_is_named(shared, file, change, cause):
    (shared / file).write_text(json.dumps(json.loads((shared / file).read_text()) | change))
    assert cause in command_error("compare", "--from", shared)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--from=paper"], "`stream-store share` makes one"),
        (["--from=shared", "--seeds=0"], "omit --seeds"),
        (["--from=shared", "rows"], "omit STREAM"),
        (["--from=shared", "--batch-size=64"], "applies only to a new --learner"),
        (["--from=shared", "--output=shared/paper"], "holds the published results"),
        (["--from=shared", "--learner=Means=slda"], "listed twice"),
        (["rows"], "name a stream and a --learner"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(author, monkeypatch, arguments, cause):
    monkeypatch.chdir(author)
    assert cause in command_error("compare", *arguments)
