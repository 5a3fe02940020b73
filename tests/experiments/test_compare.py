"""`compare`: how it chooses, what it saves itself, and what it survives."""

import contextlib
import json
import multiprocessing
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from helpers import blobs, command, command_error, command_json, exits_within, run

from stream_store import StreamStoreError, compare, evaluate, learners
from stream_store.commands.method_flags import parse_methods
from stream_store.experiments.worker_pools import LocalPool, processes_started_early

SHRINKAGES = [1e-6, 0.01, 0.9]
OWN = """
import os, pathlib, time
from stream_store.learners import NCM

class Odd(NCM):
    def __init__(self, shape, num_classes, seed, trouble=None):
        super().__init__(shape=shape, num_classes=num_classes)
        with open(pathlib.Path(__file__).with_name("made.txt"), "a") as log:
            print(seed, os.getpid(), file=log)
        if seed == 1 and trouble == "raises":
            raise ZeroDivisionError("no luck")
        if seed == 1 and trouble == "dies":
            os._exit(9)
        while seed == 1 and pathlib.Path(__file__).with_name("hold").exists():
            time.sleep(0.05)
"""


@pytest.fixture
def stream(store):
    """Columns of very different scales, so that shrinkage matters."""
    scales = np.logspace(-1, 1, 16, dtype=np.float32)
    splits = [blobs(rows, seed=seed, classes=6, spread=2) for seed, rows in enumerate((600, 300))]
    store.add("rows", *((x * scales, y) for x, y in splits))
    return store.stream("rows", increments=2)


@pytest.fixture
def project(stream, store):
    folder = store.root.parent
    (folder / "own.py").write_text(OWN)
    return folder


def arguments(*more):
    return ["stream-store", "compare", "rows", "--set", "increments=2", "--test-every=0", *more]


def untimed(found):
    return [[run | {"seconds": None} for run in each["runs"]] for each in found["results"]]


def made(project):
    path = project / "made.txt"
    lines = path.read_text().splitlines() if path.exists() else []
    return [tuple(map(int, line.split())) for line in lines]


@pytest.mark.parametrize(
    ("learner", "grid"),
    [
        ("slda", {"shrinkage": SHRINKAGES}),
        ("ranpac", {"ridge": [1e-4, 1, 100], "projections": [20, 50]}),
        ("klda", {"shrinkage": SHRINKAGES, "projections": [40]}),
        ("fecam", {"diagonal": [0.001, 1, 100]}),
    ],
)
@pytest.mark.parametrize("score", ["accuracy", "incremental_accuracy"])
def test_a_shared_pass_scores_each_point_as_its_own_run_would(store, stream, learner, grid, score):
    found = compare(stream, {"learner": learner, "grid": grid}, choose_by=score, test_every=0)
    choice, held_out = (
        found["entries"][0]["choice"],
        store.stream("rows", increments=2, validation=0.2),
    )
    alone = [
        evaluate(held_out, learner, learner_options=each["options"], split="validation")
        for each in choice["tried"]
    ]
    scores = [each["mean"][score] for each in alone]
    assert len(set(scores)) > 1
    assert [each["score"] for each in choice["tried"]] == pytest.approx(scores)
    assert choice["options"] == choice["tried"][np.argmax(scores)]["options"]
    tested = evaluate(stream, learner, learner_options=choice["options"])
    assert found["results"][0]["mean"][score] == pytest.approx(tested["mean"][score])


def test_a_grid_makes_one_pass_and_equal_seeds_one_run(stream, monkeypatch):
    rows, learn = [], learners.SLDA.learn
    monkeypatch.setattr(
        learners.SLDA, "learn", lambda s, x, y: (rows.append(len(y)), learn(s, x, y))
    )
    method = {"learner": "slda", "grid": {"shrinkage": SHRINKAGES}}
    (results,) = compare(stream, method, seeds=range(4), test_every=0)["results"]
    chosen = {"learner_options": results["learner"]["options"], "test_every": 0}
    assert sum(rows) == pytest.approx(480 + 600, abs=3)
    assert [run.get("same_as_seed") for run in results["runs"]] == [None, 0, 0, 0]
    own = evaluate(stream.with_seed(3), "slda", **chosen)["runs"][0]
    for key in ("accuracy", "incremental_accuracy", "auc", "fingerprint"):
        assert results["runs"][3][key] == pytest.approx(own[key])


@pytest.mark.parametrize(
    ("learner", "recipe", "options"),
    [
        ("ranpac", {"increments": 2}, {"test_every": 0}),  # its projection follows the seed
        ("ncm", {"increments": 2}, {}),  # anytime tests fall within tasks
        ("ncm", {"increments": 2, "validation": 0.2}, {"test_every": 0}),
        ("ncm", {"increments": 2, "blur": 0.3}, {"test_every": 0}),
        ("ncm", {"si_blurry": [0.5, 0.3], "experiences": 2}, {"test_every": 0}),
        ("ncm", {"group_by": "class", "experiences": 3}, {"test_every": 0}),
        ("ncm", {"permutations": 2, "rotations": 0}, {}),
    ],
)
def test_seeds_that_may_differ_are_all_run(store, stream, learner, recipe, options):
    method = {
        "learner": learner,
        "learner_options": {"projections": 30} if learner != "ncm" else {},
    }
    found = compare(store.stream("rows", **recipe), method, seeds=range(3), **options)
    assert not any("same_as_seed" in run for run in found["results"][0]["runs"])


class Guess:
    def __init__(self, answer):
        self.answer = answer

    def learn(self, x, y):
        pass

    def predict(self, x):
        return np.eye(2)[[self.answer] * len(x)]


def test_no_test_score_chooses(store):
    x = np.random.default_rng(0).random((100, 2))
    mostly_zeros = (np.arange(100) < 20).astype(int)
    store.add("flipped", (x, mostly_zeros), (x + 1, 1 - mostly_zeros))
    stream = store.stream("flipped", permutations=0, rotations=0)
    found = compare(stream, {"learner": Guess, "grid": {"answer": [1, 0]}})
    assert found["entries"][0]["choice"]["options"] == {"answer": 0}
    assert found["results"][0]["mean"]["accuracy"] == 0.2


@pytest.mark.slow
def test_results_are_those_of_run_with_any_number_of_jobs(project, store):
    asked = ["--learner=er", "--learner=ncm", "--seeds=0-2", "--root", store.root, "--fresh"]
    one = command_json(*arguments(*asked)[1:])
    two = command_json(*arguments(*asked, "--jobs=2")[1:])
    assert untimed(one) == untimed(two)
    assert command_json("run", *arguments(*asked[1:-1])[2:]) == two["results"][1]


@pytest.mark.slow
@pytest.mark.parametrize(("trouble", "cause"), [("raises", "no luck"), ("dies", "process died")])
def test_a_failed_job_spoils_no_other(project, trouble, cause):
    asked = [f"--learner=Odd=own:Odd(trouble={trouble})", "--learner=slda", "--seeds=0-2"]
    printed = run(project, *arguments(*asked, "--output=paper"), ok=False)
    assert "Odd, on rows [increments=2]: seed 1 failed" in printed
    assert cause in printed
    assert "(2 of 3 seeds)" in printed
    saved = json.loads((project / "paper/comparison.json").read_text())
    assert [[r["seed"] for r in each["runs"]] for each in saved["results"]] == [[0, 2], [0, 1, 2]]


@pytest.mark.slow
def test_workers_that_start_early_get_the_jobs_and_unused_ones_are_stopped():
    def is_prepared():
        return "colorsys" in sys.modules

    before = set(multiprocessing.active_children())
    with processes_started_early(2, 1, ["colorsys"]):
        early = set(multiprocessing.active_children()) - before
        with contextlib.closing(LocalPool(is_prepared, 1, 1)) as pool:
            assert pool.call(False) is True
            assert set(multiprocessing.active_children()) - before == early
            assert not any(exits_within(process, 0) for process in early)
    assert early
    assert all(exits_within(process, 20) for process in early)


def test_a_failed_point_is_never_chosen(stream):
    found = compare(stream, {"learner": "fecam", "grid": {"off_diagonal": [5, 0.5]}})
    assert found["entries"][0]["choice"]["options"] == {"off_diagonal": 0.5}
    assert [each["options"] for each in found["failures"]] == [{"off_diagonal": 5}]


def started(project, *more):
    """A comparison whose seed 1 waits for as long as the file `hold` is there."""
    (project / "hold").touch()
    program = [sys.executable, "-c", "from stream_store.commands import app; app()"]
    asked = arguments("--learner=own:Odd", "--learner=slda", "--seeds=0-3", "--format=csv", *more)
    process = subprocess.Popen([*program, *asked[1:]], cwd=project, stdout=subprocess.PIPE)
    while not (dict(made(project)).get(1) and list(project.glob("data/runs/*/own*/seed-*"))):
        assert process.poll() is None
        time.sleep(0.05)
    return process, psutil.Process(dict(made(project))[1])


def unbroken(project):
    asked = ["--learner=own:Odd", "--learner=slda", "--seeds=0-3", "--output=whole", "--fresh"]
    run(project, *arguments(*asked))
    return (project / "whole/table.csv").read_bytes()


@pytest.mark.slow
@pytest.mark.skipif(len(psutil.Process().cpu_affinity()) < 2, reason="one job would hold the rest")
def test_a_killed_comparison_goes_on_and_leaves_no_worker(project):
    process, worker = started(project, "--jobs=2")
    process.kill()
    while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.05)
    process.communicate()
    finished = {int(path.stem[5:]) for path in project.glob("data/runs/*/own*/seed-*")}
    for name in ("hold", "made.txt"):
        (project / name).unlink()
    run(project, *arguments("--learner=own:Odd", "--learner=slda", "--seeds=0-3", "--output=out"))
    assert {seed for seed, _ in made(project)} == {0, 1, 2, 3} - finished
    assert (project / "out/table.csv").read_bytes() == unbroken(project)


@pytest.mark.e2e
@pytest.mark.skipif(len(psutil.Process().cpu_affinity()) < 2, reason="one job would hold the rest")
def test_ray_gives_the_same_table_though_a_worker_is_killed(project, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (project / "params.yaml").write_text("recipes: {}\nengine: ray\n")
    process, worker = started(project)
    assert "ray::" in " ".join(worker.cmdline())
    worker.kill()
    (project / "hold").unlink()
    table, _ = process.communicate()
    assert process.returncode == 0
    (project / "params.yaml").unlink()
    assert table == unbroken(project)


@pytest.mark.slow
def test_a_job_array_adds_up_to_one_table(project, store):
    program = [sys.executable, "-c", "from stream_store.commands import app; app()"]
    asked = arguments("--learner=ranpac(projections=30, ridge=0.001,1,100)")[1:]
    array = [subprocess.Popen([*program, *asked, f"--seeds={n}"], cwd=project) for n in range(3)]
    assert [each.wait() for each in array] == [0, 0, 0]
    asked += ["--seeds=0-2", "--root", store.root]
    whole = command_json(*asked, "--folder", project / "apart")
    printed = command(*asked, "--json")
    assert "comparing" not in printed.stderr  # the bar, which a job would bring
    added = json.loads(printed.stdout)
    assert (untimed(added), added["entries"]) == (untimed(whole), whole["entries"])


def test_validation_trials_stay_out_of_the_runs(store, stream):
    compare(stream, {"learner": "slda", "grid": {"shrinkage": SHRINKAGES}}, folder=store.root)
    (path,) = store.root.glob("runs/*/*/results.json")
    assert json.loads(path.read_text())["protocol"]["split"] == "test"


def test_methods_as_people_type_them():
    typed = ["My net (big) = er( memory = 20; 50 , learning-rate=0.1 detector=z )", "ncm,isolated"]
    er, ncm, isolated = parse_methods(typed, ["momentum=0,0.9"], "ewma", ["statistic=energy"])
    assert (er["title"], er["learner"], er["detector"]) == ("My net (big)", "er", "z")
    assert er["grid"] == {"momentum": [0, 0.9], "memory": [20, 50]}
    assert er["learner_options"] == {"learning_rate": 0.1}
    assert er["detector_options"] == {"statistic": "energy"}
    assert (ncm["grid"], ncm["detector"], isolated.get("detector")) == ({}, "ewma", None)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--learner=slda(shrinkge=1,2)"], "Did you mean 'shrinkage'"),
        (["--learner=slda(shrinkage=0.1,7)"], "shrinkage"),
        (["--learner=slda(0.1)"], "KEY=VALUE"),
        (["--learner=slda(shrinkage=0.1"], "--learner takes"),
        (["--learner=ncm", "-L", "ridge=1"], "none of these learners has the option 'ridge'"),
        (["--learner=ncm", "--learner=NCM"], "listed twice"),
        (["--learner=ncm", "--score=acuracy"], "Did you mean 'accuracy'"),
        (["--learner=ncm", "--choose-by=test"], "unknown score"),
        (
            ["--learner=slda(shrinkage=0.1,0.2)", "--set=validation=0.2", "--split=validation"],
            "score it on the test split",
        ),
        (["--learner=ncm", "--jobs=0"], "jobs"),
        (["--learner=ncm", "--format=pdf"], "unknown format"),
    ],
)
def test_a_slip_is_named_before_any_job(store, stream, flags, cause):
    assert cause in command_error("compare", "rows", "--root", store.root, *flags)
    assert not (store.root / "runs").exists()


def test_a_count_is_not_taken_for_a_seed(stream):
    with pytest.raises(StreamStoreError, match=r"such as range\(5\)"):
        compare(stream, "ncm", seeds=5)


def test_the_terminal_shows_what_was_chosen(store, stream):
    asked = arguments("--learner=slda(shrinkage=0.000001,0.5,0.9)", "--root", store.root)
    printed = command(*asked[1:]).stdout
    assert "shrinkage=1e-06" in printed
    assert "the best of 3; at the edge of the grid in shrinkage" in printed


def test_a_title_hides_no_condition(store, stream):
    methods = {"Ours": {"learner": "ncm", "whole_tasks": True}, "Plain": "slda"}
    methods["V"] = {"learner": "slda", "split": "validation", "batch_size": 8}
    changed = store.stream("rows", increments=2, validation=0.2, imbalance=5)
    table = compare(changed, methods, seeds=[0, 1]).table()
    assert "Ours received whole tasks" in table
    assert "V used batches of 8." in table
    assert "imbalance=5" in table
    (row,) = [line for line in table.splitlines() if line.startswith("| V ")]
    assert "(validation)" in row
    assert "**" not in row


def test_a_watching_detectors_grid_is_chosen_by_f1(stream):
    method = {"learner": "ncm", "detector": "z", "grid": {"detector.threshold": [1e9, 3]}}
    (entry,) = compare(stream, method, batch_size=8, test_every=0)["entries"]
    assert (entry["choice"]["by"], entry["choice"]["options"]) == ("f1", {"detector.threshold": 3})


class OwnHead(learners.IsolatedHead):
    """It inherits the true task of every test row."""


class Restarting(learners.NCM):
    restarts_each_task = True


@pytest.mark.parametrize("learner", [OwnHead, Restarting])
def test_a_learner_that_is_told_the_tasks_is_not_ranked(stream, learner):
    entries = compare(stream, {"own": learner, "ncm": "ncm"}, seeds=[0])["entries"]
    assert {each["method"]: each["upper_bound"] for each in entries} == {"own": True, "ncm": False}
