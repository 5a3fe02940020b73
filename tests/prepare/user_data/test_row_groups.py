"""A group, such as a patient, stays on one side of every holdout."""

import numpy as np
import pandas as pd
import pytest
from helpers import command, warns
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from stream_store import StreamStoreError, audit, compare
from stream_store._util.sampling import holdout_of_groups
from stream_store.experiments.tuning import with_validation


@pytest.fixture
def visits(tmp_path):
    """Forty patients with five nearly equal rows each. Their labels are noise."""
    random, patients = np.random.default_rng(0), np.repeat(np.arange(40), 5)
    x = random.normal(size=(40, 60))[patients] + random.normal(size=(200, 60)) * 0.05
    frame = pd.DataFrame(x).add_prefix("x").assign(label=patients % 2, patient=patients)
    frame.to_csv(tmp_path / "visits.csv", index=False)
    return tmp_path / "visits.csv"


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=2), st.integers(0, 9))
def test_no_group_is_divided_and_every_class_trains(rows, seed):
    labels, groups = np.array(rows).T
    can_spare = any(set(labels[groups != group]) == set(labels) for group in groups)
    if not can_spare:
        with pytest.raises(StreamStoreError, match="cannot hold out"):
            holdout_of_groups(labels, groups, 0.2, (seed,))
        return
    is_train = holdout_of_groups(labels, groups, 0.2, (seed,))
    assert not set(groups[is_train]) & set(groups[~is_train])
    assert set(labels[is_train]) == set(labels)
    assert not is_train.all()


def test_test_and_validation_rows_are_of_other_patients(store, visits):
    features = store.build("visits", visits, encoder="raw", group_column="patient")
    assert features.shape == (60,)
    assert np.bincount(features.test.labels()).tolist() == [20, 20]
    stream = store.stream("visits", permutations=0, rotations=0)
    for task in (with_validation(stream, 0)[0], store.stream("visits", validation=0.3)[0]):
        splits = (task.train, task.validation, task.test)
        patients = [set((split.row_ids() // 5).tolist()) for split in splits]
        assert sum(map(len, patients)) == len(set.union(*patients)) == 40
    assert audit(stream)["not_checked"] == []


def test_without_groups_a_comparison_would_validate_on_memorised_patients(store, visits):
    scores = []
    for option in ({"drop_column": "patient"}, {"group_column": "patient"}):
        store.build("visits", visits, encoder="raw", **option)
        method = {"learner": "slda", "grid": {"shrinkage": [0.001, 0.01]}}
        comparison = compare(store.stream("visits", permutations=0, rotations=0), [method])
        scores.append(comparison["entries"][0]["choice"]["score"])
    assert scores[0] > 0.95 > 0.85 > scores[1]


def test_a_split_that_divides_groups_is_a_leak(store, visits):
    frame = pd.read_csv(visits)
    frame.assign(split=np.where(frame.index < 42, "test", "train")).to_csv(visits, index=False)
    with warns("groups-in-both-splits", "2 of 42"):
        store.build("visits", visits, encoder="raw", group_column="patient")
    findings = audit(store.stream("visits"))["findings"]
    assert [(f["level"], f["rows"]) for f in findings if f["kind"] == "groups"] == [("leak", 2)]
    assert command("audit", "visits", "--root", store.root).exit_code == 1


def test_a_level_of_folders_or_an_array_may_be_the_group(store, tmp_path):
    for number in range(40):
        path = tmp_path / f"set/{'ab'[number // 20]}/patient{number // 4}/{number % 4}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (3, 3), number).save(path)
    np.savez(tmp_path / "set.npz", x=np.eye(40), y=np.arange(40) // 20, who=np.arange(40) // 4)
    for features in (
        store.build("a", tmp_path / "set", encoder="pixels", layout="class/group"),
        store.build("b", tmp_path / "set.npz", group_column="who"),
    ):
        patients, rows = np.unique(features.test.row_ids() // 4, return_counts=True)
        assert (len(patients), rows.tolist()) == (2, [4, 4])
