"""Saving and loading: an unbroken result, kills, damage, and code that a folder names."""

import json
import sys

import numpy as np
import pytest
from classifier_parts import Forgetful, Letters, Sums
from helpers import REPOSITORY, blobs, run

from stream_store import Classifier, CorruptStoreError, StreamStoreError, learners
from stream_store._util.seeding import digest
from stream_store.classifier import state_files

X, Y = blobs(90, spread=2.0)
NETWORK = {"passes": 2, "batch_size": 16}
REPLAY = NETWORK | {"memory": 20, "replay": 8}
LEARNERS = [
    *((name, {}) for name in ("ncm", "slda", "fecam", "joint", "cd-imm")),
    ("cd-imm", {"covariance": "full"}),
    ("cd-imm", {"covariance": "diagonal"}),
    ("klda", {"projections": 20, "members": 2}),
    ("klda", {"projections": 20, "sigma": 0.01}),
    ("ranpac", {"projections": 20}),
    ("ranpac", {"projections": 20, "ridge": "gcv", "top_k": 0.5}),
    ("ranpac", {"projections": 20, "ridge": "per-task"}),
    ("sgd", NETWORK | {"network": "resmlp"}),
    ("er", REPLAY | {"network": "cosine"}),
    ("er-ace", REPLAY | {"optimiser": "adam", "width": 8}),
    ("der++", REPLAY | {"network": "linear"}),
    ("cls-er", REPLAY | {"network": "resmlp", "passes": 5}),
    ("class-vae", NETWORK | {"hidden": 4}),
]
GO_ON = """
import sys, numpy as np
from stream_store import Classifier
x, y = np.load("rows.npz").values()
for folder in sys.argv[1:]:
    model = Classifier.load(folder).partial_fit(x[:3], y[:3]).partial_fit(x[3:], y[3:])
    np.save(folder, model.predict_proba(x))
print("torch" in sys.modules)
"""


def test_every_built_in_learner_is_either_tested_here_or_refused():
    refused = {n for n in learners.NAMES if learners.REGISTRY.load(n).why_not_savable}
    assert {name for name, _ in LEARNERS} == set(learners.NAMES) - refused


def test_going_on_in_a_new_process_equals_an_unbroken_run(tmp_path):
    later_x, later_y = X[40:], Y[40:]
    np.savez(tmp_path / "rows.npz", later_x, later_y)
    first_x, first_y, unbroken = X[:45][Y[:45] < 3], Y[:45][Y[:45] < 3], []
    for index, (learner, options) in enumerate(LEARNERS):
        model = Classifier(learner=learner, learner_options=options, standardise="whiten", seed=3)
        model.partial_fit(first_x, first_y).partial_fit(first_x[:2], first_y[:2])
        model.save(tmp_path / str(index))
        model.partial_fit(later_x[:3], later_y[:3]).partial_fit(later_x[3:], later_y[3:])
        unbroken.append(model.predict_proba(later_x))
    run(tmp_path, "python", "-c", GO_ON, *range(len(LEARNERS)))
    for index, expected in enumerate(unbroken):
        assert expected.shape == (50, 4)
        found = np.load(tmp_path / f"{index}.npy")
        np.testing.assert_allclose(found, expected, atol=1e-9, err_msg=str(LEARNERS[index]))
    # The closed-form learners on arrays need no torch.
    assert run(tmp_path, "python", "-c", GO_ON, *range(12)).split()[-1] == "False"


@pytest.mark.parametrize(("name", "options"), LEARNERS[12:17])
def test_a_restored_network_takes_the_same_steps_as_the_original(name, options):
    """Adding a class restores a network too, so the test above cannot see a loss in both runs."""
    original, restored = (
        learners.REGISTRY.load(name)(shape=(16,), num_classes=4, **options) for _ in range(2)
    )
    for rows in [*np.array_split(np.arange(90), 9), [0], [1], [2]] * 2:
        original.learn(X[rows], Y[rows])
    restored.load_state_dict(state_files.copied(original.state_dict()))
    for learner in (original, restored):
        for rows in [[3], *np.array_split(np.arange(90), 5)]:
            learner.learn(X[rows], Y[rows])
    np.testing.assert_array_equal(restored.predict(X), original.predict(X))
    restored.add_classes(2)
    np.testing.assert_allclose(restored.predict(X)[:, :4], original.predict(X), atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="It forks.")
def test_a_kill_at_any_file_operation_of_an_update_leaves_one_whole_version(tmp_path):
    Classifier().fit(X[Y < 3], Y[Y < 3]).save(tmp_path / "original")
    np.savez(tmp_path / "new.npz", x=X[Y == 3], y=Y[Y == 3])
    script = """
import itertools, os, shutil, signal, sys
from stream_store import Classifier
from stream_store.commands import app
import stream_store.prepare.user_data.new_data
for step in itertools.count():
    shutil.copytree("original", folder := f"model-{step}")
    if not (child := os.fork()):
        steps = itertools.count()
        def kill(event, arguments):
            if folder in str(arguments) and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        events = ("open", "os.rename", "os.remove")
        sys.addaudithook(lambda event, arguments: event in events and kill(event, arguments))
        app(["update", folder, "new.npz", "--quiet"], standalone_mode=False)
        os._exit(0)
    if not os.waitpid(child, 0)[1]:
        break
"""
    run(tmp_path, "python", "-c", script)
    folders = [tmp_path / f"model-{n}" for n in range(len(list(tmp_path.glob("model-*"))))]
    counts = [len(Classifier.load(folder).classes_) for folder in folders]
    assert counts == sorted(counts)
    assert (counts.count(3) > 5, counts.count(4) > 1) == (True, True)
    for folder in folders:  # The next save removes what a killed one left.
        Classifier.load(folder).save(folder)
        assert len([path for path in folder.iterdir() if path.name != ".lock"]) == 2


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_a_damaged_file_is_refused(tmp_path, pattern):
    Classifier().fit(X, Y).save(tmp_path)
    (path,) = tmp_path.glob(pattern)
    content = path.read_bytes()
    positions = np.random.default_rng(0).choice(len(content), 40, replace=False)
    damaged = [content[:n] + bytes([content[n] ^ 1]) + content[n + 1 :] for n in positions]
    for each in [*damaged, content[: len(content) // 2], b""]:
        path.write_bytes(each)
        with pytest.raises(StreamStoreError):
            Classifier.load(tmp_path)


def test_the_arrays_of_another_classifier_and_a_newer_format_are_refused(tmp_path):
    for name, labels in (("one", Y), ("other", Y[::-1])):
        Classifier().fit(X, labels).save(tmp_path / name)
    one, other = (next(tmp_path.glob(f"{name}/*.safetensors")) for name in ("one", "other"))
    other.replace(one)
    with pytest.raises(CorruptStoreError, match="another classifier"):
        Classifier.load(tmp_path / "one")
    (tmp_path / "one/classifier.json").write_text('{"format": 2}')
    with pytest.raises(StreamStoreError, match="Upgrade"):
        Classifier.load(tmp_path / "one")


def test_your_own_learner_is_saved_and_takes_new_classes(tmp_path):
    model = Classifier(learner=Sums, learner_options={"power": 1}, max_classes=4)
    model.fit(X[Y < 3], Y[Y < 3]).save(tmp_path)
    with pytest.raises(StreamStoreError, match="name it with --learner"):
        Classifier.load(tmp_path)
    loaded = Classifier.load(tmp_path, learner=Sums).partial_fit(X[Y == 3], Y[Y == 3])
    means = np.array([X[label == Y].mean(0) for label in range(4)])
    assert loaded.predict(X).tolist() == abs(X[:, None] - means).sum(2).argmin(1).tolist()
    with pytest.raises(StreamStoreError, match="made for 4 classes"):
        loaded.partial_fit(X[:1], [9])


@pytest.mark.parametrize(
    ("learner", "message"),
    [(Forgetful, "predicts differently"), ("sklearn.naive_bayes:GaussianNB", "state_dict")],
)
def test_a_learner_that_would_not_load_whole_is_not_saved(tmp_path, learner, message):
    with pytest.raises(StreamStoreError, match=message):
        Classifier(learner=learner, max_classes=4).fit(X, Y).save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("role", ["learner", "encoder"])
def test_a_module_that_only_the_folder_names_is_not_imported(tmp_path, monkeypatch, role):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "planted.py").write_text("open('imported', 'w')")
    Classifier(Letters).fit(["a", "b"], [0, 1]).save("model")
    content = state_files.read_description(tmp_path / "model")
    if role == "learner":
        content["learner"]["name"] = "planted:Thing"
    content["encoders"][0]["settings"]["kind"] = "planted:Thing"
    (tmp_path / "model/classifier.json").write_text(
        json.dumps(content | {"checksum": digest(content)})
    )
    with pytest.raises(StreamStoreError, match=f"name it with --{role}"):
        Classifier.load("model")
    assert not (tmp_path / "imported").exists()


def test_your_own_encoder_with_other_weights_is_refused(tmp_path, monkeypatch):
    Classifier(Letters, "ncm").fit(["aa", "bb"], ["A", "B"]).save(tmp_path)
    assert Classifier.load(tmp_path, encoder=Letters).predict(["b"]).tolist() == ["B"]
    monkeypatch.setenv("LETTER_WEIGHT", "1.01")
    with pytest.raises(StreamStoreError, match="gives other features"):
        Classifier.load(tmp_path, encoder=Letters)


def test_a_state_keeps_its_types():
    import torch

    state = {1: (np.arange(3), [None, "a", 2**100, -np.inf]), "t": torch.tensor(2), (1, 2): True}
    assert repr(state_files.copied(state)) == repr(state)
    with pytest.raises(StreamStoreError, match="holds a set"):
        state_files.copied({"seen": {1}})


def test_classifiers_of_format_1_load_and_go_on_learning():
    """`write_classifiers.py` wrote these folders. They must never be written again."""
    folder = REPOSITORY / "tests/release/classifiers"
    expected = json.loads((folder / "expected.json").read_text())
    x, y = np.array(expected.pop("x")), np.array(expected.pop("y"))
    assert len(expected) == 13
    for name, probabilities in expected.items():
        model = Classifier.load(folder / name)
        np.testing.assert_allclose(model.predict_proba(x), probabilities, atol=1e-3, err_msg=name)
        assert model.partial_fit(x, y + 1).classes_.tolist() == [0, 1, 2, 3]
