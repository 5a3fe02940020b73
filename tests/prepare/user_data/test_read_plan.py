"""The plan can be seen and stated in full, guesses are announced, and no flag is dropped."""

import csv
import io
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import command, command_error, command_json, warns
from hypothesis import given, settings
from hypothesis import strategies as st
from own_data import labelled, opened
from PIL import Image

from stream_store import Store, StreamStoreError, audit
from stream_store.prepare.sources.file_references import DiskFile

PETS = ("cat", "dog", "fox")


class Lengths:
    def encode(self, texts):
        return [[len(text), sum(map(ord, text))] for text in texts]


TEXT_ENCODER = f"{__name__}:Lengths"


def write_images(folder, paths):
    for grey, path in enumerate(paths):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (3, 3), grey).save(folder / path)
    return folder


def write_table(path, rows, delimiter=","):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def assert_the_flags_state_the_plan(path, root, *flags):
    plan = command_json("add", "set", path, *flags, "--dry-run", "--root", root)
    assert not root.exists()
    command_json("add", "inferred", path, *flags, "--root", root)
    command_json("add", "stated", path, *plan["flags"], "--root", root)
    inferred, stated = Store(root)["inferred"], Store(root)["stated"]
    assert (stated.fingerprint, stated.class_names) == (inferred.fingerprint, inferred.class_names)
    assert "guesses" not in stated.provenance["source"]
    assert plan["source"].get("guesses") == inferred.provenance["source"].get("guesses")


@pytest.mark.usefixtures("no_reuse_between_sets")
@settings(max_examples=25)
@given(
    st.sampled_from(["{c}", "{c}/batch_{n}", "{d}/{c}", "{d}/images/{c}", "{c}/{w}", "images"]),
    st.sampled_from(["{}", "top/{}", "{s}/{}", "{}/{s}"]),
    st.sampled_from([None, "file,label", "id,class,note", "file,target,set", "file,cat,dog,fox"]),
)
def test_the_flags_for_folders_give_the_same_set_with_no_guess(levels, splits, header):
    header = header or ("file,label" if levels == "images" else None)
    paths, rows = [], []
    for number in range(24):
        n, side = number // 3 % 2, ("train", "test")[number // 12]
        names = {"d": ("lab", "wild")[n], "w": ("day", "night")[n], "c": PETS[number % 3], "n": n}
        paths.append(f"{splits.format(levels.format(**names), s=side)}/{number}.png")
        cells = {"file": paths[-1], "id": number, "note": "x", "set": side}
        cells |= {pet: int(pet == names["c"]) for pet in PETS}
        rows.append([cells.get(name, names["c"]) for name in (header or "").split(",")])
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_images(Path(scratch, "set"), paths)
        if header:
            write_table(folder / "labels.csv", [header.split(","), *rows])
        assert_the_flags_state_the_plan(folder, Path(scratch, "data"), "--encoder=pixels")


@settings(max_examples=40)
@given(
    st.sampled_from(["label", "Class", "Stars"]),
    st.lists(st.sampled_from(["id", "", "domain", "split", "when", "-x", "2"]), unique=True),
    st.sampled_from(",;\t"),
    st.booleans(),
    st.randoms(use_true_random=False),
)
def test_the_flags_for_tables_give_the_same_set_with_no_guess(
    label, extras, delimiter, raw, random
):
    header = [label, "size" if raw else "Review", *extras]
    random.shuffle(header)
    if not header[-1]:  # Values after the last named column are refused, as a sign of lost quotes.
        header.reverse()
    rows = []
    for n in range(40):
        cells = {label: PETS[n % 3], "Review": f"text {n}", "domain": "ab"[n % 2]}
        cells |= {
            "split": "test" if n > 29 else "train",
            "when": f"{n % 28 + 1:02}{n // 28 + 1:02}24",
        }
        rows.append([cells.get(name, n / 2) for name in header])
    flags = ["--encoder", "raw" if raw else TEXT_ENCODER]
    flags += ["--time-column=when"] if "when" in extras else []
    with tempfile.TemporaryDirectory() as scratch:
        path = write_table(Path(scratch, "t.csv"), [header, *rows], delimiter)
        assert_the_flags_state_the_plan(path, Path(scratch, "data"), *flags)


@pytest.mark.parametrize(
    ("tops", "seconds", "chosen", "other"),
    [
        ("benign malignant", "40X 100X 200X 400X", "domain/class", "class/domain"),
        ("paris tokyo", "sunny cloudy rainy snowy", "class", "domain/class"),
        ("paris tokyo", "sunshine clouds rain snow", "domain/class", "class/domain"),
    ],
)
def test_a_guess_is_repeated_by_show_and_audit(store, tmp_path, tops, seconds, chosen, other):
    paths = [f"{a}/{b}/{n}.png" for a in tops.split() for b in seconds.split() for n in range(2)]
    folder, message = write_images(tmp_path / "set", paths), f"--layout {chosen} .*--layout {other}"
    with warns("guessed-layout", message):
        store.build("set", folder, encoder="pixels")
    assert f"--layout {other}" in command("show", "set", "--root", store.root).stdout
    assert "guess" in [finding["kind"] for finding in audit(store.stream("set"))["findings"]]
    stated = store.build("set", folder, encoder="pixels", layout=other)
    assert "guesses" not in stated.provenance["source"]


def test_a_dry_run_reads_no_image_and_prints_a_command(store, tmp_path, monkeypatch):
    folder = write_images(tmp_path / "my set", [f"{c}/{n}.png" for c in PETS for n in range(5)])
    monkeypatch.setattr(DiskFile, "open", lambda _: pytest.fail("a file was opened"))
    monkeypatch.setattr(DiskFile, "__call__", lambda _: pytest.fail("a file was read"))
    printed = command("add", "pets", folder, "--dry-run", "--root", store.root).stdout
    assert "12 training and 3 test rows" in printed
    assert printed.endswith(f"add pets '{folder}' --encoder=vit --layout=class --label-file=none\n")
    assert list(store) == []


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
@pytest.mark.parametrize("in_folder", [False, True])
def test_a_table_is_read_in_full_once(tmp_path, monkeypatch, suffix, in_folder):
    rows = [
        (f'a "text"\nnumber {n}', "xy"[n % 2], "train" if n % 5 else "test") for n in range(999)
    ]
    delimiter = "," if suffix == ".csv" else "\t"
    path = write_table(tmp_path / f"t{suffix}", [("text", "label", "split"), *rows], delimiter)
    counts = []

    class CountingFile(io.FileIO):
        def readinto(self, buffer):
            counts.append(super().readinto(buffer))
            return counts[-1]

    monkeypatch.setattr(DiskFile, "open", lambda _: io.BufferedReader(CountingFile(path)))
    limit = csv.field_size_limit()
    assert labelled(opened(tmp_path if in_folder else path)) == [row[:2] for row in rows]
    assert sum(counts) == path.stat().st_size
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        ("t.csv", "--time-column a --time-column text", "given twice"),
        ("t.csv", "--header --no-header", "given twice"),
        ("t.csv", "--layout class", "`layout` does not apply"),
        ("t.csv", "--exclude x", "`exclude` does not apply"),
        ("t.csv", "--subset May", "`subset` does not apply"),
        ("t.csv", "--drop-column a", "needs --encoder raw"),
        ("t.csv", "--missing mean", "needs --encoder raw"),
        ("t.csv", "--encoder raw --drop-column text --text-column text", "does not apply"),
        ("t.csv", "--time-format %Y", "needs a `time_column`"),
        ("t.csv", "--split-names test=5", "has no split '5'"),
        ("t.csv", "--split-column a --split-names test=1,test=7", "has no split '7'"),
        ("t.csv", "--split-column a --split-names train=1,test=1", "one name twice"),
        ("t.csv", "--label-file absent.csv", "no label file absent.csv"),
        ("t.npz", "--split-column a", "`split_column` does not apply"),
        ("t.npz", "--group-column a", "has no group"),
        ("set", "--group-column a", "`group_column` does not apply"),
        ("set", "--domain-column a", "`domain_column` does not apply"),
        ("set", "--label-file t.npz", "as a label file"),
    ],
)
def test_a_flag_is_never_dropped(tmp_path, monkeypatch, data, flags, message):
    monkeypatch.chdir(tmp_path)
    rows = [(f"text {n}", "xy"[n % 2], n % 3) for n in range(12)]
    write_table(tmp_path / "t.csv", [("text", "label", "a"), *rows])
    np.savez("t.npz", x=np.eye(4), y=[0, 1, 0, 1])
    write_images(tmp_path / "set", [f"{c}/{n}.png" for c in PETS for n in range(2)])
    assert message in command_error("add", "set", data, *flags.split(), "--dry-run")


def test_named_split_folders_take_priority_over_lists(tmp_path):
    paths = [f"{session}/{c}/0.png" for session in ("s1", "s2", "s3") for c in PETS]
    folder = write_images(tmp_path, paths)
    (folder / "train.txt").write_text("\n".join(paths[3:]))
    (folder / "test.txt").write_text("\n".join(paths[:3]))
    dataset = opened(folder, layout="split/class", split_names="test=s3")
    assert [image.getpixel((0, 0))[0] for image, _ in labelled(dataset, "test")] == [6, 7, 8]
    assert len(dataset.train.ids) == 6


def test_columns_of_0_and_1_are_labels_only_if_nothing_else_could_be(tmp_path):
    rows = [(f"text {n}", ("flu", "cold")[n // 4], n % 2, 1 - n % 2) for n in range(8)]
    path = write_table(tmp_path / "t.csv", [("text", "diagnosis", "male", "female"), *rows])
    with pytest.raises(StreamStoreError, match="--label-column diagnosis"):
        opened(path)
    assert opened(path, label_column="diagnosis").class_names == {0: "cold", 1: "flu"}
    assert opened(path, label_column=["male", "female"]).class_names == {0: "female", 1: "male"}


@pytest.mark.parametrize("keep_case", [None, True])
def test_superscripts_and_mathematical_letters_are_classes_of_their_own(tmp_path, keep_case):
    names = ["R", "\u211d", "x2", "x²", "5", "\uff15"]  # The last is a full-width 5.
    rows = [(f"text {n}", names[n % 6]) for n in range(12)]
    path = write_table(tmp_path / "t.csv", [("text", "label"), *rows])
    assert set(opened(path, keep_case=keep_case).class_names.values()) == set(names[:5])


def test_text_labels_that_look_like_numbers_say_their_order(store):
    with warns("labels-sorted-as-text", "1, 10, 2"):
        store.add("set", (np.eye(6), ["1", "2", "10"] * 2))
