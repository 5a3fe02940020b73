from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from stream_store._util import seeding
from stream_store._util.sampling import stratified_sample
from stream_store.store.layout import BLOCK_ROWS, WINDOW_ROWS
from stream_store.streams.order import RowOrder


def test_permutations_are_uniform():
    counts = Counter(tuple(seeding.permutation((seed,), 4)) for seed in range(4800))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > 0.01


@pytest.mark.parametrize("probability", [0.01, 0.5])
def test_the_wait_for_a_switch_is_geometric(probability):
    draws = [seeding.failures_before_success((seed,), probability) for seed in range(20_000)]
    assert np.mean(draws) == pytest.approx((1 - probability) / probability, rel=0.03)
    assert np.mean(np.equal(draws, 0)) == pytest.approx(probability, rel=0.2)


@pytest.mark.parametrize("size", [1, 1000, WINDOW_ROWS, WINDOW_ROWS + 1, 3 * WINDOW_ROWS + 777])
def test_each_epoch_is_a_permutation_from_wherever_it_is_entered(size):
    epochs = RowOrder(size, (0,)).rows(0, 2 * size).reshape(2, size)
    assert (np.sort(epochs) == np.arange(size)).all()
    assert size == 1 or (epochs[0] != epochs[1]).mean() > 0.99
    order = RowOrder(size, (0,))
    for start in np.random.default_rng(0).integers(2 * size, size=10).tolist():
        stop = min(start + 5000, 2 * size)
        np.testing.assert_array_equal(order.rows(start, stop), epochs.ravel()[start:stop])


def test_a_large_split_is_read_a_window_at_a_time_yet_mixed():
    size = 10 * WINDOW_ROWS
    window = RowOrder(size, (0,)).rows(0, WINDOW_ROWS)
    assert len(np.unique(window // BLOCK_ROWS)) == WINDOW_ROWS // BLOCK_ROWS
    sorted_classes = window * 10 // size
    assert np.mean([len(set(batch)) for batch in sorted_classes.reshape(-1, 64)]) > 9.5


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8), st.integers(1, 500))
def test_a_stratified_sample_keeps_every_class_and_their_shares(sizes, wanted):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    chosen = stratified_sample(labels, wanted, (0,))
    assert len(set(chosen)) == len(chosen) == min(wanted, len(labels))
    counts = np.bincount(labels[chosen], minlength=len(sizes))
    assert wanted < len(sizes) or counts.all()
    assert np.abs(counts - np.array(sizes) * len(chosen) / len(labels)).max() <= len(sizes) / 2 + 1


def test_a_stratified_sample_worked_out_on_paper():
    labels = np.repeat([0, 1, 2], [600, 300, 100])
    assert np.bincount(labels[stratified_sample(labels, 50, (0,))]).tolist() == [30, 15, 5]
