"""The field's scores against values worked out by hand, and what a learner is given on the way."""

import json
import re

import numpy as np
import pytest
from helpers import blobs, command, command_error, command_json

from stream_store import evaluate, write_report
from stream_store._util.seeding import digest

# A learner's first and second choice for each test row, once it has learnt 2, 4 and 6 classes.
TEST_LABELS = [0, 0, 1, 1, 2, 3, 4, 4, 5, 5]
CHOICES = {
    2: ["01", "50", "10", "01", "01", "01", "01", "01", "01", "01"],
    4: ["01", "01", "10", "10", "23", "03", "01", "01", "01", "01"],
    6: ["01", "40", "41", "40", "23", "32", "45", "45", "54", "45"],
}


class Scripted:
    def __init__(self):
        self.seen = set()

    def learn(self, x, y):
        self.seen |= set(y.tolist())

    def predict(self, x):
        scores = np.zeros((len(x), 6))
        for row, number in enumerate(x[:, 0].astype(int)):
            first, second = map(int, CHOICES[len(self.seen)][number])
            scores[row, [first, second]] = 3, 2
        return scores


class Memoriser:
    """Right on a class once it has had `needed` rows of it. A row's feature is its label."""

    def __init__(self, num_classes, needed=1):
        self.counts, self.needed = np.zeros(num_classes), needed

    def learn(self, x, y):
        np.add.at(self.counts, y, 1)

    def predict(self, x):
        own = np.eye(len(self.counts))[x[:, 0].astype(int)]
        return own * np.where(self.counts >= self.needed, 2, -2) * (self.counts > 0)


@pytest.fixture
def six(store):
    y = np.arange(60) % 6
    store.add("six", (y[:, None], y), (np.arange(10)[:, None], TEST_LABELS))
    return store


@pytest.fixture
def plain(store):
    """Six classes of 50 training and 5 test rows, in two domains."""
    train, test = np.arange(300) % 6, np.arange(30) % 6
    store.add("plain", *((y[:, None], y, np.arange(len(y)) // 6 % 2) for y in (train, test)))
    return store


@pytest.mark.parametrize("options", [{}, {"checkpoints": 1}, {"whole_tasks": True}])
def test_scores_by_hand(six, options):
    options = options if "whole_tasks" in options else options | {"test_every": 0}
    (run,) = evaluate(six.stream("six", increments=2), Scripted, **options)["runs"]
    # After the first task, row 1 is right: its first choice, 5, has not been taught.
    assert run["seen_accuracy"] == pytest.approx([3 / 4, 5 / 6, 6 / 10])
    assert run["incremental_accuracy"] == pytest.approx((3 / 4 + 5 / 6 + 6 / 10) / 3)
    # The first task goes 3/4, 1, 1/4. The second goes 1/2, 1, so its best is its last.
    assert run["accuracy_forgetting"] == pytest.approx((3 / 4 + 0) / 2)
    assert run["task_aware_accuracy"] == pytest.approx((3 + 2 + 3) / 10)
    assert run["accuracy"] == pytest.approx(6 / 10)
    assert run["anytime_accuracy"] is None


def test_classes_not_yet_taught_count_only_in_the_old_average(plain):
    mean = evaluate(plain.stream("plain", group_by="class", experiences=2), "ncm")["mean"]
    assert (mean["incremental_accuracy"], mean["average_accuracy"]) == (1, 0.75)


def test_anytime_accuracy_by_hand(plain):
    stream = plain.stream("plain", increments=1)
    options = {"learner_options": {"needed": 50}, "batch_size": 5, "test_every": 75}
    (run,) = evaluate(stream, Memoriser, **options)["runs"]
    # At 75 and 225 rows the newest class is half learnt.
    assert run["anytime"] == {"every": 75, "accuracies": [1 / 2, 1, 4 / 5, 1]}
    assert run["anytime_accuracy"] == pytest.approx(3.3 / 4)


@pytest.mark.parametrize(
    ("rows", "every", "tests"),
    [(300, 30, 10), (2500, 250, 10), (5500, 1000, 5), (51_000, 2000, 25)],
)
def test_the_default_anytime_interval(store, rows, every, tests):
    y = np.arange(rows) % 2
    store.add("two", (y[:, None], y), (y[:4, None], y[:4]))
    (run,) = evaluate(store.stream("two", increments=1), Memoriser, batch_size=512)["runs"]
    assert (run["anytime"]["every"], len(run["anytime"]["accuracies"])) == (every, tests)


@pytest.mark.parametrize("seed", range(4))
def test_si_blurry_counts_a_class_from_its_first_row(plain, seed):
    stream = plain.stream("plain", seed, si_blurry=[0.5, 0.3], experiences=3)
    options = {"learner_options": {"needed": 20}, "batch_size": 1, "test_every": 10}
    (run,) = evaluate(stream, Memoriser, **options)["runs"]
    labels = np.concatenate([y for _, y in stream.batches(64)])

    def accuracy(rows):
        counts = np.bincount(labels[:rows])
        seen = (counts > 0).sum()
        return (counts >= 20).sum() / seen if seen > 1 else 1

    ends = np.cumsum([len(task.train) for task in stream])
    assert run["seen_accuracy"] == pytest.approx([accuracy(end) for end in ends])
    assert run["anytime"]["accuracies"] == pytest.approx([accuracy(n) for n in range(10, 301, 10)])


def test_a_later_domain_has_not_been_seen(store):
    y = np.arange(40) % 2
    domains = np.arange(40) // 20
    rows = ((y ^ domains)[:, None], y, domains)  # the second domain swaps the classes
    store.add("swapped", rows, rows)
    (run,) = evaluate(store.stream("swapped", domain_order=[0, 1]), Memoriser)["runs"]
    assert run["seen_accuracy"] == [1, 0.5]


def test_a_domains_test_rows_count_though_it_lacked_their_class(store):
    train, test = np.array([0, 1, 0, 0]), np.array([0, 1, 1, 2])
    store.add("gaps", *((y[:, None], y, [0, 0, 1, 1]) for y in (train, test)))
    (run,) = evaluate(store.stream("gaps", domain_order=[0, 1]), Memoriser)["runs"]
    assert run["seen_accuracy"] == [1, run["accuracy"]] == [1, 0.75]


def test_a_mean_over_some_tasks_is_not_passed_off_as_the_fields(plain, warned):
    stream = plain.stream("plain", domain_order=[0, 1], repeats=2)
    mean = evaluate(stream, Memoriser, checkpoints=2)["mean"]
    assert mean["incremental_accuracy"] is mean["accuracy_forgetting"] is None
    assert "too-few-checkpoints" in warned


class Quiet:
    def update(self, statistics):
        return False


@pytest.mark.parametrize("size", [7, 64, 256])
@pytest.mark.parametrize("detector", [None, Quiet])
@pytest.mark.parametrize(
    "options",
    [{"online": True}, {"online": True, "blur": 0.8}, {"blur": 0.5}, {"increments": 2}],
    ids=str,
)
def test_no_row_of_the_next_task_is_learnt_before_a_task_is_scored(plain, options, detector, size):
    grouped = {} if "increments" in options else {"group_by": "class", "experiences": 3}
    stream = plain.stream("plain", shuffle=False, **grouped | options)
    learnt, at_the_end = [], []

    class Spy(Memoriser):
        def learn(self, x, y):
            assert 0 < len(y) <= size
            learnt.extend(y.tolist())
            super().learn(x, y)

        def end_task(self):
            at_the_end.append(set(learnt))

    (run,) = evaluate(stream, Spy, detector, batch_size=size)["runs"]
    assert run["forward_transfer"] == 0.5
    assert [max(each) // 2 <= task for task, each in enumerate(at_the_end)] == [True] * 3
    assert learnt == np.concatenate([y for _, y in stream.batches(size)]).tolist()


def test_a_task_is_learnt_whole_and_ended_before_it_is_tested(plain):
    events = []

    class Told(Memoriser):
        def end_task(self):
            events.append(self.counts.tolist())

        def predict(self, x):
            assert events[-1] == self.counts.tolist()
            return super().predict(x)

    results = evaluate(plain.stream("plain", increments=[4, 1]), Told, test_every=0)
    assert events == [[50] * 4 + [0, 0], [50] * 5 + [0], [50] * 6]
    assert results["runs"][0]["end_task"] is True


def test_a_detector_gets_no_short_batch_at_a_boundary(plain):
    sizes = []

    class Watched(Memoriser):
        def watch(self, detector):
            pass

        def learn(self, x, y):
            sizes.append(len(y))

    (run,) = evaluate(plain.stream("plain", increments=2), Watched, Quiet)["runs"]
    assert run["late_rows"] == 100 - 64
    assert sizes == [64] * 4 + [44]


def test_a_detector_that_only_sees_scores_gets_whole_batches_and_changes_nothing(learnable):
    stream, losses = learnable.stream("blobs", increments=1), []

    class Counting:
        def update(self, statistics):
            losses.append(statistics["loss"])

    alone, beside = (evaluate(stream, "ncm", each)["runs"][0] for each in (None, Counting))
    assert len(losses) == len(stream.batches(64)) - 1
    assert all(beside[key] == alone[key] for key in alone.keys() - {"seconds", "code"})


@pytest.mark.slow
def test_the_report_shows_the_stream_that_was_run(learnable):
    for increments in (1, 2):
        evaluate(learnable.stream("blobs", increments=increments), "ncm", folder=learnable.root)
    page, _, table = write_report(learnable, learnable.root / "report.html")
    assert re.search("tasks: [24];", page.read_text())
    methods = sorted(line.split(",")[1] for line in table.read_text().splitlines()[1:])
    assert methods == ["ncm [increments=[1]]", "ncm [increments=[2]]"]


def test_an_end_task_that_needs_arguments_is_left_alone(plain, warned):
    class Other(Memoriser):
        def end_task(self, dataset):
            raise AssertionError

    assert evaluate(plain.stream("plain", increments=3), Other)["runs"][0]["end_task"] is False
    assert "end-task-not-called" in warned


@pytest.mark.slow
def test_the_command_says_what_each_score_is(learnable):
    run = ["run", "blobs", "--root", learnable.root, "--learner"]
    printed = command(*run, "ranpac", "-L", "ridge=per-task", "--set", "increments=2").stdout
    title, heading, *_ = printed.splitlines()
    assert title.endswith("told when tasks end")
    assert [each.strip() for each in heading.split("  ") if each][:7] == [
        "seed",
        "accuracy",
        "incremental accuracy",
        "forgetting, accuracy",
        "task-aware accuracy",
        "anytime accuracy",
        "AUC",
    ]
    assert "forgetting, AUC" in heading
    assert "seen-class accuracy after each task" in printed
    assert "chosen ridge" in printed
    assert "told" not in command(*run, "ranpac", "--set", "increments=2").stdout
    table = write_report(learnable, learnable.root / "report.html")[-1].read_text()
    assert table.startswith("Stream,Method,Seeds,Accuracy,Accuracy ±95%,Incremental accuracy")
    assert '"Forgetting, AUC"' in table
    assert "omit test_every" in command_error(*run, "ncm", "--whole-tasks", "--test-every", 9)
    assert "gives only" in command_error(*run, "ncm", "--test-every", 10**9)


def test_uneven_passes_are_stated(plain):
    run = ["run", "plain", "--root", plain.root, "--learner", "ncm", "--set", "group_by=class"]
    stream = plain.stream("plain", group_by="class")
    passes = np.diff([0, *stream.boundaries(64), len(stream.batches(64))]) * 64 / 50
    assert command_json(*run)["runs"][0]["passes"] == pytest.approx(passes)
    assert (
        f"had {passes.min().round(1):g} to {passes.max().round(1):g} passes" in command(*run).stderr
    )
    assert "passes over" not in command(*run, "--set", "online=true").stderr


def test_a_run_that_was_scored_in_the_old_way_is_not_reused(learnable):
    streams = [learnable.stream("blobs", seed, increments=2) for seed in range(2)]
    evaluate(streams, "ncm", folder=learnable.root)
    for path in learnable.root.glob("runs/*/*/seed-*.json"):
        old = json.loads(path.read_text()) | {"forward_transfer": 0.9}
        del old["scoring"], old["checksum"]
        path.write_text(json.dumps(old | {"checksum": digest(old)}))
    evaluate(streams[0], "ncm", folder=learnable.root)
    (summary,) = learnable.root.glob("runs/*/*/results.json")
    assert [run["forward_transfer"] for run in json.loads(summary.read_text())["runs"]] == [0.5]


def test_accuracy_forgetting_ranks_fine_tuning_last(store):
    store.add("ten", blobs(3000, classes=10), blobs(500, seed=1, classes=10))
    stream = store.stream("ten", increments=2, epochs=3)
    sgd, er, ncm = (evaluate(stream, n, test_every=0)["mean"] for n in ("sgd", "er", "ncm"))
    assert sgd["accuracy_forgetting"] > 0.5 > er["accuracy_forgetting"]
    assert ncm["accuracy_forgetting"] < 0.1
