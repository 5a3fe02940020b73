"""Mistakes in params.yaml stop the first extraction, even if they concern another feature set."""

import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, edit_params

from stream_store import Store, StreamStoreError, stages

ROOT = Path("data")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Has `first` and `second`, with 4 classes in 16 columns, and `wide`, with 20 columns."""
    (tmp_path / "params.yaml").write_text("{}")
    monkeypatch.chdir(tmp_path)
    widths = {"first": 16, "second": 16, "wide": 20}
    for seed, (name, width) in enumerate(widths.items()):
        x, y = blobs(60, width, seed)
        np.savez(f"{name}.npz", x=x, y=y)
    datasets = {name: {"path": f"{name}.npz"} for name in widths}
    edit_params(tmp_path, streams=["a", "b"], datasets=datasets)


def extract_first(recipe, **changes):
    """Runs the stages up to the extraction of `first-raw`. The stream `b` has the `recipe`."""
    recipes = {"a": {"features": "first-raw"}, "b": {"features": "second-raw"} | recipe}
    edit_params(Path(), recipes=recipes, **changes)
    stages.plan(ROOT)
    stages.scan(ROOT, "first")
    stages.extract(ROOT, "first-raw")


def table(**options):
    return {"concepts": {"table": {"features": "second-raw"} | options}}


def experiment(**options):
    return {"experiments": {"mine": {"streams": "b"} | options}}


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ({"concepts": "table"}, table(), "concepts.table: k is 10, but there are only 4 classes"),
        ({"concepts": "table"}, table(method="paper"), "concepts.table: the published table"),
        ({"concepts": "table"}, table(k=2, model="."), r"cannot load the model \."),
        (
            {"features": "generated-numbers-gpt2"},
            {"encoders": {"gpt2": {"model": "."}}},
            r"generated-numbers-gpt2: cannot load the model \.",
        ),
        ({"increments": 5}, {}, "recipes.b: increments is .* only 4 classes"),
        ({"increments": 2, "shots": 50}, {}, "recipes.b: shots is 50"),
        (
            {"concepts": "table", "increments": 3},
            table(k=2, method="random"),
            "recipes.b: increments is .* only 2 classes",
        ),
        ({"group_by": "domain"}, {}, "recipes.b: second-raw has no domains"),
        ({"layers": [-1]}, {}, "recipes.b: layers: second-raw stores no layers"),
        ({"features": "second-raw,wide-raw"}, {}, "second-raw is 16, wide-raw is 20"),
        ({"features": "first-raw,second-raw", "concat": True}, {}, "joins sets of the same rows"),
        ({}, experiment(learner="slda", grid={"shrink": [1]}), "experiments.mine.*'shrink'"),
        ({}, experiment(learner="slda", grid={"shrinkage": [1, -1]}), "mine.*SLDA: shrinkage"),
        ({}, experiment(learner="ncm", split="validation"), "mine.*has no validation rows"),
    ],
)
def test_a_mistake_is_found_before_any_extraction(recipe, changes, message):
    with pytest.raises(StreamStoreError, match=message):
        extract_first(recipe, **changes)
    assert list(Store(ROOT)) == []


@pytest.mark.parametrize(
    "recipe",
    [
        {"transfer": [0.9], "standardise": "whiten"},
        {"features": "second-raw,wide-raw", "pad": True, "labels": "disjoint"},
        {"class_order": [3, 1, 0, 2], "validation": 0.2, "distinct_validation": True},
    ],
)
def test_a_right_recipe_passes_and_only_one_set_is_stored(recipe):
    extract_first(recipe, **experiment(learner="slda", grid={"shrinkage": [0.1, 1]}))
    assert list(Store(ROOT)) == ["first-raw"]


def test_a_plan_is_checked_again_only_when_it_changes(caplog):
    for increments, checks in ((2, 1), (2, 1), (1, 2)):
        extract_first({"increments": increments})
        assert caplog.text.count("second-raw: checking") == checks


def test_a_users_learner_is_checked_but_not_imported_where_features_are_made():
    Path("own_learner.py").write_text("class Mine:\n    def __init__(self, rate=1): ...\n")
    mistyped = experiment(learner="own_learner:Mine", learner_options={"rat": 2})
    with pytest.raises(StreamStoreError, match="Did you mean 'rate'"):
        extract_first({}, **mistyped)
    assert "own_learner" not in sys.modules


def test_a_set_that_will_be_replaced_is_judged_by_its_new_files():
    Store(ROOT).add("second-raw", blobs(20, classes=2))
    extract_first({"increments": 4})
    assert "first-raw" in Store(ROOT)
