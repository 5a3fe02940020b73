"""What commit a29e766 stored still opens, and today's code reproduces it.

If a test here fails, fix the code. Never update the fixture.
"""

import json
import shutil

import pytest
import readings
import second_readings
from helpers import command, command_json
from second_readings import FIXTURE, STREAMS, differences, without_incidental_keys

from stream_store import Comparison, Store, cite

EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
PAPER = FIXTURE / "store/paper"
COMPARISON = json.loads((PAPER / "comparison.json").read_text())


@pytest.fixture
def old(tmp_path):
    return Store(shutil.copytree(FIXTURE / "store", tmp_path / "data"))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One copy of the stored data for all the tests that only read it."""
    return Store(shutil.copytree(FIXTURE / "store", tmp_path_factory.mktemp("second") / "data"))


def test_feature_sets_with_times_and_input_hashes(shared):
    found = {name: second_readings.built_set(shared, name) for name in shared}
    assert differences(EXPECTED["features"], found) == []
    assert command("verify", "--root", shared.root).exit_code == 0


@pytest.mark.parametrize("name", STREAMS)
def test_a_lock_file_and_its_seed_give_the_released_stream(shared, tmp_path, name):
    lock = json.loads((shared.root / "streams" / name / "seed-3.json").read_text())
    for stream in (readings.locked(shared, name), second_readings.seeded_stream(shared, name)):
        assert second_readings.stream(stream) == EXPECTED["streams"][name]
        stream.save(tmp_path / "again.json")
        again = json.loads((tmp_path / "again.json").read_text())
        again.pop("names", None)  # This optional key was added after the release.
        assert again == lock


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_loader_resumes_from_a_stored_state(shared, name):
    assert second_readings.resumed_loaders(shared, name) == EXPECTED["states"][name]


def test_a_saved_comparison_gives_the_same_tables(tmp_path):
    saved = Comparison(COMPARISON).save(tmp_path)
    assert {path.name for path in saved} >= {path.name for path in PAPER.iterdir()}
    released = second_readings.tables(PAPER)
    assert all(released.values())
    assert differences(released, second_readings.tables(tmp_path)) == []
    assert differences(COMPARISON, json.loads((tmp_path / "comparison.json").read_text())) == []


def test_a_comparison_reproduces_the_released_scores(shared):
    found = second_readings.as_json(second_readings.comparison(shared))
    assert differences(without_incidental_keys(COMPARISON), found) == []


def test_a_comparison_continues_in_the_stored_folders(old):
    """Stored runs are reused while the learners' code is unchanged, and replaced otherwise."""
    folders = sorted(old.root.glob("runs/*/*/"))
    found = second_readings.as_json(second_readings.comparison(old, folder=old.root))
    assert differences(without_incidental_keys(COMPARISON), found) == []
    assert sorted(old.root.glob("runs/*/*/")) == folders


def test_the_report_reads_stored_runs(old, tmp_path):
    for summary in old.root.glob("runs/blobs/ncm-*/results.*"):
        summary.unlink()  # these runs must then be read from their seeds' files alone
    found = second_readings.reported_runs(old, tmp_path)
    assert differences(EXPECTED["report"]["runs"], found) == []


def test_citations(shared):
    for name, sections in second_readings.all_citations(shared).items():
        for section, released in EXPECTED["citations"][name].items():
            assert sections[section]["count"] >= released["count"], (name, section)
            assert set(sections[section]["titles"]) >= set(released["titles"]), (name, section)
    assert command_json("cite", PAPER, "--root", shared.root) == cite(shared, COMPARISON)


@pytest.mark.parametrize(
    ("now", "count"),
    [
        ({"runs": [{"auc": 0.5000001, "seed": 1, "added": 2}]}, 0),
        ({"runs": [{"auc": 0.501, "seed": 2}]}, 2),
        ({"runs": [{"auc": None}]}, 2),
        ({"runs": []}, 1),
    ],
)
def test_a_difference_is_noticed(now, count):
    assert len(differences({"runs": [{"auc": 0.5, "seed": 1}]}, now)) == count
