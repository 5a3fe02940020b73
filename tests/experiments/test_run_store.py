"""Stored runs belong to the method that made them, add up over processes, and survive damage."""

import csv
import errno
import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
from helpers import REPOSITORY, blobs, command, command_error, command_json, run

from stream_store import Store, StreamStoreError, evaluate, record, write_report
from stream_store._util.code_hash import code_hash
from stream_store.evaluation.options import RunOptions
from stream_store.experiments import run_store
from stream_store.experiments.jobs import RunJob
from stream_store.experiments.method_spec import learner_spec
from stream_store.experiments.run_store import RunStore
from stream_store.experiments.summaries import method_title
from stream_store.learners import NCM, SGD, SLDA, MetaSampling

SHORT = {"permutations": 2, "rotations": 0, "switch_probability": 0.5}
FLAGS = [part for key, value in SHORT.items() for part in ("--set", f"{key}={value}")]
OLD = REPOSITORY / "tests/release/format1/store"


class Constant:
    def __init__(self, favourite=0, scores=None):
        self.scores = np.eye(4)[favourite] * 2 if scores is None else scores[2000:2004]

    def learn(self, x, y):
        pass

    def predict(self, x):
        return np.tile(self.scores, (len(x), 1))


@pytest.fixture
def stream(learnable):
    return learnable.stream("blobs", **SHORT)


def stored(root):
    return {method_title(each): each for each in RunStore(root).results()}


def seeds(results):
    return [each["seed"] for each in results["runs"]]


def accuracy(*arguments, **options):
    return evaluate(*arguments, **options)["mean"]["accuracy"]


def test_an_object_never_stands_in_for_a_name_or_for_another_object(stream, tmp_path):
    right = accuracy(stream, "slda", folder=tmp_path)
    objects = [SLDA(shape=(16,), num_classes=4, shrinkage=each) for each in (1e-4, 1e-4, 1)]
    x, y = blobs(100_000)
    objects[0].learn(x, (y + 1) % 4)  # it has the default options, and has been taught wrongly
    scores = [accuracy(stream, each, folder=tmp_path) for each in objects]
    assert scores[0] < 0.5 < right
    assert accuracy(stream, "slda", folder=tmp_path) == right
    filed = [each["mean"]["accuracy"] for each in stored(tmp_path).values()]
    assert sorted(filed) == sorted([right, *scores])


def test_functions_and_large_options_are_told_apart(stream, tmp_path):
    for favourite in (0, 1):
        evaluate(stream, lambda label=favourite: Constant(label), folder=tmp_path)
        scores = np.zeros(5000)  # two such arrays print alike
        scores[2000 + favourite] = 2
        found = accuracy(
            stream, f"{__name__}:Constant", learner_options={"scores": scores}, folder=tmp_path
        )
        assert found == (stream[0].test.labels() == favourite).mean()
    assert len(stored(tmp_path)) == 4


def test_one_method_is_filed_once_however_it_is_spelt(stream, tmp_path):
    spellings = [("slda", {}), ("SLDA", {}), (SLDA, {"shrinkage": None})]
    spellings += [("stream_store.learners:SLDA", {})]
    spellings += [("slda", {"shrinkage": 1}), ("slda", {"shrinkage": "1e0"})]
    spellings += [(Constant, {}), (f"{__name__}:Constant", {"favourite": 0})]
    for seed, (learner, options) in enumerate(spellings):
        results = evaluate(
            stream.with_seed(seed), learner, learner_options=options, folder=tmp_path
        )
        assert results["learner"]["options"] == options
    assert {name: seeds(each) for name, each in stored(tmp_path).items()} == {
        "slda": [0, 1, 2, 3],
        "slda(shrinkage=1)": [4, 5],
        f"{__name__}:Constant": [6, 7],
    }


@pytest.mark.slow
def test_a_job_array_adds_up(learnable, tmp_path):
    program = [sys.executable, REPOSITORY / "cli.py", "run", "blobs", "--learner", "ncm", *FLAGS]
    quiet = {"cwd": tmp_path, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    jobs = [subprocess.Popen([*program, "--seeds", str(seed)], **quiet) for seed in range(4)]
    assert [job.wait() for job in jobs] == [0] * 4
    together = evaluate([learnable.stream("blobs", seed, **SHORT) for seed in range(4)], "ncm")
    (folder,) = learnable.root.glob("runs/*/*")
    for found in (json.loads((folder / "results.json").read_text()), stored(learnable.root)["ncm"]):
        assert seeds(found) == [0, 1, 2, 3]
        assert found["mean"]["auc"] == together["mean"]["auc"]
        assert found["interval"]["auc"] == together["interval"]["auc"]
    table = write_report(learnable, tmp_path / "r.html", learnable.stream("blobs", tasks=2))[-1]
    assert [row["Seeds"] for row in csv.DictReader(table.read_text().splitlines())] == ["4"]


SCRIPT = """
import sys
from stream_store import Store, evaluate
from stream_store.learners import NCM
SIGN = int(sys.argv[2])
class Mine(NCM):
    def predict(self, x):
        return SIGN * super().predict(x)
evaluate(Store("data").stream("blobs", int(sys.argv[1]), tasks=2), Mine, folder="data")
"""


def test_a_scripts_own_class_adds_up_until_what_it_reads_changes(learnable, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    for seed, sign in ((0, 1), (1, 1), (2, -1)):
        run(tmp_path, sys.executable, "script.py", seed, sign)
    assert sorted(map(seeds, stored(learnable.root).values())) == [[0, 1], [2]]


def test_seeds_on_replaced_features_are_not_averaged_in(learnable, stream, warned):
    evaluate([stream, stream.with_seed(1)], "ncm", folder=learnable.root)
    learnable.add("blobs", blobs(300), blobs(100, seed=1))
    evaluate(learnable.stream("blobs", 2, **SHORT), "ncm", folder=learnable.root)
    assert seeds(stored(learnable.root)["ncm"]) == [2]
    assert "outdated-runs" in warned


def test_an_old_job_array_adds_up_too(tmp_path):
    root = shutil.copytree(OLD, tmp_path / "data")
    (path,) = root.glob("runs/*/slda-*/results.json")
    whole = json.loads(path.read_text())
    path.write_text(json.dumps(whole | {"runs": whole["runs"][1:]}))
    assert stored(root)["slda(shrinkage=0.5)"]["mean"] == whole["mean"]


def each_key_changed(text):
    """The text with one key misspelt, for each distinct key in turn."""
    keys = dict.fromkeys(part.rpartition('"')[2] for part in text.split('": ')[:-1])
    return [text.replace(f'"{key}": ', f'"{key}x": ', 1) for key in keys]


@pytest.mark.parametrize("name", ["seed-0.json", "results.json"])
@pytest.mark.parametrize("age", ["old", "new"])
def test_a_changed_key_spoils_no_other_run(tmp_path, name, age):
    store = Store(shutil.copytree(OLD, tmp_path / "data"))
    if age == "new":
        shutil.rmtree(store.root / "runs")
        streams = [store.stream("domains", seed, **SHORT) for seed in (0, 1)]
        evaluate(streams, "sgd", store.root / "z.safetensors", folder=store.root)
        evaluate(streams, "ncm", folder=store.root)
    (path,) = store.root.glob(f"runs/*/sgd-z-*/{name}")
    before = [each["mean"] for each in RunStore(store.root).results()]
    for damaged in each_key_changed(path.read_text()):
        path.write_text(damaged)
        after = [each["mean"] for each in RunStore(store.root).results()]
        assert all(mean in before for mean in after)
        # Only an old summary holds something that no other file does.
        assert len(after) >= len(before) - ((age, name) == ("old", "results.json"))


def test_a_changed_score_is_run_again(learnable, stream, warned):
    right = accuracy(stream, "ncm", folder=learnable.root)
    (path,) = learnable.root.glob("runs/*/*/seed-0.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"accuracy": 0.999}))
    assert accuracy(stream, "ncm", folder=learnable.root) == right
    assert "damaged-file" in warned


@pytest.mark.parametrize("damage", [(b"names", b"namex"), (b"changes", b"chanxes"), None])
def test_damaged_statistics_are_recorded_again(stream, tmp_path, damage):
    right = record(stream, "loss", folder=tmp_path).statistics["loss"]
    (path,) = tmp_path.glob("statistics/*/*")
    content = path.read_bytes()
    path.write_bytes(content.replace(*damage) if damage else content[:-4] + bytes(4))
    np.testing.assert_array_equal(record(stream, "loss", folder=tmp_path).statistics["loss"], right)


def test_a_store_that_cannot_be_written_is_refused_before_any_work(learnable, monkeypatch):
    monkeypatch.setattr(SGD, "learn", None)
    monkeypatch.setattr("stream_store.analysis.report.page.render", None)
    for name in ("runs", "statistics", "pages"):
        (learnable.root / name).write_text("")  # permissions would not stop the superuser
    where = ("blobs", "--root", learnable.root)
    assert "Give --folder" in command_error("run", *where, "--learner", "sgd")
    assert "Give --folder" in command_error("record", *where)
    output = learnable.root / "pages/r.html"
    assert "another --output" in command_error("report", *where, "--output", output)


def test_a_disk_that_fills_during_a_run_loses_no_score(learnable, stream, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(run_store, "write_text", full)
    result = command("run", "blobs", "--root", learnable.root, "--learner", "ncm", *FLAGS, "--json")
    assert json.loads(result.stdout)["mean"]["accuracy"] == accuracy(stream, "ncm")
    assert result.exit_code == 1
    assert "No space left" in result.stderr


def test_a_job_runs_in_another_process(stream):
    job = RunJob(stream.with_seed(3), learner_spec("slda"), None, RunOptions(batch_size=7))
    assert len(pickle.dumps(job)) < 10_000  # the features are 64,000 bytes
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        there = pool.submit(job.run).result()
    here = evaluate(stream.with_seed(3), "slda", batch_size=7)["runs"][0]
    assert type(there) is dict
    assert there | {"seconds": 0, "code": ""} == here | {"seconds": 0, "code": ""}


def test_streams_on_other_features_are_not_seeds_of_one(learnable, stream):
    learnable.add("blobs", blobs(300), blobs(100, seed=1))
    with pytest.raises(StreamStoreError, match="differ only in their seeds"):
        evaluate([stream, learnable.stream("blobs", 1, **SHORT)], NCM)


def test_a_summary_holds_what_the_command_printed(learnable):
    printed = command_json("run", "blobs", "--root", learnable.root, "--learner", "ncm", *FLAGS)
    assert stored(learnable.root) == {"ncm": printed}


MINE = "class Mine(NCM):\n    def predict(self, x): return super().predict(x)"
EDITS_ITSELF = """
import pathlib, sys
import mine
from stream_store import Store, evaluate
stream = Store("data").stream("blobs", tasks=2)
if sys.argv[1] == "late":
    evaluate(stream, mine.Mine, folder="data")
path = pathlib.Path("mine.py")
path.write_text(path.read_text().replace("return ", "return -"))
evaluate(stream, mine.Mine, folder="data")
"""


@pytest.mark.slow
@pytest.mark.parametrize("when", ["early", "late"])
def test_code_edited_after_its_import_does_not_pass_for_the_file(learnable, tmp_path, when):
    (tmp_path / "mine.py").write_text(SCRIPT.split("SIGN =")[0] + MINE)
    writing = {"environment": {"PYTHONDONTWRITEBYTECODE": ""}}
    assert "older code runs" in run(tmp_path, sys.executable, "-c", EDITS_ITSELF, when, **writing)
    again = run(tmp_path, "stream-store", "run", "blobs", "--tasks", 2, "--learner", "mine:Mine")
    assert "finished earlier" not in again
    assert stored(learnable.root)["mine:Mine"]["mean"]["accuracy"] < 0.25


def test_a_function_must_make_a_new_learner_for_each_seed(stream):
    only = Constant()
    with pytest.raises(StreamStoreError, match="same object twice"):
        evaluate([stream, stream.with_seed(1)], lambda: only)


def test_a_built_in_learners_code_includes_its_parts(monkeypatch):
    read = Path.read_bytes
    before = [code_hash(each) for each in (SLDA, MetaSampling)]
    for part, learner in (("heads", SLDA), ("sgd", MetaSampling)):
        monkeypatch.setattr(Path, "read_bytes", lambda f, p=part: read(f) + b"#" * (f.stem == p))
        assert code_hash(learner) not in before


def test_seeds_that_are_being_run_again_are_not_called_left_out(learnable, stream, warned):
    evaluate([stream.with_seed(seed) for seed in range(3)], "ncm", folder=learnable.root)
    learnable.add("blobs", blobs(300), blobs(100, seed=1))
    again = [learnable.stream("blobs", seed, **SHORT) for seed in range(3)]
    evaluate(again, "ncm", folder=learnable.root)
    assert seeds(stored(learnable.root)["ncm"]) == [0, 1, 2]
    assert "outdated-runs" not in warned
