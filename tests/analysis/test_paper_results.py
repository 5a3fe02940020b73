"""Titles, captions, ranked encoders and plots against options, from the flags to the files."""

import csv
import itertools
import json
import re
import shlex

import pandas as pd
import pytest
from helpers import blobs, command, command_error, command_json
from matplotlib.figure import Figure

from stream_store import Comparison, compare, evaluate, write_report
from stream_store.analysis.report import stream_pictures
from stream_store.commands.method_flags import parse_methods


@pytest.fixture
def encoders(store):
    """`sharp` and `blunt` are two encodings of the same rows, and `other` has other rows."""
    for name, spread, seed in (("sharp", 1, 0), ("blunt", 3, 0), ("other", 0.1, 5)):
        store.add(name, blobs(120, 8, seed, 6, spread), blobs(65, 8, seed + 1, 6, spread))
    return store


@pytest.fixture
def figures(monkeypatch):
    """Collects the figures that are saved."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: (saved.append(f), save(f, *a, **k)))
    return saved


def caption(table):
    return table.split("\n\n")[1].replace("\\", "")


@pytest.mark.slow
def test_titles_and_plots_from_the_command(encoders, tmp_path, figures, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["compare", "k=2 Sharp=sharp", "--set", "increments=2", "--seeds", "0-1"]
    arguments += ["--learner", "RP=ranpac(projections=4,16,64)", "--learner", "ncm"]
    arguments += [
        "--plot",
        "projections",
        "--plot",
        "bytes",
        "--test-every",
        "0",
        "--output",
        "paper",
    ]
    assert command(*arguments).exit_code == 0

    runs = pd.read_csv("paper/runs.csv")
    assert set(runs.stream) == {"k=2 Sharp"}
    assert set(runs["stream.increments"]) == {2}
    assert runs.projections.isna().tolist() == [False] * 6 + [True] * 2
    streams = [encoders.stream("sharp", seed, increments=2) for seed in (0, 1)]
    alone = [
        evaluate(streams, "ranpac", learner_options={"projections": count})["mean"]
        for count in (4, 16, 64)
    ]
    _, by_option, by_bytes = figures
    for figure, x in ((by_option, [4, 16, 64]), (by_bytes, [each["bytes"] for each in alone])):
        line = figure.axes[0].lines[0]
        assert list(line.get_xdata()) == x
        assert list(line.get_ydata()) == pytest.approx([100 * each["accuracy"] for each in alone])
        assert [text.get_text() for text in figure.legends[0].texts] == ["RP", "ncm"]

    saved = json.loads((tmp_path / "paper/comparison.json").read_text())
    recorded = shlex.split(saved["command"])
    assert sorted(recorded) == sorted(["stream-store", *arguments])
    assert command_json(*recorded[1:])["entries"] == saved["entries"]
    Comparison(saved).save("paper")
    assert not list(tmp_path.glob("paper/by-*"))

    monkeypatch.setattr(stream_pictures, "POINTS", 40)
    table = write_report(encoders, "report.html", streams[0])[-1]
    rows = [(r["Stream"], r["Method"]) for r in csv.DictReader(table.read_text().splitlines())]
    assert ("k=2 Sharp: sharp", "RP (projections=4): ranpac(projections=4), test_every=0") in rows
    assert ("k=2 Sharp: sharp", "ncm, test_every=0") in rows


def test_a_plotted_option_gives_rows_and_the_others_stay_a_grid():
    typed = ["er(memory=20,50, learning_rate=0.1,0.3, batch_size=8,16, detector=z)"]
    methods = parse_methods(typed, None, None, None, ["memory", "batch_size"])
    pairs = [(each["learner_options"]["memory"], each["batch_size"]) for each in methods]
    assert pairs == [(20, 8), (20, 16), (50, 8), (50, 16)]
    assert methods[1]["title"] == "er(detector=z, memory=20, batch_size=16)"
    assert all(each["grid"] == {"learning_rate": [0.1, 0.3]} for each in methods)


def test_an_option_that_is_left_at_its_default_has_that_value(encoders):
    methods = ["ncm", {"learner": "ncm", "learner_options": {"distance": "cosine"}}, "slda"]
    rows = compare(encoders.stream("sharp", increments=3), methods).rows()
    assert [row["distance"] for row in rows] == ["euclidean", "cosine", None]


def test_a_score_is_plotted_against_an_option_of_the_streams(encoders, tmp_path, figures):
    streams = [encoders.stream("blunt", increments=[4, 1], shots=count) for count in (9, 1)]
    found = compare(streams, "ncm", test_every=0)
    assert found.save(tmp_path, plot="shots")[-1] == tmp_path / "by-shots.pdf"
    (axes,) = figures[-1].axes
    nine, one = (100 * each["mean"]["accuracy"] for each in found["results"])
    assert axes.lines[0].get_xydata().tolist() == [[1, one], [9, nine]]


def test_encoders_are_ranked_only_against_those_of_the_same_rows(encoders):
    streams = {name: encoders.stream(name, increments=2) for name in ("blunt", "other", "sharp")}
    found = compare(streams, ["ncm", "slda"], test_every=0)
    lines = found.table(scores=["accuracy"], rank="streams").splitlines()
    assert lines[0] == "| Stream | ncm: Accuracy | slda: Accuracy |"
    bold = [(line.split()[1], line.count("**") // 2) for line in lines[2:6]]
    assert bold == [("blunt", 0), ("sharp", 2), ("|", 0), ("other", 0)]
    assert f"**{100 * evaluate(streams['sharp'], 'ncm')['mean']['accuracy']:.1f}**" in lines[3]


def test_two_datasets_with_equal_labels_are_not_ranked_together(store):
    for name in ("birds", "cars"):
        store.add(name, blobs(40), blobs(40, seed=1), class_names=[f"{name} {n}" for n in range(4)])
    found = compare([store.stream(name, increments=2) for name in store], "ncm", test_every=0)
    assert "**" not in found.table(rank="streams")


def test_methods_with_different_titles_are_not_joined_by_a_line(encoders, tmp_path, figures):
    values = {"Ours": 0.01, "Ours v2": 0.1, "LDA 0.5": 0.5, "LDA 0.9": 0.9}
    methods = {
        t: {"learner": "slda", "learner_options": {"shrinkage": v}} for t, v in values.items()
    }
    found = compare(encoders.stream("sharp", increments=3), methods, test_every=0)
    found.save(tmp_path, plot="shrinkage")
    assert [text.get_text() for text in figures[-1].legends[0].texts] == ["Ours", "Ours v2", "LDA"]


def test_a_caption_says_each_condition_once(encoders):
    titled = {
        f"{name} [increments=2, shuffle=true]": encoders.stream(name, increments=2, shuffle=True)
        for name in ("sharp", "blunt")
    }
    cosine = {"learner": "ncm", "learner_options": {"distance": "cosine"}}
    table = compare(titled, ["ncm", cosine], batch_size=10, test_every=0).table()
    assert "| ncm(distance=cosine) |" in table
    assert (table.count("batches of 10"), table.count("increments")) == (1, 0)
    assert caption(table).endswith(
        "Each stream has a random order for each seed and 2 classes per task. "
        "All methods used batches of 10.\n"
    )
    unequal = compare(titled, ["ncm", {"learner": "ncm", "batch_size": 10}], test_every=0).table()
    assert unequal.count("batches of 10") == 1
    assert "| ncm, batches of 10 |" in unequal


def test_a_caption_counts_the_rows_that_are_not_scored(store):
    (x, y), (test, truth) = blobs(120, classes=6), blobs(65, seed=1, classes=6)
    store.add("rows", (x[y < 4], y[y < 4]), (test, truth))
    table = compare(store.stream("rows", increments=2), "ncm").table()
    assert f"On rows, {sum(truth >= 4)} of 65 test rows are not scored" in table


def test_a_figure_is_one_column_wide_and_its_ticks_do_not_touch(store, tmp_path, figures):
    store.add("long", blobs(45_000, 2, classes=2), holdout=0)
    compare(store.stream("long", ordered=True), "ncm", batch_size=2000).save(tmp_path)
    width = re.search(rb"MediaBox \[ 0 0 ([\d.]+)", (tmp_path / "curves.pdf").read_bytes())
    assert float(width[1]) < 240
    figures[0].draw_without_rendering()
    labels = figures[0].axes[0].get_xticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert min(label.get_fontsize() for label in labels) >= 8
    assert all(right.x0 - left.x1 > 10 for left, right in itertools.pairwise(boxes))


def test_a_lock_file_gives_a_table_of_several_seeds(encoders, tmp_path):
    stream = encoders.stream("blunt", 1, increments=2, shuffle=True)
    stream.save(tmp_path / "a=b.json")
    asked = ["run", tmp_path / "a=b.json", "--learner=ncm", "--seeds=0-2", "--root", encoders.root]
    expected = [
        encoders.stream("blunt", s, increments=2, shuffle=True).fingerprint for s in range(3)
    ]
    assert [run["fingerprint"] for run in command_json(*asked)["runs"]] == expected
    (results,) = command_json("compare", *asked[1:])["results"]
    assert [run["fingerprint"] for run in results["runs"]] == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["A=sharp", "A=blunt"], "two streams have the title 'A'"),
        (["sharp", "--plot=distance"], "needs --output"),
        (["sharp", "--plot=distanse", "--output=paper"], "Did you mean 'distance'"),
        (["sharp", "--rank=encoders"], "Valid choices: methods, streams"),
        (["sharp", "--label=a}b"], "a label may contain"),
    ],
)
def test_a_mistake_is_named_before_any_job(encoders, monkeypatch, arguments, cause):
    monkeypatch.chdir(encoders.root.parent)
    assert cause in command_error("compare", *arguments, "--learner=ncm")
    assert not (encoders.root / "runs").exists()
