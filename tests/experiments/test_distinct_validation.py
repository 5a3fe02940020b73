"""Copies of a row never lie on both sides of a comparison's validation split."""

import numpy as np
import pytest
from helpers import blobs

from stream_store.experiments.tuning import with_validation

PLAIN = {"permutations": 0, "rotations": 0}


@pytest.fixture
def repeated(store):
    x, y = blobs(100)
    store.add("set", (np.tile(x, (5, 1)), np.tile(y, 5)), blobs(40, seed=1))
    return store


def leaked_rows(stream):
    trained = {row.tobytes() for row in stream[0].train.arrays()[0]}
    return sum(row.tobytes() in trained for row in stream[0].validation.arrays()[0])


@pytest.mark.parametrize("seed", range(3))
def test_a_comparison_keeps_copies_together(repeated, seed):
    stream = with_validation(repeated.stream("set", **PLAIN), seed)
    assert leaked_rows(stream) == 0
    assert len(stream[0].train) + len(stream[0].validation) == 500
    assert 90 <= len(stream[0].validation) <= 110
    assert stream.warnings() == []


def test_a_streams_own_validation_keeps_its_rows_and_warns(repeated):
    stream = repeated.stream("set", validation=0.2, **PLAIN)
    assert leaked_rows(with_validation(stream, 0)) == leaked_rows(stream) > 90
    (warning,) = stream.warnings()
    assert "400 training rows of set are copies" in warning


def test_without_copies_nothing_changes(learnable):
    plain = learnable.stream("blobs", validation=0.2, **PLAIN)
    distinct = learnable.stream("blobs", validation=0.2, distinct_validation=True, **PLAIN)
    assert with_validation(learnable.stream("blobs", **PLAIN), 0).fingerprint == plain.fingerprint
    np.testing.assert_array_equal(*(s[0].validation.arrays()[0] for s in (plain, distinct)))
    assert plain.warnings() == []
