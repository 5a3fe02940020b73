"""What runs, reports, exports and commands make of the stream options `layers` and `concat`."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import REPOSITORY, command, command_error, command_json, edit_params
from layered_sets import joined, sliced, write_set
from ruamel.yaml import YAML

import stream_store
from stream_store import StreamStoreError, stages
from stream_store.analysis.report import stream_pictures, tables
from stream_store.store.concepts import Concept, ConceptTable

STORED = [0, 3, 10, 11]
BOTH = ["vit", "dino"]
LAST = {"layers": [-1], "concat": True}


@pytest.fixture
def expected(store):
    """Stores `vit`, `dino`, and as `expected` their last layers, joined by numpy."""
    vit = write_set(store, "vit", 4, STORED, source={"dataset": "pets", "rows_hash": "1"})
    source, encoder = {"dataset": "pets-again", "rows_hash": "1"}, {"substitute": True}
    dino = write_set(store, "dino", 6, [3, 11], source=source, encoder=encoder)
    last = joined(sliced(vit, STORED, [11]), sliced(dino, [3, 11], [11]))
    return write_set(store, "expected", x=last)


def test_scores_gaps_and_angles_equal_those_of_the_same_columns_stored(store, expected):
    streams = store.stream(BOTH, transfer=[0.6], **LAST), store.stream("expected", transfer=[0.6])
    assert streams[0].angles == streams[1].angles
    ours, theirs = (stream_store.evaluate(each, "slda")["runs"][0] for each in streams)
    assert (ours["accuracy"], ours["auc"]) == (theirs["accuracy"], theirs["auc"])
    ours, theirs = (stream_store.measure_gaps(each)["tasks"][1] for each in streams)
    assert (ours["own"], ours["transfer"]) == (theirs["own"], theirs["transfer"])


def test_streams_of_other_columns_share_no_stored_run(store, expected):
    def accuracies(folder):
        choices = [{}, {"layers": 3}, {"layers": -1}, {"layers": 11}, {"concat": True}, LAST]
        streams = [store.stream(BOTH, increments=2, pad=True, **each) for each in choices]
        runs = [stream_store.evaluate(each, "ncm", folder=folder)["runs"][0] for each in streams]
        return [(run["accuracy"], run["auc"]) for run in runs]

    found = accuracies(None)
    assert len(set(found)) == 5
    assert accuracies(store.root) == accuracies(store.root) == found
    assert len(list(store.root.glob("runs/*/*/seed-0.json"))) == 5


def test_a_comparison_tunes_each_choice_and_names_it(store, expected):
    streams = [store.stream("vit", increments=2, layers=each) for each in (None, 0, -1)]
    streams += [store.stream(BOTH, increments=2, **LAST), store.stream("expected", increments=2)]
    found = stream_store.compare(streams, [{"learner": "slda", "grid": {"shrinkage": [0.01, 0.9]}}])
    titles = [entry["stream"] for entry in found["entries"]]
    assert titles == ["vit", "vit [layers=[0]]", "vit [layers=[11]]", "vit,dino", "expected"]
    assert found["entries"][3]["choice"] == found["entries"][4]["choice"]
    caption = found.table().replace("\\", "")
    assert "vit [layers=[11]]: Accuracy" in caption
    assert "vit + dino (substitute model) for vit,dino" in caption
    assert "vit,dino has layer 11 and its features joined side by side." in caption


def test_cite_credits_the_dataset_once_and_every_encoder(store, expected):
    stream = store.stream(BOTH, increments=2, **LAST)
    for used in (stream, stream_store.evaluate(stream, "ncm")):
        lines = stream_store.cite(store, used)
        assert [line.split(":")[0] for line in lines["datasets"]] == ["pets"]
        assert [line.split(":")[0] for line in lines["models"]] == ["models/vit", "models/dino"]


def test_the_audit_examines_the_chosen_columns_and_every_sets_caveats(store, expected):
    def kinds(names, **options):
        findings = stream_store.audit(store.stream(names, increments=4, **options))["findings"]
        return {(finding["kind"], finding["features"]) for finding in findings}

    x = write_set(store, "leaky", 4, [0, 1])
    x["test"][0, :4], x["train"][:, 7] = x["train"][0, :4], 1
    write_set(store, "leaky", 4, [0, 1], x=x)
    assert kinds("leaky", layers=0) == {("duplicates", "leaky")}
    assert kinds("leaky", layers=1) == kinds("leaky") == {("constant columns", "leaky")}
    assert kinds(BOTH, **LAST) == {("substitute model", "dino")}


def test_the_report_shows_one_dataset_and_each_encoder(store, expected):
    stream = store.stream(BOTH, increments=2, **LAST)
    assert [row[3] for row in tables.provenance_table(stream).rows] == [
        "models/vit, layer 11",
        "models/dino, layer 11",
    ]
    assert [row[0] for row in tables.classes_table(stream).rows] == ["vit+dino"] * 4
    assert [row[3] for row in tables.task_classes_table(stream).rows] == ["cat, dog", "emu, fox"]
    legend = stream_pictures.timeline(stream).legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["vit+dino", "distribution gap"]
    results = stream_store.evaluate(stream.with_seed(1), "ncm")
    other = store.stream(BOTH, increments=2, concat=True)
    assert tables.title_with_stream_changes(results, other) == "ncm [layers=[11]]"


def test_a_concept_table_of_one_joined_set_applies_to_the_rows(store, expected, tmp_path):
    concepts = {name: Concept(int(name == "emu"), name) for name in ("cat", "dog", "emu", "fox")}
    ConceptTable(concepts, {"features": ["dino"]}, {}).write(store.root, "birds")
    store.stream(BOTH, concepts="birds", **LAST).save(tmp_path / "lock.json")
    stream = store.load(tmp_path / "lock.json")
    assert stream[0].train.labels().tolist() == [0, 0, 1, 0] * 15
    assert stream.label_maps[stream[0].dataset] == stream.label_maps["vit"]


def test_sparse_labels_are_renumbered_in_joined_sets(store):
    sparse = {
        "y": lambda n: n % 4 * 100_001,
        "class_names": {n * 100_001: "abcd"[n] for n in range(4)},
    }
    parts = [write_set(store, name, **sparse) for name in "ab"]
    write_set(store, "dense", x=joined(*parts))
    streams = (
        store.stream(["a", "b"], concat=True, increments=2),
        store.stream("dense", increments=2),
    )
    ours, theirs = (stream_store.evaluate(each, "ncm")["runs"][0] for each in streams)
    assert (ours["accuracy"], ours["bytes"]) == (theirs["accuracy"], theirs["bytes"])


def test_a_loader_state_resumes_only_the_same_columns(store, expected):
    def loader(layers):
        return stream_store.StreamLoader(store.stream("vit", layers=layers, increments=2), 8)

    first = loader([-1])
    batches = iter(first)
    next(batches)
    state, second = first.state_dict(), loader([11])
    second.load_state_dict(state)
    np.testing.assert_array_equal(next(iter(second))[0], next(batches)[0])
    with pytest.raises(StreamStoreError, match="same features, recipe"):
        loader([10]).load_state_dict(state)


def test_the_flags_choose_columns(store, expected, tmp_path):
    given = ["vit,dino", "--concat", "--layers", "-1", "--root", store.root]
    fingerprint = store.stream(BOTH, **LAST).fingerprint
    assert command_json("emit", *given)["fingerprint"] == fingerprint
    by_set = ["--set", "concat=true", "--set", "layers=[11]", "--root", store.root]
    assert command_json("emit", "vit,dino", *by_set)["fingerprint"] == fingerprint
    assert "dino: substitute model, layer 11" in command("emit", *given).stderr
    plain = ["--permutations", 0, "--rotations", 0]
    printed = " ".join(command("run", *given, *plain, "--learner", "ncm").stdout.split())
    assert "features vit+dino layers 11" in printed
    command("export", *given, *plain, "--output", tmp_path / "out.h5")
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_array_equal(file["tasks/000/train/x"], expected["train"])
        assert json.loads(file["lock"][()])["recipe"].items() >= {"concat": True}.items()
    assert "block 5 is not stored" in command_error("emit", "vit", "--layers", 5, *given[-2:])


def test_list_and_show_name_the_stored_layers(store, expected):
    listed = command_json("list", "--root", store.root)
    assert [each.get("layers") for each in listed] == [[3, 11], None, STORED]
    assert "16 (layers 0, 3, 10-11)" in command("list", "--root", store.root).stdout
    assert "0, 3, 10, 11" in command("show", "vit", "--root", store.root).stdout


def test_a_recipe_plans_every_joined_set_and_can_be_overridden(store, expected, monkeypatch):
    monkeypatch.chdir(store.root.parent)
    Path("params.yaml").write_text((REPOSITORY / "params.yaml").read_text())
    recipes = {
        "mine": {"features": BOTH, **LAST},
        "built": {"features": ["digits-vit", "digits-pixels"], "concat": True},
    }
    edit_params(Path(), recipes=recipes, streams=["mine", "built"])
    stages.plan(Path("data"))
    plan = YAML(typ="safe").load(Path("pipeline/plan.yaml"))["plan"]
    assert set(plan["extract"]) == {"digits-vit", "digits-pixels"}
    assert plan["sequences"]["recipes"]["mine"].items() >= LAST.items()
    assert store.stream("mine").fingerprint == store.stream(BOTH, **LAST).fingerprint
    assert store.stream("mine", layers="all").shape == (28,)
    assert store.stream("mine", concat=False, pad=True).shape == (6,)
