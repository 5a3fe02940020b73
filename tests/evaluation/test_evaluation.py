"""The loop, its controls, and the commands around it."""

import csv
import json
import sys

import numpy as np
import pytest
from helpers import blobs, command, command_error, command_json
from scipy.special import softmax

from stream_store import StreamStoreError, compare, evaluate, record
from stream_store.detectors import Z
from stream_store.learners import ER, NCM, SGD, MetaSampling

SHORT = {"permutations": 3, "rotations": 0, "epochs": 4, "switch_probability": 0.5}
FLAGS = [part for key, value in SHORT.items() for part in ("--set", f"{key}={value}")]

OWN_METHODS = """
import numpy as np

class Means:
    def __init__(self, shape, num_classes, fade=1.0):
        self.sums, self.fade = np.zeros((num_classes, *shape)), fade
    def learn(self, x, y):
        self.sums *= self.fade
        np.add.at(self.sums, y, x)
    def predict(self, x):
        return x @ (self.sums / np.linalg.norm(self.sums, axis=1, keepdims=True)).T

class Loud:
    def update(self, statistics):
        return statistics["loss"] > 0.7
"""


def timeless(summary):
    return [{key: run[key] for key in run if key != "seconds"} for run in summary["runs"]]


def test_figures_follow_from_the_task_matrix(store):
    """The learner gives each row its class from the last task that it learnt."""
    y = np.arange(40) % 2
    for name, labels in (("a", y), ("b", 1 - y), ("c", 1 - y)):
        store.add(name, (y[:, None], labels), (y[:, None], labels))

    class Latest:
        def learn(self, x, y):
            self.model = NCM(shape=(1,), num_classes=2)
            self.model.learn(x, y)

        def predict(self, x):
            return self.model.predict(x)

    stream = store.stream(["a", "b", "c"], permutations=0, rotations=0, shuffle=False)
    (run,) = evaluate(stream, Latest)["runs"]
    assert run["auc_matrix"] == run["accuracy_matrix"] == [[1, 0, 0], [0, 1, 1], [0, 1, 1]]
    assert run["auc"] == run["accuracy"] == pytest.approx(2 / 3)
    assert run["average_accuracy"] == pytest.approx(5 / 9)
    assert [point["auc"] for point in run["curve"]] == pytest.approx([1, 1 / 2, 2 / 3])
    transfers = run["forward_transfer"], run["backward_transfer"], run["forgetting"]
    assert transfers == (0.5, -0.5, 0.5)
    assert evaluate(stream, Latest, checkpoints=1)["runs"][0]["tasks"] == run["tasks"]


def test_methods_get_the_streams_batches_and_nothing_else(learnable):
    stream, given, heard = learnable.stream("blobs", **SHORT), [], []

    class Spy:
        def __init__(self, **facts):
            assert not facts

        def learn(self, *arguments):
            given.append(arguments)

        def predict(self, x):
            return np.zeros((len(x), 4))

        def update(self, statistics):
            heard.append(set(statistics))

    evaluate(stream, Spy, Spy)
    for arguments, batch in zip(given, stream.batches(64), strict=True):
        np.testing.assert_equal(arguments, batch)
    assert heard == [{"loss", "energy", "uncertainty"}] * (len(given) - 1)


@pytest.mark.parametrize("options", [{}, {"online": True}, {"online": True, "imbalance": 50}])
@pytest.mark.parametrize("size", [7, 64])
def test_boundaries_are_the_first_batches_with_a_new_tasks_rows(learnable, options, size):
    stream = learnable.stream("blobs", **SHORT | options)
    batches = stream.batches(size)
    latest = [batches.truth().tasks.max() for _ in batches]
    assert stream.boundaries(size) == (np.flatnonzero(np.diff(latest)) + 1).tolist()


@pytest.mark.parametrize("learner", ["er", "isolated", "cd-imm"])
def test_shuffled_labels_score_chance(store, learner):
    (x, y), (test, truth), random = blobs(600), blobs(3000, seed=1), np.random.default_rng(0)
    store.add("noise", (x, random.permutation(y)), (test, random.permutation(truth)))
    mean = evaluate(store.stream("noise", **SHORT), learner)["mean"]
    assert mean["auc"] == pytest.approx(0.5, abs=0.03)
    assert mean["accuracy"] == pytest.approx(0.25, abs=0.03)


@pytest.mark.slow
def test_a_stream_that_never_changes_gives_the_false_alarm_rate(learnable):
    still = learnable.stream("blobs", permutations=0, rotations=0, epochs=20)
    losses = record(still, "loss")
    expected = (Z().scores(losses) > 0).sum()
    mean = evaluate(still, "sgd", Z(threshold=0), learner_options={"network": "resmlp"})["mean"]
    assert 0 < mean["false_alarms"] == expected
    assert mean["false_alarm_rate"] == expected / len(losses)
    assert mean["f1"] is None
    assert evaluate(still, "sgd", Z(threshold=50))["mean"]["false_alarm_rate"] == 0


def test_isolated_is_above_sgd_and_takes_no_detector(learnable):
    stream = learnable.stream("blobs", **SHORT)
    assert evaluate(stream, "isolated")["mean"]["auc"] > 0.98 > evaluate(stream, SGD)["mean"]["auc"]
    with pytest.raises(StreamStoreError, match="reveals the task boundaries"):
        evaluate(stream, "isolated", "z")


def test_a_detector_is_never_tuned_on_the_stream_that_scores_it(learnable):
    stream = learnable.stream("blobs", **SHORT)
    with pytest.raises(StreamStoreError, match="same stream"):
        evaluate(stream, "sgd", "z", dummy=stream)
    Z().fit([record(stream, "loss")]).save(saved := learnable.root / "z.safetensors")
    with pytest.raises(StreamStoreError, match="same stream"):
        evaluate(stream, "sgd", saved)


def test_a_detector_alongside_changes_no_figure_of_the_learners(learnable):
    stream, detector = learnable.stream("blobs", **SHORT), Z(statistic="fisher-norm", threshold=3)
    alone, watched = (evaluate(stream, "sgd", each)["mean"] for each in (None, detector))
    assert (alone["auc"], alone["bytes"]) == (watched["auc"], watched["bytes"])


def test_probabilities_score_as_their_logits_do(learnable):
    class Shares(NCM):
        def predict(self, x):
            return softmax(super().predict(x), 1)

    stream = learnable.stream("blobs", **SHORT)
    logits, shares = (evaluate(stream, each)["mean"]["auc"] for each in (NCM, Shares))
    assert shares == pytest.approx(logits, abs=1e-9)


def test_a_score_in_place_of_an_alarm_is_refused(learnable):
    class Scorer:
        def update(self, statistics):
            return statistics["loss"]

    with pytest.raises(StreamStoreError, match="True or False"):
        evaluate(learnable.stream("blobs"), "ncm", Scorer)


def test_validation_scores_read_no_test_row(store):
    store.add("blobs", blobs(600), (blobs(100)[0], np.arange(100) % 4))
    stream = store.stream("blobs", permutations=0, rotations=0, validation=0.2)
    scores = [evaluate(stream, "ncm", split=s)["mean"]["accuracy"] for s in ("validation", "test")]
    assert scores[0] > 0.9 > 0.5 > scores[1]


def test_a_run_repeats_exactly_and_finished_seeds_are_skipped(learnable):
    arguments = ["run", "blobs", "--root", learnable.root, "--learner", "meta-sampling", *FLAGS]
    arguments += ["--detector", "z", "--seeds", "0-1"]
    first = command_json(*arguments)
    assert first["mean"]["f1"] > 0.6
    assert first["runs"][1]["fingerprint"] == learnable.stream("blobs", 1, **SHORT).fingerprint
    (folder,) = learnable.root.glob("runs/blobs/*")
    assert json.loads((folder / "results.json").read_text()) == first
    rows = list(csv.DictReader((folder / "results.csv").read_text().splitlines()))
    assert [(row["fingerprint"], float(row["auc"])) for row in rows] == [
        (run["fingerprint"], run["auc"]) for run in first["runs"]
    ]

    (folder / "seed-1.json").write_text('{"format": 1, "se')
    again = command_json(*arguments)
    assert again["runs"][0] == first["runs"][0]
    assert again["runs"][1]["seconds"] != first["runs"][1]["seconds"]
    assert timeless(again) == timeless(first)
    assert "mean ± 95%" in command(*arguments).stdout


def test_the_users_own_classes_run_and_an_edit_runs_them_again(learnable, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (module := tmp_path / "own_methods.py").write_text(OWN_METHODS)
    arguments = ["run", "blobs", *FLAGS, "--learner", "own_methods:Means", "-L", "fade=0.5"]
    mean = command_json(*arguments, "--detector", "own_methods:Loud")["mean"]
    assert mean["f1"] == 1
    assert mean["forgetting"] > 0.1
    command(*arguments)
    assert "finished earlier" in command(*arguments).stderr
    module.write_text(OWN_METHODS + "# edited")
    assert "finished earlier" not in command(*arguments).stderr
    assert "Did you mean 'fade'?" in command_error(*arguments, "-L", "fad=1")


@pytest.mark.slow
def test_stored_statistics_serve_detectors_without_training_again(learnable, tmp_path, monkeypatch):
    where = ["blobs", "--root", learnable.root, *FLAGS]
    rows = command_json("protocols", *where)
    assert len(rows) == 63
    saved = tmp_path / "found.safetensors"
    with monkeypatch.context() as patched:
        patched.setattr(SGD, "learn", None)
        assert command_json("protocols", *where) == rows
        command_json("train-detector", *where, "--detector", "z", "--output", saved)
    z = next(row for row in rows if (row["detector"], row["statistic"]) == ("z", "loss"))
    live = command_json("run", *where, "--learner", "sgd", "--detector", saved)
    assert live["mean"]["f1"] == z["f1"] > 0.6
    assert live["runs"][0]["detection"]["threshold"] == z["threshold"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--learner der", "Did you mean"),
        ("--learner meta-sampling", "needs a detector"),
        ("--learner er -L memory=0", "memory"),
        ("--learner er --seeds 4-0", "seeds are written as"),
        ("--learner er --seeds 0-99999999", "limit"),
        ("--learner er --set endless=true", "stream that ends"),
        ("--learner er --split validation", "no validation rows"),
        ("--learner nowhere:Thing", "No module named"),
        ("--learner ncm --detector z -D statistic=gradient-norm -D threshold=1", "only its scores"),
    ],
)
def test_a_mistake_is_one_message(learnable, flags, message):
    assert message in command_error("run", "blobs", "--root", learnable.root, *flags.split())
    assert not (learnable.root / "runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "same"),
    [
        ({"class_order": 1993, "increments": 2}, True),
        ({"class_order": 1993, "increments": 2, "validation": 0.2}, True),
        ({"tasks": 3, "permutations": 3, "rotations": 0, "online": True}, False),
    ],
)
def test_a_dummy_with_the_scored_tasks_is_named(learnable, warned, options, same):
    stream, said = learnable.stream("blobs", **options), "tuned on the same tasks that score it"
    evaluate(stream, "ncm", "z", batch_size=16)
    assert ("tuned-on-same-tasks" in warned) == same
    table = compare(stream, {"Mine": {"learner": "ncm", "detector": "z"}}, batch_size=16).table()
    assert (said in table) == same
    assert "Mine used the detector z." in table


@pytest.mark.parametrize(("batch_size", "short"), [(64, True), (8, False)])
def test_tasks_too_short_to_judge_a_detector_are_named(learnable, warned, batch_size, short):
    stream = learnable.stream("blobs", class_order=1993, increments=2)
    evaluate(stream, "ncm", "mean-shift", batch_size=batch_size)
    assert ("tasks-too-short" in warned) == short


def test_a_saved_detector_with_the_scored_tasks_is_named(learnable, tmp_path):
    ordered = ("blobs", "--root", learnable.root, "--set", "increments=2", "--set")
    same, other = tmp_path / "same.safetensors", tmp_path / "other.safetensors"
    command("train-detector", *ordered, "class_order=1993", "--detector=z", "--output", same)
    command("train-detector", *ordered, "class_order=7", "--detector=z", "--output", other)
    stream = learnable.stream("blobs", class_order=1993, increments=2)
    assert evaluate(stream, "ncm", same)["tuned_on_same_tasks"]
    assert "tuned_on_same_tasks" not in evaluate(stream, "ncm", other)


@pytest.mark.slow
def test_a_comparison_tunes_on_the_dummy_that_it_is_given(learnable):
    learnable.add("other", blobs(400, seed=5), blobs(100, seed=6))
    flags = ("blobs", "--root", learnable.root, "--set=increments=2", "--dummy=other")
    methods = ("--learner=ncm", "--learner=ncm(detector=z)", "--learner=sgd(detector=mean-shift)")
    found = command_json("compare", *flags, *methods)
    alone = command_json("run", *flags, "--learner=ncm", "--detector=z", "--fresh")
    assert found["entries"][1]["method"] == "ncm + z from other"
    assert found["results"][1]["runs"][0]["detection"] == alone["runs"][0]["detection"]
    assert [each["dummy"] for each in found["results"]] == [None, alone["dummy"], None]
    assert "none takes a dummy" in command_error("compare", *flags, "--learner=ncm")


@pytest.mark.parametrize(("seed", "same"), [(0, True), (9, False)])
def test_a_threshold_chosen_on_the_scored_tasks_is_named(learnable, seed, same):
    stream = learnable.stream("blobs", tasks=3, permutations=3, rotations=0, online=True)
    method = {"learner": "ncm", "detector": "z", "grid": {"detector.threshold": [1, 3]}}
    table = compare(stream, [method], validation_seeds=[seed], batch_size=16).table()
    assert ("alarms on the same tasks that are scored" in table) == same


def test_a_silent_detector_changes_no_score_if_all_get_whole_batches(learnable):
    stream = learnable.stream("blobs", increments=2)
    silent = {"learner": "er", "detector": "z", "detector_options": {"threshold": 1e9}}
    unlike = compare(stream, {"Plain": "er", "Silent": silent}, batch_size=17)
    alike = compare(stream, {"Plain": "er", "Silent": silent}, batch_size=17, whole_batches=True)
    assert "split at task boundaries for some methods, but not for Silent" in unlike.table()
    assert "split at task boundaries" not in alike.table()
    plain, watched = (each["runs"][0] for each in alike["results"])
    assert plain["late_rows"] > 0
    assert plain["auc_matrix"] == watched["auc_matrix"]
    assert plain["auc_matrix"] != unlike["results"][0]["runs"][0]["auc_matrix"]


def test_alarms_on_an_ordered_stream_are_said_to_mean_little(learnable, warned):
    evaluate(learnable.stream("blobs", ordered=True, experiences=3), "ncm", "mean-shift")
    assert "periods-are-not-changes" in warned


@pytest.mark.slow
def test_what_a_comparisons_flags_do_not_reach_is_named(learnable):
    learnable.add("other", blobs(400, seed=5), blobs(100, seed=6))
    flags = ("blobs", "--root", learnable.root, "--set=increments=2", "--dummy=other")
    methods = ("--learner=er", "--learner=Mine=ncm(detector=z)", "-L", "memory=20")
    result = command("compare", *flags, *methods, "--format=markdown")
    assert "The dummy other keeps its own recipe" in result.stderr
    assert "memory is not an option of Mine" in result.stderr
    assert "Mine used a detector that was tuned on other." in result.stdout


def test_a_sample_past_the_short_term_memory_is_named(warned):
    MetaSampling(shape=(2,), num_classes=2, detector=Z(threshold=5), sample=125)
    assert "sample-exceeds-buffer" in warned


def test_watching_gradients_changes_a_step_only_by_rounding():
    plain, watched = (ER(shape=(16,), num_classes=4, seed=0) for _ in range(2))
    watched.watch(Z(threshold=1e9, statistic="gradient-norm"))
    for seed in range(3):
        for learner in (plain, watched):
            learner.learn(*blobs(32, seed=seed))
    x, _ = blobs(32, seed=9)
    np.testing.assert_allclose(watched.predict(x), plain.predict(x), atol=1e-4)
