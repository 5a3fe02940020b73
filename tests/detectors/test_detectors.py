from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy.stats import zscore

from stream_store import CorruptStoreError, StreamStoreError, detectors
from stream_store._util import tensor_files
from stream_store.detectors import MetaSup, Similarity, Z
from stream_store.detectors.recording import Recording
from stream_store.experiments.heuristics import all_heuristics, f1

WITHOUT_CHECKSUM = Path(__file__).parents[1] / "release/format1/store/metasup.safetensors"
# mean-shift reads three statistics and needs no fitting. test_routing.py tunes and saves it.
CASES = [(name, {}) for name in detectors.BUILT_IN if name not in ("metasup", "mean-shift")]
CASES += [("metasup", {"network": n, "hidden": 16, "epochs": 40}) for n in ("transformer", "lstm")]


def recording(statistic, seed):
    """It jumps at each boundary, and dies away. A vector also changes direction."""
    random, boundaries = np.random.default_rng(seed), list(range(150, 1200, 150))
    since = np.arange(1200)[:, None] % 150
    width = 1 if statistic in ("loss", "energy") else 6
    jumps = np.repeat(1 + 4 * np.eye(width)[np.arange(8) % width], 150, 0)
    values = 1 + jumps * 0.8**since + 0.15 * random.normal(size=(1200, width))
    return Recording({statistic: values.squeeze()}, boundaries, ["distribution"] * 7)


def alarms(detector, recorded):
    return [number for number, statistics in enumerate(recorded) if detector.update(statistics)]


@pytest.mark.parametrize(("name", "options"), CASES)
def test_contract(tmp_path, name, options):
    detector = detectors.REGISTRY.load(name)(**options)
    dummy, unseen = (recording(detector.statistic, seed) for seed in (0, 1))
    with pytest.raises(StreamStoreError, match="fit"):
        detector.update(next(iter(dummy)))
    detector.reset()
    detector.fit([dummy]).save(tmp_path / "saved.safetensors")
    raised = alarms(detector, unseen)
    assert f1(raised, unseen) > 0.8
    assert raised == np.flatnonzero(detector.scores(unseen) > detector.threshold).tolist()
    assert alarms(detectors.load(tmp_path / "saved.safetensors"), unseen) == raised


def test_z_starts_as_the_plain_z_score_then_follows_moving_moments():
    values = np.random.default_rng(0).normal(size=50)
    scores = Z().scores(Recording({"loss": values}, [], []))
    assert scores[30] == pytest.approx((values[30] - values[:30].mean()) / values[:30].std())
    # After 0 and 2 the mean and variance are 1 and 1; after 5, with momentum 1/2, 3 and 4.5.
    paper = Z(momentum=0.5, warm_up=0).scores(Recording({"loss": np.array([0, 2, 5, 6])}, [], []))
    assert paper[2:] == pytest.approx([4, 3 / 4.5**0.5])


def test_similarity_is_one_less_the_cosine():
    detector = Similarity(warm_up=0)
    vectors = np.array([[1.0, 0], [1, 0], [1, 1]])
    scores = detector.scores(Recording({detector.statistic: vectors}, [], []))
    assert scores[1:] == pytest.approx([0, 1 - 0.5**0.5])


def test_metasup_gives_calibrated_probabilities_at_any_scale():
    dummy = recording("loss", 0)
    detector = MetaSup(statistic="loss", hidden=16, epochs=5, warm_up=0).fit([dummy])
    scores = detector.scores(dummy)
    assert scores.mean() == pytest.approx(7 * 5 / 1200, rel=0.01)
    rescaled = Recording({"loss": 1000 * zscore(dummy.statistics["loss"])}, [], [])
    np.testing.assert_allclose(detector.scores(rescaled), scores, atol=0.01)


def test_there_are_63_different_protocols():
    assert len({(name, repr(detector)) for name, detector in all_heuristics()}) == 63


def test_a_file_cannot_name_code_to_run(tmp_path):
    path = tmp_path / "detector.safetensors"
    tensor_files.write(path, "detector", {"name": "os:getcwd", "options": {}}, {})
    with pytest.raises(StreamStoreError, match="damaged"):
        detectors.load(path)
    for content in (b"", b"\x80\x04N.", path.read_bytes()[:-9]):
        path.write_bytes(content)
        with pytest.raises(StreamStoreError, match="cannot read"):
            detectors.load(path)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The bytes of a small trained detector."""
    path = tmp_path_factory.mktemp("saved") / "metasup.safetensors"
    MetaSup(statistic="loss", hidden=4, epochs=1).fit([recording("loss", 0)]).save(path)
    assert detectors.load(path).ready
    return path.read_bytes()


def start_of_arrays(content):
    """A safetensors file is the header's length in 8 bytes, the header, then the arrays."""
    return 8 + int.from_bytes(content[:8], "little")


def assert_refused(tmp_path, content):
    path = tmp_path / "changed.safetensors"
    path.write_bytes(content)
    with pytest.raises(CorruptStoreError, match=r"changed\.safetensors"):
        detectors.load(path)


def test_a_changed_byte_in_any_number_is_refused(tmp_path, saved):
    for offset in range(start_of_arrays(saved), len(saved), 4):
        changed = bytearray(saved)
        changed[offset] ^= 1
        assert_refused(tmp_path, changed)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"warm_up", b"warm_uq"),
        (b"tuned_on", b"tuned_in"),
        (b"checksum", b"checksun"),
        (b"hashes", b"hashed"),
        (b'"calibration":', b'"calibratiom":'),
        (rb'"warm_up\": 10', rb'"warm_up\": 11'),
        (rb'"loss\"', rb'"lost\"'),
        (b'"F64"', b'"I64"'),
    ],
)
def test_a_changed_key_or_value_in_the_header_is_refused(tmp_path, saved, old, new):
    assert saved.count(old) == 1
    assert_refused(tmp_path, saved.replace(old, new))


def test_a_zeroed_file_without_a_checksum_is_refused(tmp_path):
    content = WITHOUT_CHECKSUM.read_bytes()
    header = content[: start_of_arrays(content)]
    assert_refused(tmp_path, header.ljust(len(content), b"\0"))


def copy_without_checksum(tmp_path, name, where, value):
    """A copy of the older file, with part of one array overwritten."""
    arrays = load_file(WITHOUT_CHECKSUM)
    arrays[name][where] = value
    with safe_open(WITHOUT_CHECKSUM, "numpy") as file:
        save_file(arrays, tmp_path / "copy.safetensors", file.metadata())
    return tmp_path / "copy.safetensors"


@pytest.mark.parametrize("name", ["embedding.weight", "head.2.weight", "calibration"])
@pytest.mark.parametrize(("where", "value"), [(..., 0), ((0, 0), np.nan), ((0, 0), np.inf)])
def test_one_spoilt_matrix_is_refused_without_a_checksum(tmp_path, name, where, value):
    with pytest.raises(CorruptStoreError, match=f"{name} is all zeros or not finite"):
        detectors.load(copy_without_checksum(tmp_path, name, where, value))


def test_a_bias_of_zeros_is_not_taken_for_damage(tmp_path):
    assert detectors.load(copy_without_checksum(tmp_path, "attention.in_proj_bias", ..., 0)).ready


@pytest.mark.parametrize("name", detectors.BUILT_IN)
def test_a_missing_statistic_is_named(name):
    detector = detectors.REGISTRY.load(name)()
    with pytest.raises(StreamStoreError, match="only another"):
        detector.fit([recording("another", 0)])
