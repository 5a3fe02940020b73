"""Strange files and options get a message, and leave nothing behind."""

import sys

import h5py
import numpy as np
import pytest
from helpers import command, command_error, random_rows, run

from stream_store import StreamStoreError, evaluate

DEEP = "[" * 100_000
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
RECIPE = "recipes:\n  mine:\n    features: {}\n"


@pytest.fixture
def project(store, tmp_path, monkeypatch):
    store.add("s", random_rows(50), random_rows(20))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RECIPE.format("2024-13-45"), "month must be"),
        (RECIPE.format(DEEP[:3000]), "nested too deeply"),
        (RECIPE.format("&me [*me]"), "contains itself"),
        (ALIASES + RECIPE.format("*a60"), "1,000,000 values"),
    ],
    ids=["date", "deep", "circular", "aliases"],
)
def test_strange_yaml(project, text, message):
    (project / "params.yaml").write_text(text)
    assert message in command_error("emit", "mine")


def test_deep_json(project, store):
    (project / "lock.json").write_text(DEEP)
    assert "nested too deeply" in command_error("emit", "lock.json")
    assert "shrinkage" in command_error(
        "run", "s", "--learner", "slda", "--learner-option", f"shrinkage={DEEP}"
    )
    (store["s"].path / "zarr.json").write_text(DEEP)
    assert "damaged or altered" in command_error("show", "s")


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        ("class-vae", {"hidden": 10**9}, "hidden"),
        ("cd-imm", {"scale": 1e308}, "scale"),
        ("cd-imm", {"concentration": 1e-300}, "concentration"),
        ("cd-imm", {"mean_precision": 1e30}, "mean_precision"),
        ("ranpac", {"ridge": 1e308}, "ridge"),
        ("builtins:dict", {}, "cannot tell what arguments"),
    ],
)
def test_options_past_any_use(project, store, learner, options, message):
    with pytest.raises(StreamStoreError, match=message):
        evaluate(store.stream("s"), learner, learner_options=options)


def test_latin_1_labels_stay_apart(store):
    x, labels = random_rows(4)[0], np.array([b"caf\xe9", b"caf\xe8"] * 2)
    features = store.add("s", (x, labels), (x, labels))
    assert features.class_names == {0: "caf\\xe8", 1: "caf\\xe9"}


def test_a_damaged_hdf5_chunk_names_its_file(project):
    with h5py.File("ready.h5", "w") as file:
        x, file["y"] = random_rows(200)
        chunks = file.create_dataset("x", data=x, chunks=(50, 12), compression="gzip")
        offset = chunks.id.get_chunk_info(1).byte_offset
    with (project / "ready.h5").open("r+b") as file:
        file.seek(offset + 5)
        file.write(bytes(50))
    assert "ready.h5 is damaged" in command_error("add", "ready", "ready.h5")


def test_export_clears_what_a_killed_one_left(project):
    (project / ".all.h5.0123456789ab.partial").write_bytes(b"half")
    assert command("export", "s", "--output", "all.h5").exit_code == 0
    assert sorted(path.name for path in project.iterdir()) == ["all.h5", "data"]


def test_export_counts_the_records_of_tiny_tasks(project, store, monkeypatch):
    store.add("tiny", random_rows(2, (2,), classes=1), random_rows(1, (2,), classes=1))
    arguments = ("export", "tiny", "--tasks", 200, "--rotations", 0, "--output", "all.h5")
    assert command(*arguments).exit_code == 0
    free = (project / "all.h5").stat().st_size - 1
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": free}))
    assert "Nothing was changed" in command_error(*arguments)


@pytest.mark.skipif(sys.platform != "linux", reason="limits a file's size")
def test_a_disk_that_fills_during_an_export_gives_one_message(project):
    limited = "trap '' XFSZ; ulimit -f 200; exec stream-store export s --tasks 300 --output all.h5"
    said = run(project, "bash", "-c", limited, ok=False)
    assert "Error: cannot write all.h5" in said
    assert "Traceback" not in said
    assert [path.name for path in project.iterdir()] == ["data"]
