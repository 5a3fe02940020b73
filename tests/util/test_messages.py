"""Log messages, progress bars and warnings can be silenced and filtered in the usual ways."""

import pickle
import sys
import warnings

import pytest
from helpers import blobs, command, run, warns

from stream_store import StreamStoreWarning, compare, evaluate

SCRIPT = """
import logging, warnings
import numpy as np
import stream_store
{setup}
store = stream_store.Store("data")
store.add("rows", (np.random.default_rng(0).random((40, 3)), np.arange(40) % 2))
stream_store.evaluate(store.stream("rows", tasks=2), "ncm")
"""
MESSAGE, BAR, WARNING = "is held out", "ncm, seed 0", "[default-transforms]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "environment", "shown"),
    [
        ("", {}, [MESSAGE, BAR, WARNING]),
        ("", {"TQDM_DISABLE": "1"}, [MESSAGE, WARNING]),
        ("", {"PYTHONWARNINGS": "ignore:::stream_store"}, [MESSAGE, BAR]),
        ("logging.getLogger('stream_store').setLevel('WARNING')", {}, [WARNING]),
        ("logging.disable()", {}, [WARNING]),
        ("logging.basicConfig()", {}, [MESSAGE, BAR, WARNING]),
        ("logging.captureWarnings(True)", {}, [MESSAGE, BAR]),
    ],
)
def test_what_a_script_prints(tmp_path, setup, environment, shown):
    printed = run(
        tmp_path, sys.executable, "-c", SCRIPT.format(setup=setup), environment=environment
    )
    assert [each for each in (MESSAGE, BAR, WARNING) if each in printed] == shown
    assert printed.count(MESSAGE) <= 1


def test_warnings_are_filtered_by_category_or_code(learnable, warned):
    stream = learnable.stream("blobs", tasks=2)
    evaluate(stream, "ncm")
    assert warned == ["default-transforms", "partial-passes"]
    warnings.filterwarnings("ignore", ".*default-transforms", StreamStoreWarning)
    evaluate(stream, "ncm")
    assert warned[2:] == ["partial-passes"]
    warnings.simplefilter("error", StreamStoreWarning)
    with pytest.raises(StreamStoreWarning) as caught:
        evaluate(stream, "ncm")
    assert pickle.loads(pickle.dumps(caught.value)).code == "default-transforms"


@pytest.mark.parametrize("before", [False, True])
def test_quiet_leaves_the_results_and_the_warnings(learnable, before):
    arguments = [
        "run",
        "blobs",
        "--learner",
        "ncm",
        "--tasks",
        2,
        "--fresh",
        "--root",
        learnable.root,
    ]
    quiet = command(*(["--quiet", *arguments] if before else [*arguments, "--quiet"]))
    assert "accuracy" in quiet.stdout
    assert [line.split(":")[0] for line in quiet.stderr.splitlines()] == ["Warning"] * 2
    usual = command(*arguments).stderr
    assert BAR in usual
    assert "results.json" in usual


class NeedsAnArgument:
    def learn(self, x, y):
        pass

    def predict(self, x):
        return x[:, :4]

    def end_task(self, dataset):
        pass


@pytest.mark.slow
def test_a_workers_warning_reaches_the_caller(store):
    store.add("rows", blobs(40), blobs(20))
    with warns("end-task-not-called"):
        compare(store.stream("rows", increments=2), [NeedsAnArgument], jobs=1)
