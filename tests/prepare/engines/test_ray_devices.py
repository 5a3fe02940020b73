"""Which device Ray's jobs and actors get. The GPUs here are only numbers that Ray counts."""

import json
import sys

import pytest
from helpers import run

from stream_store import StreamStoreError, detectors, learners
from stream_store.evaluation.options import RunOptions
from stream_store.experiments.jobs import RunJob
from stream_store.experiments.method_spec import learner_spec
from stream_store.prepare.engines.ray_layout import choose_device


@pytest.mark.parametrize(
    ("gpus", "asked", "platform", "expected"),
    [
        (2, "auto", "linux", "cuda"),
        (0, "auto", "linux", "cpu"),
        (1, "auto", "darwin", "mps"),
        (0, "auto", "darwin", "cpu"),
        (2, "cpu", "linux", "cpu"),
        (1, "mps", "darwin", "mps"),
        (2, "cuda", "win32", "cuda"),
        (1, "cuda:0", "linux", "cuda"),
    ],
)
def test_the_device_of_extraction_actors(gpus, asked, platform, expected):
    assert choose_device([{"CPU": 2}, {"CPU": 8, "GPU": gpus}], asked, platform) == expected


@pytest.mark.parametrize(
    ("gpus", "asked", "platform", "message"),
    [
        (2, "cuda:1", "linux", "CUDA_VISIBLE_DEVICES"),
        (2, "cuda:0", "linux", "CUDA_VISIBLE_DEVICES"),
        (1, "cuda:1", "linux", "CUDA_VISIBLE_DEVICES"),
        (0, "cuda", "linux", "no CUDA GPU"),
        (1, "cuda", "darwin", "no CUDA GPU"),
    ],
)
def test_a_device_that_ray_cannot_provide_is_refused(gpus, asked, platform, message):
    with pytest.raises(StreamStoreError, match=message):
        choose_device([{"CPU": 8, "GPU": gpus}], asked, platform)


class OwnLearner(learners.NCM):
    pass


class OwnDetector(detectors.Z):
    pass


def needs_gpu(learner, options=None, detector=None, device="cuda"):
    spec = learner_spec(learner, options)
    return RunJob(None, spec, detector, RunOptions(device=device)).needs_gpu()


def test_of_the_built_in_learners_only_the_networks_need_a_gpu():
    networks = {"sgd", "isolated", "er", "der++", "cls-er", "meta-sampling", "class-vae", "cn-dpm"}
    networks |= {"er-ace"}
    assert set(filter(needs_gpu, learners.BUILT_IN)) == networks
    assert not needs_gpu("sgd", device="cpu")
    assert needs_gpu("routed", {"head": "er"})
    assert needs_gpu("isolated-head", {"head": "routed", "head_options": {"head": "sgd"}})
    assert not needs_gpu("ncm", detector=detectors.Z())


def test_the_users_own_classes_may_need_a_gpu():
    assert needs_gpu(OwnLearner)
    assert needs_gpu("ncm", detector=OwnDetector())


JOBS = """
import json, os
from contextlib import closing
from stream_store.experiments.executors import ComparisonExecutor, ExecutorSettings

class Report:
    def __init__(self, gpu):
        self.needs_gpu = lambda: gpu

    def run(self):
        import ray

        return os.getpid(), len(ray.get_gpu_ids())

jobs = [Report(gpu) for gpu in (False, False, True, True)]
with closing(ComparisonExecutor(ExecutorSettings(engine="ray", jobs=1), 0)) as executor:
    outcomes = sorted(executor(jobs, "jobs"))
with open("outcomes.json", "w") as file:
    json.dump([outcome for _, outcome in outcomes], file)
"""


@pytest.mark.e2e
@pytest.mark.skipif(sys.platform != "linux", reason="Ray is tested on Linux only")
def test_each_gpu_job_has_a_new_process_and_other_jobs_share_one(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1, "GPU": 2}')
    run(tmp_path, sys.executable, "-c", JOBS)
    processes, gpus = zip(*json.loads((tmp_path / "outcomes.json").read_text()), strict=True)
    assert gpus == (0, 0, 1, 1)
    assert processes[0] == processes[1]
    assert len(set(processes)) == 3
