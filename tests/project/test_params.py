import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import REPOSITORY, edit_params

from stream_store import Store, StreamStoreError, stages
from stream_store.project.plan import PLAN, read_plan


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copy(REPOSITORY / "params.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def planned(project, **changes):
    edit_params(project, **changes)
    stages.plan(Path("data"))
    return read_plan()


def mine(**recipe):
    return {"streams": ["mine"], "recipes": {"mine": recipe}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "unknown parameter 'seed'. Did you mean 'seeds'.*device.*streams, seeds"),
        ({"streams": ["pmnsit"]}, "streams: unknown stream 'pmnsit'.*Valid choices: .*demo"),
        ({"seeds": [0, -1]}, r"seeds\.1: .*got -1"),
        ({"device": "gpu"}, "device: unknown device 'gpu'.*auto, cpu, cuda"),
        ({"datasets": {"mnsit": {"limit": 5}}}, "unknown dataset 'mnsit'. Did you mean 'mnist'"),
        ({"datasets": {"mnist": {"limt": 5}}}, "datasets.mnist: unknown parameter 'limt'.*limit"),
        ({"datasets": {"mnist": 5}}, "datasets.mnist: expected `key: value`"),
        ({"datasets": {"a;b": {"source": "mnist"}}}, "a name takes"),
        ({"datasets": {"copy": {"source": "mnsit"}}}, "unknown source 'mnsit'"),
        ({"encoders": {"vitt": {"model": "x"}}}, "unknown encoder 'vitt'.*pixels, conv1"),
        ({"encoders": {"mine": {"kind": "vitt"}}}, "encoders: mine: unknown encoder 'vitt'.*'vit'"),
        (mine(features=["mnist-pixels"], rotation=1), "recipes.mine: .*'rotation'.*rotations"),
        (mine(features=["mnist-pixel"]), "unknown encoder 'pixel'. Did you mean 'pixels'"),
        (mine(features=["mnsit-pixels"]), "unknown dataset 'mnsit'"),
        (mine(features=["mnist"]), "lacks its encoder"),
        (mine(features=["imdb-vit"]), "recipes.mine.features: imdb holds texts"),
        ({"datasets": {"mnist": {"categories": "Books"}}}, "`categories` does not apply to mnist"),
        ({"datasets": {"imdb": {"use": "hub"}}}, "imdb has no hub copy"),
        (mine(features="mnist-pixels", concepts="clpi"), "unknown concept table 'clpi'.*clip"),
        (mine(features="mnist-pixels", concepts="clip"), "concepts.clip.features: .*mnist-pixels"),
        (
            mine(features="x-vit") | {"datasets": {"x": {"path": "lost"}}},
            "datasets.x.path: there is no file or folder lost. Correct the path",
        ),
        (mine(), "recipes.mine.features: this parameter is required"),
    ],
)
def test_a_mistyped_parameter_is_named_with_its_choices(project, changes, message):
    with pytest.raises(StreamStoreError, match=f"params.yaml: .*{message}"):
        planned(project, **changes)
    assert not PLAN.exists()


def test_lists_may_be_typed_loosely(project):
    strict = planned(project, streams=["demo", "pmnist"], seeds=[3])
    PLAN.unlink()
    assert planned(project, streams="demo, pmnist", seeds=3) == strict


def test_only_the_chosen_streams_are_planned(project):
    assert planned(project, streams=["pmnist"])["added"] == [
        "download@mnist",
        "extract@mnist-pixels",
    ]


def test_settings_that_do_not_change_features_are_not_tracked_by_extraction(project):
    before = planned(project, streams=["demo"])["extract"]
    after = planned(project, seeds=[7], device="cpu", mirror="elsewhere", custom={"learner": "er"})
    assert after["extract"] == before


def test_broken_yaml_names_the_line(project):
    Path("params.yaml").write_text("streams: [demo]\nstreams: [pmnist]\n")
    with pytest.raises(StreamStoreError, match=r"(?s)not valid YAML.*line 2"):
        stages.plan(Path("data"))


PAPER_COUNTS = {"s-num": 20, "s-num-vector": 20, "s-vis": 20, "s-modal": 40, "s-modal-paper": 40}


@pytest.mark.parametrize(("name", "tasks"), PAPER_COUNTS.items())
def test_recipes_keep_the_papers_task_counts(project, name, tasks):
    plan = planned(project, streams=[name])
    store, rows = Store("data"), (np.ones((2, 4)), [0, 1])
    for features in plan["extract"]:
        store.add(features, rows, rows, class_names=["dog", "horse"])
    # CLIP is not needed to count tasks.
    planned(
        project,
        concepts={
            t: {"features": "domainnet-real-vit", "method": "paper"} for t in plan["concepts"]
        },
    )
    stages.concepts(Path("data"))
    assert len(store.stream(name)) == tasks


def test_a_table_of_images_is_not_watched_without_them(project):
    Path("labels.csv").write_text("file_name,label\n1.png,cat\n")
    changes = mine(features="x-vit") | {"datasets": {"x": {"path": "labels.csv"}}}
    with pytest.raises(StreamStoreError, match="DVC would watch only"):
        planned(project, **changes)


@pytest.mark.parametrize(
    ("text", "rows", "is_noted"),
    [
        ("datasets: {digits: {limit: 20}}", 20, False),
        ("datasets: {digits: {limit: 20}}\nlearning_rate: 0.1", None, True),
        ("learning_rate: 0.1", None, False),
    ],
)
def test_a_file_without_recipes_is_used_if_it_is_valid(store, warned, text, rows, is_noted):
    (store.root.parent / "params.yaml").write_text(text)
    assert store.build("digits-pixels").provenance["source"]["limit"] == rows
    assert ("params-ignored" in warned) == is_noted
