"""Few-shot class-incremental streams, and their accuracy on base and new classes."""

from collections import Counter

import numpy as np
import pytest

from stream_store import StreamStoreError, compare, evaluate


@pytest.fixture
def numbered(store):
    """Six classes of 20 training rows and 2 test rows. A row holds its label and its number."""

    def rows(count):
        y = np.arange(count) % 6
        return np.c_[y, np.arange(count)], y

    store.add("s", rows(120), rows(12))
    return store


def row_numbers(stream):
    return [sorted(task.train.arrays()[0][:, 1].tolist()) for task in stream]


def test_tasks_after_the_first_have_few_rows_that_the_seed_draws(numbered):
    options = {"increments": [2, 2], "shots": 3}
    stream = numbered.stream("s", **options)
    given = Counter(np.concatenate([y for _, y in stream.batches(7)]).tolist())
    assert given == {0: 20, 1: 20, 2: 3, 3: 3, 4: 3, 5: 3}
    assert [len(task.test) for task in stream] == [4, 4, 4]
    assert row_numbers(stream) == row_numbers(numbered.stream("s", **options))
    assert row_numbers(stream)[1:] != row_numbers(numbered.stream("s", seed=1, **options))[1:]
    assert stream.fingerprint != numbered.stream("s", increments=[2, 2], shots=4).fingerprint


def test_validation_rows_are_not_among_the_shots(numbered):
    for task in numbered.stream("s", increments=2, shots=5, validation=0.5)[1:]:
        trained, held_out = (set(rows.arrays()[0][:, 1]) for rows in (task.train, task.validation))
        assert (len(trained), len(held_out), trained & held_out) == (10, 20, set())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"increments": 2, "shots": 21}, "only 20 training rows"),
        ({"shots": 2}, "`increments` or `class_order`"),
        ({"increments": 2, "shots": 2, "class_order": 1, "shuffle": True}, "move the first task"),
    ],
)
def test_impossible_shots_are_refused(numbered, options, cause):
    with pytest.raises(StreamStoreError, match=cause):
        numbered.stream("s", **options)


class WrongOnSome:
    """Is wrong on one test row of class 0, and on both rows of the classes 4 and 5."""

    def learn(self, x, y):
        pass

    def predict(self, x):
        labels, numbers = x.T.astype(int)
        return np.eye(6)[np.where((numbers == 0) | (labels >= 4), 1, labels)]


def test_base_and_new_classes_are_scored_apart(numbered):
    scores = evaluate(numbered.stream("s", increments=[3, 1], shots=2), WrongOnSome)["mean"]
    expected = {"base_accuracy": 5 / 6, "new_accuracy": 2 / 6, "accuracy": 7 / 12}
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    assert "new_accuracy" not in evaluate(numbered.stream("s", increments=3), "ncm")["runs"][0]


def test_a_table_shows_both(numbered):
    table = compare(numbered.stream("s", increments=[3, 1], shots=2), "ncm", seeds=[0]).table()
    assert "Base-class accuracy" in table
    assert "New-class accuracy" in table


def test_the_cifar_recipe(store):
    y = np.arange(800) % 100
    store.add("cifar100-vit-in21k", (y[:, None], y), (y[:, None], y))
    stream = store.stream("cifar100-few-shot")
    assert [len(task.train) for task in stream] == [60 * 8] + [5 * 5] * 8
    assert stream[1].classes == [60, 61, 62, 63, 64]
