"""Lightning, Accelerate, torchrun and torchdata train on every row once, across a resume."""

import itertools
import json
import sys
from pathlib import Path

import pytest
import torch
import trainer_scripts
from helpers import run, warns
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from trainer_scripts import BATCH, lightning_model, lightning_trainer

from stream_store import StreamLoader, StreamStoreError

TRAINERS = ("plain", "stateful", "stateful_workers", "accelerate", "lightning", "lightning_endless")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")


@pytest.fixture
def stream(three_sets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("stream_store.interop.stream_loader._unfinished_streams", set())
    return trainer_scripts.stream


def labels(batches):
    return [y.tolist() for _, y in batches]


def launched(folder, processes, stop, stage, *trainers):
    """What each rank noted."""
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    script = [trainer_scripts.__file__, stop, stage, *trainers]
    run(folder, "torchrun", "--nproc-per-node", processes, *local, *script, environment=LOOPBACK)
    return [json.loads((folder / f"{stage}-{rank}.json").read_text()) for rank in range(processes)]


def steps(ranks, trainer):
    together = zip(*(rank[trainer] for rank in ranks), strict=True)
    return [list(itertools.chain(*shares)) for shares in together]


def test_a_run_stopped_in_mid_task_on_two_processes_ends_on_three(stream, tmp_path):
    stop, unbroken = 8, labels(stream().batches(BATCH))
    assert stop not in stream().boundaries(BATCH)
    before = launched(tmp_path, 2, stop, "start", *TRAINERS, "wrong_ways")
    after = launched(tmp_path, 3, 40, "resume", *TRAINERS)
    endless = labels(itertools.islice(stream(endless=True).batches(BATCH), 40))
    for trainer in TRAINERS:
        expected = endless if trainer == "lightning_endless" else unbroken
        assert len(steps(before, trainer)) == stop
        assert steps(before, trainer) + steps(after, trainer) == expected, trainer

    by_accelerate, by_workers, *by_lightning = before[0]["wrong_ways"]
    assert "Accelerate reads a prepared" in by_accelerate
    assert "have advanced copies" in by_workers
    assert set(by_lightning) == {"ranks-not-set"}


@pytest.mark.parametrize("left", [0, 1, 2, 3])
@pytest.mark.parametrize("make", [StreamLoader, lambda stream, size: stream.batches(size)])
def test_three_workers_resume_in_their_last_round(stream, make, left):
    unbroken = labels(stream().batches(BATCH))
    first, second = (
        StatefulDataLoader(make(stream(), BATCH), batch_size=None, num_workers=3) for _ in range(2)
    )
    seen = labels(itertools.islice(first, len(unbroken) - left))
    second.load_state_dict(first.state_dict())
    assert seen + labels(second) == unbroken


def test_a_state_that_accelerate_read_ahead_of_is_refused(stream):
    from accelerate import Accelerator

    loader = StreamLoader(stream(), BATCH)
    next(iter(Accelerator(cpu=True).prepare(DataLoader(loader, batch_size=None))))
    with warns("read-ahead"):
        state = loader.state_dict()
    with pytest.raises(StreamStoreError, match="would skip one"):
        stream().batches(BATCH).load_state_dict(state)
    with pytest.raises(StreamStoreError, match="Pass a number"):
        loader.truth()


def test_another_prepared_dataloader_is_not_mistaken_for_the_loader(stream):
    from accelerate import Accelerator

    loader = StreamLoader(stream(), BATCH)
    for _ in Accelerator(cpu=True).prepare(DataLoader(range(1))):
        next(iter(loader))
    assert "read_ahead_by" not in loader.state_dict()


@pytest.mark.parametrize("workers", [0, 2])
def test_lightning_may_not_resume_a_plain_dataloader_from_the_start(stream, workers):
    def fit(steps, state=None, **options):
        trainer = lightning_trainer("out", steps)
        ours = StreamLoader(stream(), BATCH, trainer=trainer)
        if state:
            ours.load_state_dict(state)
        loader = DataLoader(ours, batch_size=None, num_workers=workers)
        trainer.fit(lightning_model(seen), loader, **options)

    seen = []
    fit(5)
    with pytest.raises(StreamStoreError, match="rows would be repeated"):
        fit(-1, ckpt_path="out/last.ckpt")
    fit(-1, stream().batches(BATCH).state_dict(5), ckpt_path="out/last.ckpt")
    assert seen == labels(stream().batches(BATCH))


def test_lightning_resumes_or_says_how_after_a_stop_that_it_takes_for_an_epochs_end(stream, warned):
    def fit(steps, epochs, checkpoint="stopped.ckpt"):
        trainer = lightning_trainer("out", steps, epochs)
        loader = StreamLoader(stream(), BATCH, trainer=trainer)
        trainer.fit(lightning_model(seen), loader, ckpt_path=checkpoint)
        return trainer

    seen = []
    fit(5, 1, None).save_checkpoint("stopped.ckpt")
    for steps in (-1, 99):
        with warns("lightning-skips-rest", "max_epochs=2"):
            fit(steps, 1)
    with pytest.raises(StreamStoreError, match=r"would be repeated.*max_epochs=2"):
        fit(-1, 2)
    fit(10**9, 2).save_checkpoint("stopped.ckpt")
    fit(-1, 2)  # A finished job may be queued again.
    assert warned == []
    assert seen == labels(stream().batches(BATCH))


@pytest.mark.parametrize("workers", [0, 1])
def test_lightning_resumes_a_stateful_dataloader(stream, workers):
    seen = []
    for steps, checkpoint in ((5, None), (-1, "out/last.ckpt")):
        ours = StreamLoader(stream(), BATCH)
        loader = StatefulDataLoader(ours, batch_size=None, num_workers=workers)
        lightning_trainer("out", steps).fit(lightning_model(seen), loader, ckpt_path=checkpoint)
    assert seen == labels(stream().batches(BATCH))


def fit_in_short_epochs(make_loader):
    """Returns the labels trained on. Lightning calls `make_loader(trainer)` in each epoch."""
    options = {"limit_train_batches": 4, "reload_dataloaders_every_n_epochs": 1}
    model, trainer = lightning_model(seen := []), lightning_trainer("out", epochs=3, **options)
    model.train_dataloader = lambda: make_loader(trainer)
    trainer.fit(model)
    return seen


def test_lightning_continues_through_short_epochs_with_one_loader(stream, warned):
    loader = StreamLoader(stream(), BATCH)
    assert fit_in_short_epochs(lambda _: loader) == labels(stream().batches(BATCH))[:12]
    assert warned == []


@pytest.mark.parametrize(
    "wrap",
    [
        lambda loader: loader,
        lambda loader: StatefulDataLoader(loader, batch_size=None),
        lambda loader: DataLoader(loader, batch_size=None, num_workers=2),
    ],
)
def test_a_new_loader_in_each_epoch_is_refused_if_it_has_the_trainer(stream, wrap):
    with pytest.raises(StreamStoreError, match="same StreamLoader in every epoch"):
        fit_in_short_epochs(lambda trainer: wrap(StreamLoader(stream(), BATCH, trainer=trainer)))


def test_a_new_loader_in_each_epoch_gets_a_warning_without_the_trainer(stream, warned):
    fit_in_short_epochs(lambda _: StreamLoader(stream(), BATCH))
    assert warned == ["stream-restarted"] * 2


def test_spawned_workers_leave_the_loader_behind_too(stream):
    loader = StreamLoader(stream(), BATCH)
    start = loader.state_dict()
    next(iter(DataLoader(loader, batch_size=None, num_workers=1, multiprocessing_context="spawn")))
    for again in (loader.state_dict, lambda: next(iter(loader))):
        with pytest.raises(StreamStoreError, match=r"advanced copies|would repeat"):
            again()
    loader.load_state_dict(start)
    assert labels(loader) == labels(stream().batches(BATCH))


def test_forked_ranks_each_have_their_workers_and_a_second_fit_is_refused(stream, tmp_path):
    script = [sys.executable, "-c", "import trainer_scripts; trainer_scripts.forked()"]
    environment = {
        "PYTHONPATH": str(Path(trainer_scripts.__file__).parent),
        "MASTER_ADDR": "127.0.0.1",
    } | LOOPBACK
    said = run(tmp_path, *script, ok=False, environment=environment)
    assert said.count("one fit is done") == 1
    assert "would repeat its batches" in said


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
@pytest.mark.parametrize("persistent", [False, True])
def test_a_second_loop_of_workers_is_refused(stream, kind, persistent):
    options = {"batch_size": None, "num_workers": 2, "persistent_workers": persistent}
    loader = kind(StreamLoader(stream(), BATCH), **options)
    next(iter(loader))
    with pytest.raises(StreamStoreError, match=r"would repeat|has ended"):
        next(iter(loader))


def test_a_parent_does_not_give_a_state_that_its_workers_have_left_behind(stream):
    batches = stream().batches(BATCH)
    next(iter(DataLoader(batches, batch_size=None, num_workers=1)))
    with pytest.raises(StreamStoreError, match="workers have advanced"):
        batches.state_dict()
    assert batches.state_dict(1)["batch"] == 1


def test_the_loader_goes_on_where_it_stopped_and_ends_once(stream):
    loader = StreamLoader(stream(), BATCH)
    x, y = next(iter(loader))
    assert (x.dtype, y.dtype) == (torch.float32, torch.int64)
    assert loader.truth().task == 0
    assert [y.tolist(), *labels(loader)] == labels(stream().batches(BATCH))
    with pytest.raises(StreamStoreError, match="max_epochs=1"):
        iter(loader)
    finished = StreamLoader(stream(), BATCH)
    finished.load_state_dict(loader.state_dict())
    assert labels(finished) == []


def test_processes_without_a_group_are_refused_unless_told_their_place(stream, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(StreamStoreError, match="no process group"):
        iter(StreamLoader(stream(), BATCH))
    place = {"rank": 1, "world_size": 2}
    assert labels(StreamLoader(stream(), BATCH, **place)) == labels(
        stream().batches(BATCH, **place)
    )


def test_next_without_iter_finds_the_rank(stream, monkeypatch):
    loader = StreamLoader(stream(), BATCH)
    monkeypatch.setattr("stream_store.interop.stream_loader.process_group", lambda: (1, 2))
    expected = stream().batches(BATCH, rank=1, world_size=2)
    assert labels([next(loader), next(loader)]) == labels([next(expected), next(expected)])


def test_only_reading_batches_without_ranks_gets_a_warning_in_a_process_group(
    stream, warned, monkeypatch
):
    monkeypatch.setattr("stream_store.streams.task_free.process_group", lambda: (0, 2))
    stream().boundaries(BATCH)
    len(stream().batches(BATCH))
    iter(stream().batches(BATCH, rank=0, world_size=2))
    iter(StreamLoader(stream(), BATCH, rank=0, world_size=1))
    assert warned == []
    with warns("ranks-not-set"):
        iter(stream().batches(BATCH))
