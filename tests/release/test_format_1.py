"""What commit a7577d6 stored opens, whole. Never update the fixture: mend the code."""

import json
import shutil
from pathlib import Path

import pytest
import readings
from helpers import command, command_json, edit_params, run

from stream_store import Store
from stream_store.learners import SGD

FIXTURE = Path(__file__).with_name("format1")
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.fixture
def old(tmp_path):
    return Store(shutil.copytree(FIXTURE / "store", tmp_path / "data"))


def as_json(value):
    return json.loads(json.dumps(value))


def test_feature_sets(old):
    assert as_json({name: readings.feature_set(old, name) for name in old}) == EXPECTED["features"]
    assert command("verify", "--root", old.root).exit_code == 0


@pytest.mark.parametrize("name", readings.STREAMS)
def test_lock_files_and_resume_states(old, tmp_path, name):
    stream = readings.locked(old, name)
    assert as_json(readings.stream(stream)) == EXPECTED["streams"][name]
    assert readings.resumed(old, name) == EXPECTED["states"][name]
    stream.save(tmp_path / "again.json")
    saved = (tmp_path / "again.json", old.root / "streams" / name / "seed-3.json")
    assert json.loads(saved[0].read_text()) == json.loads(saved[1].read_text())


# Calibrated angles are exact only through their lock file.
@pytest.mark.parametrize("name", [name for name in readings.STREAMS if "transfer" not in name])
def test_a_seed_gives_the_same_stream(old, name):
    features, options = readings.STREAMS[name]
    stream = old.stream(features, 3, **options)
    assert as_json(readings.stream(stream)) == EXPECTED["streams"][name]


def test_runs(old, tmp_path):
    found = readings.runs(old, tmp_path)
    assert found.keys() == EXPECTED["runs"].keys()
    for method, figures in EXPECTED["runs"].items():
        numbers = [[float(each) for each in row if each] for row in (found[method], figures)]
        assert numbers[0] == pytest.approx(numbers[1], rel=1e-9)


def test_statistics_and_detectors(old, monkeypatch):
    monkeypatch.setattr(SGD, "learn", None)  # so that they are read, not recorded again
    assert readings.statistics(old) == EXPECTED["statistics"]
    for name, expected in EXPECTED["detectors"].items():
        assert readings.detector(old, name) == expected


def test_exports(old, tmp_path):
    lock = old.root / "streams/carved/seed-3.json"
    command_json("export", lock, "--output", tmp_path / "new.h5", "--root", old.root)
    for path in (old.root / "carved.h5", tmp_path / "new.h5"):
        assert readings.export(path) == EXPECTED["export"]


def test_a_project_builds(tmp_path):
    project = shutil.copytree(FIXTURE / "project", tmp_path / "project")
    run(project, "dvc", "init", "--no-scm", environment={"DVC_NO_ANALYTICS": "1"})
    run(project, "dvc", "config", "core.analytics", "false")
    run(project, "dvc", "config", "core.check_update", "false")
    edit_params(
        project,
        streams=["moons"],
        datasets={"moons": {"limit": 40}},
        experiments={"means": {"learner": "ncm"}},
    )
    run(project, "dvc", "repro")
    built = Store(project / "data")
    assert built["moons-raw"].fingerprint == EXPECTED["features"]["moons-raw"]["fingerprint"]
    assert len(built.load(built.root / "streams/moons/seed-0.json")) == 5
    assert "means" in json.loads((built.root / "experiments/scores.json").read_text())["moons"]
    assert (built.root / "report/index.html").is_file()
