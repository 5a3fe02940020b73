"""`routed`, `mean-shift`, and what an audit says of a stream's shortcut."""

import json

import numpy as np
import pytest
from helpers import blobs, command, command_json, random_rows, run
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.naive_bayes import GaussianNB

from stream_store import StreamStoreError, audit, detectors, evaluate, record, write_report
from stream_store._util.footprint import bytes_held
from stream_store.detectors import MeanShift
from stream_store.detectors.contexts import Moments, mean_squared_t
from stream_store.detectors.meta_statistics import FROM_INPUT, input_statistics
from stream_store.learners import SLDA, Routed

WIDTH = 48
OFFSET = 3 * np.random.default_rng(9).standard_normal(WIDTH, np.float32)


@pytest.fixture
def store(store):
    def rows(count, seed):
        x, y = blobs(count, WIDTH, seed, spread=2)
        return x + OFFSET, y

    store.add("s", rows(640, 0), rows(256, 1))
    maps = [
        (x.reshape(-1, 3, 4, 4).repeat(2, 2).repeat(2, 3), y)
        for x, y in (rows(640, 0), rows(256, 1))
    ]
    store.add("maps", *maps)
    return store


def permuted(store, name="s", **options):
    return store.stream(name, **{"permutations": 5, "rotations": 0, "online": True} | options)


def fit(stream, size=64, **options):
    learner = Routed(shape=stream.shape, num_classes=stream.num_classes, **options)
    for x, y in stream.batches(size):
        learner.learn(x, y)
    return learner


def accuracy(learner, stream):
    tests = (task.test.arrays() for task in stream)
    return np.mean([np.mean(learner.predict(x).argmax(1) == y) for x, y in tests])


@given(st.integers(0, 1000), st.integers(1, 39))
def test_moments_add_up_and_distance_is_the_squared_t_statistic(seed, cut):
    x = random_rows(40, (1,), seed)[0].astype(float) * 3 + 100
    first, second = Moments.of(x[:cut]), Moments.of(x[cut:])
    np.testing.assert_allclose(np.hstack(first.plus(second)), [40, x.mean(), x.var()])
    expected = stats.ttest_ind(x[:cut, 0], x[cut:, 0]).statistic ** 2
    assert mean_squared_t(first, second) == pytest.approx(expected, rel=0.06)  # the floor adds 5%


def test_with_abrupt_tasks_each_head_is_that_tasks_own_lda(store):
    stream = permuted(store)
    learner = fit(stream)
    assert learner.chosen() == {"contexts": 5}
    for task in stream:
        alone = SLDA(shape=stream.shape, num_classes=4, shrinkage=0.1)
        alone.learn(*task.train.arrays())
        x, _ = task.test.arrays()
        ours, theirs = (each.predict(x) for each in (learner, alone))
        np.testing.assert_allclose(ours - ours[:, :1], theirs - theirs[:, :1], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"repeats": 3}, 64),
        ({}, 1),
        ({}, 100),
        ({"blur": 0.5}, 64),
        ({"blur": 1, "online": False, "epochs": 4, "switch_probability": 1}, 64),
    ],
)
def test_returning_tasks_blur_and_any_batch_size(store, options, size):
    stream = permuted(store, **options)
    learner = fit(stream, size)
    assert learner.chosen()["contexts"] in ((5, 6) if "blur" in options else (5,))
    assert accuracy(learner, stream) > accuracy(fit(permuted(store)), stream) - 0.02


def test_drift_and_maps(store):
    turned = {"angles": [90, 90, 90], "epochs": 4, "switch_probability": 1}
    abrupt, drifting = (store.stream("s", drift=drift, **turned) for drift in (0, 0.5))
    assert accuracy(fit(drifting), drifting) > accuracy(fit(abrupt), abrupt) - 0.02
    maps = permuted(store, "maps", permutations=1, rotations=2)
    bound = evaluate(maps, "isolated-head")["mean"]["accuracy"]
    assert evaluate(maps, "routed")["mean"]["accuracy"] == pytest.approx(bound, abs=0.01)


def test_contexts_and_bytes_are_bounded(store):
    stream = permuted(store, permutations=20)
    assert fit(stream, contexts=3).chosen() == {"contexts": 3}
    head = bytes_held(fit(stream, contexts=1))
    limited = fit(stream, max_bytes=4 * head)
    assert limited.chosen() == {"contexts": 4}
    assert bytes_held(limited) <= 4 * head


def test_predicting_sees_the_gathered_rows_and_changes_nothing(store):
    stream = permuted(store, permutations=2)
    asked, left = (Routed(shape=stream.shape, num_classes=4, head="sgd") for _ in range(2))
    for x, y in stream.batches(24):
        asked.learn(x, y)
        left.learn(x, y)
        asked.predict(x)
    np.testing.assert_array_equal(asked.predict(x), left.predict(x))
    few = Routed(shape=(1,), num_classes=2)
    few.learn([[0], [0.1], [5], [5.1]], [0, 0, 1, 1])
    assert few.predict([[0], [5]]).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize("seed", range(6))
def test_a_false_alarm_on_heavy_tails_takes_no_test_rows(store, seed):
    random = np.random.default_rng(0)
    y = random.integers(2, size=6000)
    x = np.c_[np.exp(1.5 * random.standard_normal((6000, 6))), y + random.normal(0, 0.5, 6000)]
    store.add("tails", (x, y))
    stream = store.stream("tails", seed, epochs=5, permutations=0, rotations=0)
    assert accuracy(fit(stream), stream) > accuracy(fit(stream, contexts=1), stream) - 0.02


def test_a_task_that_only_ever_comes_a_batch_at_a_time_is_still_tested(store):
    stream = permuted(store, permutations=2)
    learner = Routed(shape=stream.shape, num_classes=4)
    usual, rare = (task.train.batches(64) for task in stream)
    for number in range(10):
        for batch in (usual[number], usual[number - 1], rare[number], usual[number - 2]):
            learner.learn(*batch)
    assert accuracy(learner, stream) > accuracy(fit(stream), stream) - 0.02


def test_a_head_that_needs_the_ends_of_tasks_is_told_or_refused(store):
    stream, head_options = permuted(store, permutations=1), {"ridge": "per-task", "projections": 50}
    options = {"learner_options": {"head": "ranpac", "head_options": head_options}}
    assert (
        evaluate(stream, "isolated-head", **options)["runs"][0]["chosen"]
        == (evaluate(stream, "ranpac", learner_options=head_options)["runs"][0]["chosen"])
    )
    with pytest.raises(StreamStoreError, match="`end_task`"):
        evaluate(stream, "routed", **options)


def test_compare_takes_a_heads_options(store):
    method = 'routed(head=ranpac, head_options={"projections": 20, "ridge": 1})'
    results = command_json("compare", "s", "--tasks", 1, "--learner", method, "--root", store.root)
    assert results["results"][0]["learner"]["options"]["head_options"] == {
        "projections": 20,
        "ridge": 1,
    }


HEAD = """
import numpy as np
class Constant:
    def __init__(self, num_classes): self.classes = num_classes
    def learn(self, x, y): pass
    def predict(self, x): return np.tile(np.arange(self.classes) == {}, (len(x), 1)) * 9.0
"""


def test_a_head_of_ones_own_runs_again_once_it_is_edited(store, tmp_path):
    results = []
    for label in (0, 1):
        (tmp_path / "heads.py").write_text(HEAD.format(label))
        arguments = ["run", "s", "--tasks", 1, "--learner", "routed", "-L", "head=heads:Constant"]
        run(tmp_path, "stream-store", *arguments)
        (path,) = (store.root / "runs").rglob("seed-0.json")
        results.append(json.loads(path.read_text())["accuracy"])
    assert results == pytest.approx((np.bincount(store["s"].test.labels()) / 256)[:2])
    with pytest.raises(StreamStoreError, match="cannot be a head"):
        Routed(shape=(2,), num_classes=2, head="meta-sampling")


@pytest.mark.parametrize("learner", ["routed", "er", "ncm"])
def test_mean_shift_finds_every_boundary_beside_any_learner(store, learner):
    scores = evaluate(permuted(store), learner, "mean-shift", checkpoints=1)["mean"]
    assert (scores["f1"], scores["delay"]) == (1, 0)


@pytest.mark.parametrize(("width", "rank"), [(1, 1), (2, 2), (300, 1), (300, 5), (300, 300)])
def test_mean_shift_is_quiet_however_the_columns_are_correlated(width, rank):
    random, detector = np.random.default_rng(0), MeanShift()
    mixing = random.standard_normal((rank, width))
    batches = (random.standard_normal((64, rank)) @ mixing for _ in range(1000))
    assert sum(detector.update(input_statistics(x, FROM_INPUT)) for x in batches) <= 3


def test_input_statistics_are_recorded_and_the_detector_is_tuned_and_saved(store, tmp_path):
    stream = permuted(store)
    recording = record(stream, FROM_INPUT)
    means = [x.mean(0) for x, _ in stream.batches(64)]
    np.testing.assert_allclose(recording.statistics["input-mean"], means, atol=1e-5)
    MeanShift(threshold=None).fit([recording]).save(tmp_path / "found.safetensors")
    loaded = detectors.load(tmp_path / "found.safetensors")
    assert np.flatnonzero(list(map(loaded.update, recording))).tolist() == recording.boundaries


def test_the_cue_by_columns_is_naive_bayes(store):
    x, y = random_rows(600, (6,))
    store.add("near", (x[:500] + np.arange(6) / 3, y[:500]), (x[500:] + np.arange(6) / 3, y[500:]))
    stream = permuted(store, "near")
    train, test = ([getattr(t, split).arrays()[0] for t in stream] for split in ("train", "test"))
    bayes = GaussianNB().fit(np.vstack(train), np.repeat(range(5), 500))
    expected = bayes.predict_proba(np.vstack(test))[range(500), np.repeat(range(5), 100)].mean()
    cue = audit(stream)["task_cue"]
    assert 0.3 < expected < 0.8
    assert cue["by_columns"] == pytest.approx({"row": expected, "batch": 1}, abs=0.02)


@pytest.mark.slow
def test_standardising_removes_the_cue_and_the_audit_and_report_show_it(store, tmp_path):
    random = np.random.default_rng(0)
    mixing = (
        np.eye(WIDTH) + random.standard_normal((WIDTH, 4)) @ random.standard_normal((4, WIDTH)) / 6
    )
    x, y = random_rows(6000, (WIDTH,))
    store.add("mixed", (x @ mixing + OFFSET, y))
    cues = {
        mode: audit(permuted(store, "mixed", permutations=10, standardise=mode))["task_cue"]
        for mode in (None, "columns", "whiten")
    }
    detected = {
        k: [c[by]["row"] > 0.2 for by in ("by_columns", "by_correlations")] for k, c in cues.items()
    }
    assert detected == {None: [True, True], "columns": [False, True], "whiten": [False, False]}
    assert fit(permuted(store, "mixed", standardise="columns")).chosen() == {"contexts": 1}

    root = ("--root", store.root, "--rotations", 0)
    assert "right one of 5 tasks a probability of 100%" in command("audit", "s", *root).stdout
    assert command_json("audit", "s", "--tasks", 1, *root)["task_cue"] is None
    write_report(store, tmp_path / "page.html", permuted(store))
    assert "Chance is 20.0%" in (tmp_path / "page.html").read_text()
