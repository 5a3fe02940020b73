"""An input is encoded once: a changed dataset gives a fresh build's set, from new rows alone."""

import csv
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import command, edit_params, run, warns
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from stream_store import Store

COUNTING = """
import pathlib, time, zlib
import numpy as np
HERE = pathlib.Path(__file__).parent

class Counting:
    batch_size = 4

    def __init__(self, shift=0):
        self.scale, self.shift = float((HERE / "weights.txt").read_text()), shift

    def encode(self, items):
        keys = [zlib.crc32(i.encode() if isinstance(i, str) else i.tobytes()) for i in items]
        with open(HERE / "encoded.txt", "a") as log:
            print(*keys, file=log)
        while "last" in items and (HERE / "hold").exists():
            (HERE / "held").touch()
            time.sleep(0.05)
        return [self.scale * np.random.default_rng(key).random(6) + self.shift for key in keys]
"""
SELF_CHECK_ROWS = 3  # Every build encodes this many rows to check the encoder.


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "counting.py").write_text(COUNTING)
    (tmp_path / "weights.txt").write_text("1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "counting", raising=False)
    return tmp_path


def encoded(folder):
    """How many distinct inputs have been encoded since it was last asked."""
    count = len(set((folder / "encoded.txt").read_text().split()))
    (folder / "encoded.txt").unlink()
    return count


def write(folder, rows):
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])


def build(folder, rows, name="mine", **options):
    write(folder, rows)
    options = {"encoder": "counting:Counting"} | options
    return Store(folder / "data").build(name, folder / "rows.csv", **options)


def texts(numbers):
    return [(f"text {number}", "ab"[number % 2]) for number in numbers]


@pytest.mark.slow
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(range(150)), st.integers(10, 150), st.booleans())
def test_any_change_gives_the_set_of_a_fresh_build(folder, order, kept, relabelled):
    shutil.rmtree(folder / "data", ignore_errors=True)
    build(folder, texts(range(100)))
    encoded(folder)
    numbers = [0, 1, 2, 3, *order[:kept], *order[:3]]  # moved, removed, added and repeated
    rows = [(text, "xyz"[len(text) % 2] if relabelled else y) for text, y in texts(numbers)]
    rows += [("text 4", "x"), ("text 5", "y")]
    changed = build(folder, rows)
    new = len({number for number in numbers if number >= 100})
    assert new <= encoded(folder) <= new + SELF_CHECK_ROWS
    fresh = build(folder, rows, "fresh")
    assert (changed.fingerprint, changed.class_names) == (fresh.fingerprint, fresh.class_names)
    assert changed.verify() == []
    assert not list((folder / "data/features/.staging").glob("*/"))


def test_it_says_how_many_and_a_larger_limit_reuses_the_sample(folder, caplog):
    build(folder, texts(range(500)), limit=50)
    encoded(folder)
    build(folder, texts(range(500)), limit=80)
    assert "100 of 160 rows reused, 60 to encode" in caplog.text
    assert encoded(folder) == 60 + SELF_CHECK_ROWS


def test_a_space_is_another_input(folder):
    build(folder, texts(range(20)))
    rows = [(f"{text} " if n == 9 else text, y) for n, (text, y) in enumerate(texts(range(20)))]
    assert build(folder, rows).fingerprint == build(folder, rows, "fresh").fingerprint


@pytest.mark.parametrize("change", ["weights", "option", "damage"])
def test_another_encoder_or_a_damaged_set_reuses_nothing(folder, caplog, change):
    old, options = build(folder, texts(range(60))), {}
    encoded(folder)
    if change == "weights":  # a file that the class reads, which no hash covers
        (folder / "weights.txt").write_text("1.01")
    elif change == "option":
        options = {"encoder_options": {"shift": 1e-9}}
    else:
        shard = old.path / "test/x/c.0.0"
        shard.write_bytes(bytes(shard.stat().st_size))
    changed = build(folder, texts(range(61)), **options)
    assert encoded(folder) == 61
    assert "no stored row is reused" in caplog.text
    assert changed.fingerprint == build(folder, texts(range(61)), "fresh", **options).fingerprint


@pytest.mark.slow
def test_a_real_model_reuses_only_under_the_same_precision(folder, caplog):
    build(folder, texts(range(30)), encoder="minilm")
    changed = build(folder, texts(range(35)), encoder="minilm")
    assert "30 of 35 rows reused" in caplog.text
    fresh = Store(folder / "other").build("fresh", folder / "rows.csv", encoder="minilm")
    np.testing.assert_allclose(changed.train.arrays()[0], fresh.train.arrays()[0], atol=1e-5)
    build(folder, texts(range(35)), encoder="minilm", precision="bfloat16")
    assert "differs in its precision" in caplog.text


@pytest.mark.slow
def test_another_set_with_the_same_encoder_and_inputs_is_reused(folder, caplog):
    build(folder, texts(range(30)), "mean", encoder="minilm")
    build(folder, texts(range(30)), "first", encoder="minilm", encoder_options={"pooling": "cls"})
    assert "rows reused" not in caplog.text
    relabelled = [(text, "xyz"[n % 3]) for n, (text, _) in enumerate(texts(range(5, 35)))]
    second = build(folder, relabelled, "second", encoder="minilm")
    assert "mean has the same encoder and inputs" in caplog.text
    assert "25 of 30 rows reused" in caplog.text
    fresh = Store(folder / "other").build("fresh", folder / "rows.csv", encoder="minilm")
    for ours, theirs in zip(second.train.arrays(), fresh.train.arrays(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_users_encoder_does_not_reuse_another_set(folder):
    build(folder, texts(range(30)))
    encoded(folder)
    build(folder, texts(range(30)), "second")
    assert encoded(folder) == 30


def test_a_kill_loses_neither_the_old_set_nor_the_finished_rows(folder):
    old = build(folder, texts(range(100)), holdout=0)
    rows = [*texts(range(300)), ("last", "a")]
    write(folder, rows)
    (folder / "hold").touch()
    program = [sys.executable, "-c", "from stream_store.commands import app; app()"]
    add = ["add", "mine", "rows.csv", "--encoder=counting:Counting", "--holdout=0"]
    with subprocess.Popen([*program, *add]) as process:
        while not (folder / "held").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    assert Store("data")["mine"].fingerprint == old.fingerprint
    assert Store("data")["mine"].verify() == []
    (folder / "hold").unlink()
    encoded(folder)
    resumed = build(folder, rows, holdout=0)
    assert encoded(folder) < 100
    assert resumed.fingerprint == build(folder, rows, "fresh", holdout=0).fingerprint


@pytest.mark.e2e
def test_on_ray(folder, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    build(folder, texts(range(100)))
    fresh = build(folder, texts(range(90, 0, -1)) + texts(range(100, 110)), "fresh")
    encoded(folder)
    (folder / "params.yaml").write_text("recipes: {}\nengine: ray\nray_actors: 1\n")
    run(folder, "stream-store", "add", "mine", "rows.csv", "--encoder=counting:Counting")
    assert encoded(folder) == 10 + SELF_CHECK_ROWS
    assert Store("data")["mine"].fingerprint == fresh.fingerprint


@pytest.mark.e2e
def test_more_images_under_dvc(folder):
    def add_images(numbers):
        for number in numbers:
            (path := folder / f"photos/{'ab'[number % 2]}/{number}.png").parent.mkdir(
                parents=True, exist_ok=True
            )
            Image.new("L", (4, 4), number).save(path)

    add_images(range(100))
    assert command("init", folder).exit_code == 0
    edit_params(
        folder,
        streams=["own"],
        recipes={"own": {"features": ["photos-mine"]}},
        datasets={"photos": {"path": "photos"}},
        encoders={"mine": "counting:Counting"},
        report=False,
    )
    run(folder, "dvc", "repro")
    encoded(folder)
    add_images([100, 101])
    (folder / "photos/a/4.png").rename(folder / "photos/b/4.png")
    assert "100 of 102 rows reused, 2 to encode" in run(folder, "dvc", "repro")
    assert encoded(folder) == 2 + SELF_CHECK_ROWS
    store = Store(folder / "data")
    fresh = Store(folder / "other").build("fresh", "photos", encoder="counting:Counting")
    assert store["photos-mine"].fingerprint == fresh.fingerprint
    assert not list((store.root / "features/.staging").glob("*/"))


def test_a_build_counts_the_rows_that_changed_sides(folder, warned):
    def tested(rows):
        return {rows[row] for row in build(folder, rows).test.columns["row_id"].read().tolist()}

    few, more = texts(range(60)), texts(range(66))
    before = tested(few)
    assert tested(few) == before
    assert "split-changed" not in warned
    with warns("split-changed") as caught:
        moved = (before ^ tested(more)) & set(few)
    assert f": {len(moved)}." in str(caught[0].message)
