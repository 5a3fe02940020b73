import numpy as np
import pytest
from scipy.stats import zscore

from stream_store import StreamStoreError, detectors
from stream_store._util import tensor_files
from stream_store.detectors import MetaSup, Similarity, Z
from stream_store.detectors.recording import Recording
from stream_store.evaluation.heuristics import f1, protocols

CASES = [(name, {}) for name in detectors.BUILT_IN if name != "metasup"]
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
    assert len({(name, repr(detector)) for name, detector in protocols()}) == 63


def test_a_file_cannot_name_code_to_run(tmp_path):
    path = tmp_path / "detector.safetensors"
    tensor_files.write(path, "detector", {"name": "os:getcwd", "options": {}}, {})
    with pytest.raises(StreamStoreError, match="damaged"):
        detectors.load(path)
    for content in (b"", b"\x80\x04N.", path.read_bytes()[:-9]):
        path.write_bytes(content)
        with pytest.raises(StreamStoreError, match="cannot read"):
            detectors.load(path)
