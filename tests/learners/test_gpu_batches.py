"""Batches on a GPU must give the same results as numpy batches."""

import numpy as np
import pytest
import torch
from helpers import blobs, random_rows

from stream_store import StreamStoreError, detectors, learners
from stream_store._util import methods
from stream_store.detectors.recording import Recording

pytestmark = pytest.mark.gpu

QUICK = {
    "cn-dpm": {"short_term": 50, "sleep_steps": 3},
    "klda": {"projections": 50},
    "ranpac": {"projections": 50},
    "metasup": {"statistic": "loss", "hidden": 8, "epochs": 2},
}


def make_learner(name, device="cpu"):
    context = {"shape": (16,), "num_classes": 4, "seed": 0, "device": device}
    context["detector"] = detectors.Z(threshold=3)
    return methods.build(learners.REGISTRY.load(name), QUICK.get(name, {}), context)


@pytest.mark.parametrize("name", learners.BUILT_IN)
def test_a_learner_gives_the_same_scores(store, name):
    store.add("rows", blobs(96), blobs(20, seed=1))
    task, scores = store.stream("rows")[0], []
    for device in (None, "cuda"):
        learner = make_learner(name, "cuda")
        for x, y in task.train.batches(32, device=device):
            learner.learn(x, y)
        ((x, _),) = task.test.batches(20, device=device)
        scores.append(learner.predict(x))
    assert x.is_cuda
    assert np.ptp(scores[0], axis=0).min() > 0  # It has learnt something about every class.
    np.testing.assert_array_equal(*scores, strict=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_learner_accepts_the_outputs_of_a_network(dtype):
    x = torch.eye(16, dtype=dtype, device="cuda", requires_grad=True)[:4]
    learner = make_learner("ncm")
    learner.learn(x, torch.tensor([3, 2, 1, 0], device="cuda"))
    assert learner.predict(x).argmax(1).tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize(("name", "method"), [("ranpac", "project"), ("cd-imm", "components")])
def test_the_other_methods_that_take_rows_give_the_same_results(name, method):
    learner, (x, y) = make_learner(name), blobs(40)
    learner.learn(x, y)
    call = getattr(learner, method)
    np.testing.assert_array_equal(call(torch.from_numpy(x).cuda()), call(x), strict=True)


@pytest.mark.parametrize("name", detectors.BUILT_IN)
def test_a_detector_gives_the_same_scores_and_alarms(name):
    def new_detector():
        return detectors.REGISTRY.load(name)(**QUICK.get(name, {}))

    def results(statistics):
        recording = Recording(statistics, [30], ["distribution"])
        detector = new_detector().fit([recording])
        batches = ({key: values[n] for key, values in statistics.items()} for n in range(60))
        return [(detector.update(batch), detector.score) for batch in batches]

    values = np.random.default_rng(0).uniform(1, 2, (60, 3)) + np.repeat([[0], [9]], 30, axis=0)
    single = {"loss": values[:, 0], "energy": values[:, 0], "rows": np.full(60, 64)}
    arrays = {key: single.get(key, values) for key in new_detector().statistics}
    expected = results(arrays)
    assert np.isfinite([score for _, score in expected]).any()
    assert results({key: torch.tensor(a, device="cuda") for key, a in arrays.items()}) == expected


@pytest.mark.parametrize("shape", [(30,), (4, 5, 5)])
@pytest.mark.parametrize("options", [{"permutations": 1, "rotations": 2}, {"angles": [33.3]}])
def test_a_transform_gives_the_same_rows_on_the_same_device(store, shape, options):
    store.add("rows", random_rows(20, shape), random_rows(5, shape))
    original = store["rows"].test.arrays()[0]
    x = torch.tensor(original, device="cuda")
    for task in store.stream("rows", **options):
        transformed = task.transform(x)
        assert transformed.device == x.device
        np.testing.assert_array_equal(transformed.cpu(), task.test.arrays()[0], strict=True)
        np.testing.assert_array_equal(x.cpu(), original)
        assert isinstance(task.transform(x.cpu()), np.ndarray)
    with pytest.raises(StreamStoreError, match=r"a batch of rows; got shape \(5,\)"):
        task.transform(x.flatten(1)[:, 0])
