import numpy as np
import pytest
from helpers import blobs, command, command_error, command_json
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from stream_store import measure_gaps
from stream_store._util.pooling import pooled
from stream_store.streams.probe import INVERSE_PENALTY


@pytest.mark.parametrize("options", [{"permutations": 2, "rotations": 2}, {"angles": [50, 80]}])
def test_gaps_equal_a_probe_trained_on_each_task(learnable, options):
    stream, transfers, owns = learnable.stream("blobs", **options), [], []
    for task in stream:
        x, y = task.train.arrays()
        model = LogisticRegression(C=INVERSE_PENALTY / x.var(0).mean(), tol=1e-8).fit(x, y)
        for found, other in zip((owns, transfers), stream[task.index :], strict=False):
            x, y = other.test.arrays()
            found.append(roc_auc_score(y, model.predict_proba(x), multi_class="ovo"))
    tasks = measure_gaps(stream)["tasks"]
    assert [task["own"] for task in tasks] == pytest.approx(owns, abs=1e-3)
    assert [task["transfer"] for task in tasks] == pytest.approx([None, *transfers], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("probe", ["linear", "resmlp"])
def test_gaps_are_given_by_kind(learnable, probe):
    x, y = blobs(400, seed=3, classes=2)
    learnable.add("same", (x, y), (x, y), modality="vision")
    learnable.add("opposite", (x, 1 - y), (x, 1 - y), modality="text")
    arguments = ["gaps", "blobs,same,opposite", "--root", learnable.root, "--probe", probe]
    arguments += ["--permutations", 0, "--rotations", 0, "--set", "shuffle=false"]
    by_gap = command_json(*arguments)["by_gap"]
    assert by_gap["in-modal"]["transfer"] > 0.95 > 0.05 > by_gap["cross-modal"]["transfer"]
    assert "cross-modal" in command(*arguments).stdout


def test_unseen_classes_are_at_chance_and_a_single_class_has_no_auc(learnable):
    halves = measure_gaps(learnable.stream("blobs", group_by="class", experiences=2))
    assert halves["mean"]["transfer"] == 0.5
    singles = measure_gaps(learnable.stream("blobs", group_by="class"))
    assert singles["mean"] == {"transfer": None, "own": None}


def test_pooling_is_torchs():
    import torch

    maps = torch.randn(3, 2, 16, 8, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.adaptive_avg_pool2d(maps, 4)
    np.testing.assert_allclose(pooled(maps.numpy()), expected, atol=1e-6)


def test_mistakes_are_named(learnable):
    arguments = ["gaps", "blobs", "--root", learnable.root]
    assert "Did you mean 'resmlp'?" in command_error(*arguments, "--probe", "mlp")
    assert "up to 10,000 tasks" in command_error(*arguments, "--tasks", 20_000)
