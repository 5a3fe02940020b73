"""The same files give the same feature sets as they did at commit a29e766.

If a test here fails, fix the code. Never update the fixture.
"""

import json
import shutil

import numpy as np
import pytest
import second_readings
from PIL import Image
from second_readings import BUILDS, FIXTURE, build, built_set, differences

from stream_store import Store

EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.mark.parametrize("name", BUILDS)
def test_a_build_gives_the_released_rows_hashes_and_provenance(store, name):
    build(store, name)
    assert differences(EXPECTED["builds"][name], built_set(store, name), name) == []


def features_by_input_hash(store):
    found = {}
    for split in ("train", "test"):
        hashes = second_readings.input_hashes(store, "dated", split)
        found |= dict(zip(hashes, getattr(store["dated"], split).arrays()[0], strict=True))
    return found


def test_rows_of_a_stored_set_are_reused_when_its_data_grows(tmp_path):
    """The stored features are one float32 step above the encoder's, which marks a reused row."""
    inputs = tmp_path / "inputs"
    folder = shutil.copytree(FIXTURE / "inputs/dated", inputs / "dated")
    Image.new("RGB", (4, 4), "teal").save(folder / "images/0.bmp")
    with (folder / "labels.csv").open("a") as table:
        table.write("images/0.bmp,cat,north,2024-05-15\n")
    old = Store(shutil.copytree(FIXTURE / "store", tmp_path / "old"))
    fresh = Store(tmp_path / "fresh")
    stored = features_by_input_hash(old)

    build(old, "dated", inputs)
    build(fresh, "dated", inputs)

    grown, encoded = features_by_input_hash(old), features_by_input_hash(fresh)
    (added,) = grown.keys() - stored.keys()
    np.testing.assert_array_equal(grown[added], encoded[added])
    for input_hash, features in stored.items():
        np.testing.assert_array_equal(grown[input_hash], features)
        assert (features != encoded[input_hash]).all()
