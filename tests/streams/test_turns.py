"""The lossless rotation, set transfer, and drift."""

import json

import numpy as np
import pytest
from helpers import blobs, command_json, cosines, random_rows
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from stream_store import StreamStoreError, measure_gaps
from stream_store._util import seeding
from stream_store.streams.probe import Probe
from stream_store.streams.scenarios.set_gaps import SetGaps, TurnSchedule

OPTIONS = SetGaps(features=["any"])
DEGREES = st.floats(-360, 360)


def turn(seed, degrees):
    return TurnSchedule([], OPTIONS, seed, [degrees]).transform(1)


@given(st.integers(0, 99), st.integers(2, 33), st.lists(DEGREES, min_size=1, max_size=40))
def test_turns_keep_distances_and_each_is_its_angle_from_the_last(seed, width, angles):
    schedule, x = TurnSchedule([], OPTIONS, seed, angles), random_rows(6, (width,))[0]
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    before, after = (schedule.transform(len(angles) - back)(x) for back in (1, 0))
    np.testing.assert_allclose(pdist(after), pdist(x), atol=1e-5)
    if width % 2 == 0:
        np.testing.assert_allclose(
            cosines(before, after), np.cos(np.radians(angles[-1])), atol=1e-5
        )


@pytest.mark.parametrize("angle", [75, 90])
def test_tasks_neither_come_back_nor_reverse(angle):
    schedule, x = TurnSchedule([], OPTIONS, 0, [angle] * 100), np.ones((1, 2000))
    tasks = np.vstack([schedule.transform(index)(x) for index in range(101)])
    assert np.abs(np.triu(tasks @ tasks.T / 2000, 2)).max() < 0.2


def test_a_turn_rotates_pairs_by_its_angle_and_leaves_the_odd_one():
    matrix = turn(0, 30)(np.eye(7))
    assert sorted(matrix.diagonal()) == pytest.approx([3**0.5 / 2] * 6 + [1])
    off = matrix - np.diag(matrix.diagonal())
    np.testing.assert_array_equal(off, -off.T)
    assert sorted(np.abs(off).sum(1)) == [0] + [0.5] * 6
    x = random_rows(3, (8,))[0]
    np.testing.assert_array_equal(turn(0, 180)(x), -x)


def test_maps_turn_their_channels_at_every_cell():
    maps = random_rows(3, (6, 2, 5))[0]
    np.testing.assert_array_equal(turn(1, 40)(maps)[..., 1, 3], turn(1, 40)(maps[..., 1, 3]))


@pytest.mark.parametrize("shape", [(7,), (4, 2, 3)])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_device_turns_to_the_same_bits(store, monkeypatch, shape, device):
    monkeypatch.setattr("stream_store.store.shards.available_bytes", lambda device: np.inf)
    store.add("rows", random_rows(50, shape))
    split = store.stream("rows", angles=[33.3])[1].test
    ((x, _),) = split.batches(99, device=device)
    np.testing.assert_array_equal(x.cpu(), split.arrays()[0])


@pytest.fixture
def wide(store):
    store.add("wide", blobs(3000, 40, spread=2.5), blobs(4000, 40, 1, spread=2.5))
    return store


def test_an_independent_probe_finds_the_wanted_transfer_on_test_rows(wide):
    wanted = [0.9, 0.6, 0.8, 0.5, 0.3]
    stream = wide.stream(["wide"], seed=0, transfer=wanted)
    models = [LogisticRegression().fit(*task.train.arrays()) for task in stream]

    def score(model, task):
        x, y = task.test.arrays()
        return roc_auc_score(y, model.predict_proba(x), multi_class="ovo")

    assert len(stream) == 6
    assert list(map(score, models, stream[1:])) == pytest.approx(wanted, abs=0.03)
    assert np.ptp(list(map(score, models, stream))) < 0.001


def test_a_seed_keeps_its_calibrated_angles(store):
    rows = np.arange(600)
    x = seeding.uniforms(("noise",), np.arange(6000)).reshape(600, 10) + np.eye(10)[rows % 3] / 2
    store.add("fixed", (x, rows % 3), (x[:9], rows[:9] % 3))
    stream = store.stream("fixed", 1, transfer_range=[0.5, 0.8], tasks=4)
    assert stream.angles == (70.3, 55.4, 66.8)  # never update these: fix the code


def test_calibration_reads_no_test_row(wide):
    wide.add("other", blobs(3000, 40, spread=2.5), random_rows(9, (40,), classes=4))
    assert wide.stream("wide", transfer=0.7).angles == wide.stream("other", transfer=0.7).angles


def test_a_value_out_of_reach_is_refused_with_the_ends_that_work(wide):
    with pytest.raises(StreamStoreError, match="reachable range is") as refusal:
        wide.stream("wide", transfer=[0.7, 0.9999])
    lowest, _, highest = str(refusal.value).partition("range is ")[2].split(",")[0].split()
    far, near = wide.stream("wide", transfer=[lowest, highest]).angles
    assert near < 20 < 160 < far
    with pytest.raises(StreamStoreError, match="reachable range"):
        wide.stream("wide", transfer_range=[0.6, 1])


@pytest.mark.slow
def test_a_range_is_drawn_from_and_a_longer_stream_starts_alike(wide):
    stream = wide.stream("wide", transfer_range=(0.6, 0.9), tasks=100)
    assert 0.6 <= min(stream.transfers) < 0.62 < 0.88 < max(stream.transfers) <= 0.9
    measured = [task["transfer"] for task in measure_gaps(stream)["tasks"][1:]]
    assert measured == pytest.approx(stream.transfers, abs=0.03)
    assert wide.stream("wide", transfer_range=(0.9, 0.6)).angles == stream.angles[:9]


def test_a_lock_file_replays_without_calibration(wide, tmp_path, monkeypatch):
    (tmp_path / "params.yaml").write_text("recipes: {set: {features: wide, transfer: [0.8, 0.6]}}")
    stream, path = wide.stream("set", seed=4), tmp_path / "lock.json"
    flags = ["--seed", 4, "--set", "transfer=[0.8, 0.6]", "--root", wide.root, "--output", path]
    assert command_json("emit", "wide", *flags)["fingerprint"] == stream.fingerprint
    monkeypatch.setattr("stream_store.streams.calibration.calibrate_angles", None)
    monkeypatch.setattr(Probe, "fit", None)
    np.testing.assert_equal(wide.load(path)[2].test.arrays(), stream[2].test.arrays())
    saved = json.loads(path.read_text())
    for angles in ([saved["angles"][0], 5], None, ["5", 5]):
        path.write_text(json.dumps(saved | {"angles": angles}))
        with pytest.raises(StreamStoreError, match="edited"):
            wide.load(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transfer": []}, "at least 1"),
        ({"transfer": [80]}, "less than or equal to 1"),
        ({"transfer": 0.8, "angles": 5}, "cannot go with `angles`"),
        ({"transfer": 0.8, "permutations": 2}, "cannot go with `permutations`"),
        ({"transfer": 0.8, "tasks": 5}, "makes 2 tasks"),
        ({"transfer_range": [0.8]}, "two values"),
        ({"transfer_range": [0.6, 0.8], "endless": True}, "cannot go with `endless`"),
        ({"transfer_range": [0.6, 0.8], "tasks": 10**6}, "2 to 100,000"),
        ({"drift": 0.5}, "`drift` needs"),
        ({"angles": 5, "drift": 0.5, "blur": 0.5}, "not both"),
    ],
)
def test_options_that_clash_are_named(learnable, options, message):
    with pytest.raises(StreamStoreError, match=message):
        learnable.stream("blobs", **options)


def test_drift_moves_the_angle_batch_by_batch(store):
    store.add("ones", (np.ones((40, 6)), np.arange(40) % 2), (np.ones((1, 6)), [0]))
    stream = store.stream("ones", angles=[40, 20], drift=0.5, epochs=2, switch_probability=1)
    batches, angles = stream.batches(10), []
    for x, _ in batches:
        truth = batches.truth()
        before = stream[max(truth.task - 1, 0)].test.arrays()[0]
        np.testing.assert_allclose(cosines(x, before), np.cos(np.radians(truth.angles)), atol=1e-6)
        angles.append(truth.angles[0])
    assert angles == [0] * 8 + [10, 20, 30] + [40] * 5 + [5, 10, 15] + [20] * 5
    np.testing.assert_array_equal(x[:1], stream[2].test.arrays()[0])


@pytest.mark.parametrize("online", [False, True])
def test_drift_is_the_same_for_any_ranks_and_after_resuming(store, online):
    store.add("rows", random_rows(43), random_rows(5))
    stream = store.stream("rows", angles=[50, -70], drift=1, online=online, switch_probability=0.5)
    whole = [x for x, _ in stream.batches(8)]
    ranks = zip(*(stream.batches(8, rank=rank, world_size=4) for rank in range(4)), strict=True)
    joined = np.concatenate([x for batch in ranks for x, _ in batch])
    np.testing.assert_array_equal(joined, np.concatenate(whole))
    resumed = stream.batches(8)
    resumed.load_state_dict(resumed.state_dict(len(whole) // 2))
    np.testing.assert_array_equal(next(resumed)[0], whole[len(whole) // 2])
