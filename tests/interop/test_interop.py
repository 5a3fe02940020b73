import json
import shutil

import h5py
import numpy as np
import pytest
import torch
from helpers import command_error, command_json, random_rows
from torchvision.transforms.functional import rotate

from stream_store import Store, StreamStoreError, TaskScheduler

SETS = {
    (784,): ["mnist-pixels", "svhn-pixels"],
    (64, 4, 4): ["mnist-conv1", "svhn-conv1", "cifar10-conv1", "cinic10-conv1"],
    (768,): ["domainnet-real-vit", "domainnet-sketch-vit", "imdb-gpt2", "amazon-gpt2"],
}


@pytest.fixture(scope="module")
def papers(tmp_path_factory):
    """Training rows count their columns from 1 and have label 0; test rows are their negatives."""
    store = Store(tmp_path_factory.mktemp("papers") / "data")
    for shape, names in SETS.items():
        x = np.tile(np.arange(1, np.prod(shape) + 1).reshape(shape), (5, *[1] * len(shape)))
        for name in names:
            modality = "text" if "gpt2" in name else "vision"
            splits = (x, [0] * 5), (-x[:3], [1] * 3)
            store.add(name, *splits, modality=modality, class_names=["hot_dog", "dog"])
    classes = np.arange(100)
    rows = classes.reshape(-1, 1, 1, 1) + np.zeros((2, 2, 2)), classes
    store.add("cifar100-conv1", rows, rows)
    command_json(
        "concepts",
        "paper",
        "--features",
        ",".join(SETS[768,][:2]),
        "--method",
        "paper",
        "--root",
        store.root,
    )
    return store.root


def test_the_scheduler_has_the_authors_tasks_and_transforms(papers, mirror):
    path = mirror.parent / "papers/authors_release.json"
    if not path.exists():
        pytest.skip("the authors' task lists are not beside the mirror")
    release = json.loads(path.read_text())
    for dataset, names in release["task_names_seed_0"].items():
        assert TaskScheduler(papers, dataset, 4).task_names == names
    scheduler, checked = TaskScheduler(papers, "smodal", 4), 0
    for train, _ in scheduler:
        if sources := release["source_index_768"].get(scheduler.task_name.split("_", 1)[1]):
            assert (next(iter(train))["x"][0] - 1).tolist() == sources
            checked += 1
    assert checked == 12


def test_the_scheduler_trains_on_the_training_split(papers):
    before = torch.get_rng_state()
    scheduler = TaskScheduler(papers, "snum", 4, stream_seed=3, num_rotations=2, num_perm=1)
    source = torch.arange(1.0, 1025).view(64, 4, 4)
    names = []
    for train, validation in scheduler:
        names.append(scheduler.task_name)
        _, kind, value = scheduler.task_name.split("_")
        order = torch.randperm(64, generator=torch.Generator().manual_seed(int(value)))
        expected = source[order] if kind == "perm" else rotate(source, int(value))
        assert [batch["y"].tolist() for batch in train] == [[0] * 4, [0]]
        assert torch.equal(next(iter(train))["x"][0], expected)
        assert torch.equal(next(iter(validation))["x"][0], -expected)
    assert names == scheduler.task_names
    assert len(scheduler) == len(list(scheduler)) == 6
    assert len(scheduler.get_dataloader("val", 1)) == 3
    assert scheduler.make_backbone_config() == {
        "name": "resnet18",
        "input_dim": [64, 4, 4],
        "output_dim": 10,
    }
    assert torch.equal(torch.get_rng_state(), before)
    own = torch.utils.data.DataLoader(train.dataset, 2)
    assert next(iter(own))["x"].shape == (2, 64, 4, 4)


def test_the_schedulers_split_cifar_is_seeded(papers):
    def batches():
        return [next(iter(train)) for train, _ in TaskScheduler(papers, "splitcifar", 10)]

    classes = torch.stack([batch["x"][:, 0, 0, 0].long() for batch in batches()])
    assert sorted(classes.flatten().tolist()) == list(range(100))
    assert torch.equal(torch.stack([batch["y"] for batch in batches()]), classes % 10)
    with pytest.raises(StreamStoreError, match="Valid choices: snum"):
        TaskScheduler(papers, "s-num", 4)


@pytest.mark.e2e
@pytest.mark.filterwarnings("ignore")
def test_an_avalanche_strategy_learns_two_experiences(store):
    from avalanche.evaluation.metrics import accuracy_metrics
    from avalanche.training import Replay
    from avalanche.training.plugins import EvaluationPlugin

    def blobs(rows, seed):
        x, y = random_rows(rows, (16,), seed, classes=4)
        return x + 6 * np.eye(16)[y], y

    store.add("blobs", blobs(400, 0), blobs(100, 1))
    benchmark = store.stream("blobs", group_by="class", experiences=2, shuffle=False).to_avalanche()
    assert [set(e.classes_in_this_experience) for e in benchmark.train_stream] == [{0, 1}, {2, 3}]
    torch.manual_seed(0)
    model = torch.nn.Linear(16, 4)
    strategy = Replay(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.05),
        criterion=torch.nn.CrossEntropyLoss(),
        train_mb_size=16,
        train_epochs=2,
        evaluator=EvaluationPlugin(accuracy_metrics(stream=True)),
    )
    scores = []
    for experience in benchmark.train_stream:
        strategy.train(experience)
        scores += strategy.eval(benchmark.test_stream).values()
    assert scores[1] > max(0.9, scores[0] + 0.15)  # after the first, half the classes are unseen


def test_export_is_read_by_h5py_alone(three_sets, tmp_path):
    path, root = tmp_path / "stream.h5", ("--root", three_sets.root)
    command_json("export", "a,c", "--seed", 2, "--tasks", 12, "--output", path, *root)
    stream = three_sets.stream("a,c", 2, tasks=12)
    with h5py.File(path) as file:
        assert file.attrs["fingerprint"] == stream.fingerprint
        for task, group in zip(stream, file["tasks"].values(), strict=True):
            assert group.attrs["name"] == task.name
            for name in ("train", "test"):
                x, y = getattr(task, name).arrays()
                np.testing.assert_array_equal(group[name]["x"][:], x, strict=True)
                np.testing.assert_array_equal(group[name]["y"][:], y, strict=True)


def test_a_failed_export_keeps_the_old_file(three_sets, tmp_path, monkeypatch):
    (path := tmp_path / "stream.h5").write_text("old")
    arguments = ("export", "a,c", "--output", path, "--root", three_sets.root)
    assert "a stream that ends" in command_error(*arguments, "--set", "endless=true")
    assert "Did you mean 'blur'" in command_error(*arguments, "--set", "blurr=1")
    (three_sets["c"].path / "test/x/c.0.0").unlink()
    assert "is missing" in command_error(*arguments)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 10}))
    assert "has only 0 MB free" in command_error(*arguments)
    assert path.read_text() == "old"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["data", "stream.h5"]
