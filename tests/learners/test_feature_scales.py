"""Learners that are invariant to an offset or a scale on paper are so in floating point too."""

import numpy as np
import pytest
from helpers import blobs

from stream_store import learners
from stream_store._util.methods import build


def predictions(name, change, **options):
    (x, y), (test, _) = blobs(300, spread=2.5), blobs(200, seed=1, spread=2.5)
    context = {"shape": change(x).shape[1:], "num_classes": 4}
    learner = build(learners.REGISTRY.load(name), options, context)
    learner.learn(change(x), y)
    return learner.predict(change(test)).argmax(1)


@pytest.mark.parametrize("name", ["ncm", "slda", "joint", "cd-imm"])
def test_a_constant_column_of_unix_times_changes_nothing(name):
    def with_column(value):
        return lambda x: np.c_[x, np.full(len(x), value, np.float32)]

    actual, expected = (predictions(name, with_column(value)) for value in (1.7e9, 0))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ncm", {}),
        ("ncm", {"distance": "cosine"}),
        ("slda", {}),
        ("joint", {"penalty": 1}),  # The rows that choose a penalty depend on their bytes.
    ],
)
def test_very_large_or_small_features_change_nothing(name, options, scale):
    actual = predictions(name, lambda x: x * np.float32(scale), **options)
    np.testing.assert_array_equal(actual, predictions(name, lambda x: x, **options))
