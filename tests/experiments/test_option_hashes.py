"""Options that JSON cannot hold are identified by a hash, which must tell them apart."""

import importlib
import sys
from types import SimpleNamespace

from helpers import blobs, run

from stream_store import evaluate
from stream_store.experiments.cache_keys import json_safe, object_hash

SCRIPT = """
from stream_store.experiments.cache_keys import object_hash
class Mine: pass
print(object_hash(Mine), object_hash(Mine()))
"""
LEARNER = """
class Constant:
    def __init__(self, num_classes, choose):
        self.scores = [float(label == choose()) for label in range(num_classes)]
    def learn(self, x, y): pass
    def predict(self, x): return [self.scores] * len(x)
"""


def test_objects_that_differ_only_in_a_checksum_have_different_hashes():
    first, second = (SimpleNamespace(md5=digit * 32) for digit in "ab")
    assert object_hash(first) != object_hash(second)


def test_a_class_of_a_script_has_the_same_hash_in_every_process(tmp_path):
    first, second = (run(tmp_path, sys.executable, "-c", SCRIPT) for _ in range(2))
    assert first == second


def test_a_dict_may_have_any_keys():
    assert json_safe({"costs": {(0, 1): 2}}) != json_safe({"costs": {(0, 1): 3}})


def test_editing_a_function_that_is_an_option_runs_again(store, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "constant_learner.py").write_text(LEARNER)
    x, _ = blobs(40)
    store.add("a", (x, [0, 0, 0, 1] * 10), (x[:4], [0, 0, 0, 1]))
    accuracies = []
    for label in ("0", "(1)"):
        (tmp_path / "chooser.py").write_text(f"def choose(): return {label}")
        importlib.invalidate_caches()
        options = {"choose": importlib.reload(importlib.import_module("chooser")).choose}
        stream, learner = store.stream("a", tasks=1), "constant_learner:Constant"
        results = evaluate(stream, learner, learner_options=options, folder=tmp_path / "runs")
        accuracies.append(results["mean"]["accuracy"])
    assert accuracies == [0.75, 0.25]
