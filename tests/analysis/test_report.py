import base64
import csv
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import blobs, command, command_error, command_json, random_rows, run

from stream_store import evaluate, write_report
from stream_store.analysis.report import stream_pictures
from stream_store.analysis.report.tables import MeanWithInterval, ReportTable
from stream_store.detectors import Z

NAMES = ["<script>alert(1)</script>", "=1+1", r"\input{x} 5% & $a_b^$ #~", "[猫]"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        given = dict(attributes)
        if target := given.get("src") or given.get("href"):
            self.links.append((given.get("download") or given.get("alt"), target))

    def handle_data(self, data):
        self.texts.append(data)

    def embedded(self):
        files = ((name, link.partition("base64,")[2]) for name, link in self.links if name)
        return {name: base64.b64decode(content).decode() for name, content in files}


@pytest.fixture(autouse=True)
def few_points(monkeypatch):
    monkeypatch.setattr(stream_pictures, "POINTS", 80)


def test_a_page_holds_everything_and_names_stay_text(store, tmp_path):
    (x, y), (test, truth) = blobs(200), blobs(80, seed=1)
    test[0] = x[0]
    store.add("odd", (x, y), (test, truth), class_names=NAMES)
    command(
        "concepts", "two", "--features", "odd", "--method", "random", "--k", 2, "--root", store.root
    )
    streams = [
        store.stream("odd", s, tasks=3, concepts="two", switch_probability=1) for s in (0, 1)
    ]

    class Named:
        def __init__(self, title):
            self.learn = lambda x, y: None
            self.predict = lambda x: x[:, :2]

    options = {"learner_options": {"title": NAMES[2]}, "folder": store.root}
    summary = evaluate(streams, Named, Z(threshold=1), **options)
    written = command_json("report", "odd", "--set", "concepts=two", "--root", store.root)
    page = Page(store.root / "report.html")

    assert all(link.startswith(("data:", "#")) for _, link in page.links)
    assert "script" not in page.tags
    assert set(NAMES) <= set(page.texts)
    assert {"Concepts", "Provenance", "Task matrices", "Detector scores"} <= set(page.texts)
    assert any("scores on this stream are too high" in text for text in page.texts)
    files = page.embedded()
    assert r"\textbackslash{}input\{x\} 5\% \& \$a\_b" in files["concepts.tex"]
    assert "'=1+1" in files["classes.csv"]
    assert NAMES[2] in "".join(ElementTree.fromstring(files["Means over seeds"]).itertext())
    assert written["tables"] == [str(store.root / f"report-results.{s}") for s in ("tex", "csv")]
    (row,) = csv.DictReader((store.root / "report-results.csv").read_text().splitlines())
    assert float(row["AUC"]) == summary["mean"]["auc"]
    assert float(row["AUC ±95%"]) == summary["interval"]["auc"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(tmp_path):
    table = ReportTable(
        ["a_b", "AUC"], [[name, MeanWithInterval(0.5, 0.1)] for name in [*NAMES[:3], "[x", "*|"]]
    )
    document = r"\documentclass{article}\begin{document}" + table.latex() + r"\end{document}"
    (tmp_path / "table.tex").write_text(document)
    assert "(1 page" in run(tmp_path, "pdflatex", "-halt-on-error", "table.tex")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1,), {"permutations": 0, "rotations": 0}),
        ((3, 5, 5), {"endless": True}),
        ((4,), {"group_by": "class"}),
    ],
)
def test_any_stream_has_a_page_and_it_is_the_same_each_time(store, tmp_path, shape, options):
    store.add("rows", random_rows(30, shape), random_rows(9, shape, 1))
    stream = store.stream("rows", **options)
    if not stream.endless:
        evaluate(stream, "ncm", folder=store.root)
    first, second = (write_report(store, tmp_path / f"{n}.html", stream)[0] for n in "ab")
    assert first.read_bytes() == second.read_bytes()
    assert sum(text.startswith("<?xml") for text in Page(first).embedded().values()) >= 3


def test_runs_on_features_since_replaced_say_so(store):
    x, y = blobs(40)
    store.add("rows", (x, y))
    evaluate(store.stream("rows", tasks=2), "ncm", folder=store.root)
    store.add("rows", (np.flip(x), y))
    command_json("report", "--root", store.root)
    assert "features since replaced" in (store.root / "report-results.csv").read_text()


def test_a_run_under_other_options_says_so(learnable):
    for options in ({"angles": [30]}, {"tasks": 2}):
        evaluate(learnable.stream("blobs", **options), "ncm", folder=learnable.root)
    command_json("report", "--root", learnable.root)
    rows = csv.DictReader((learnable.root / "report-results.csv").read_text().splitlines())
    assert {row["Method"] for row in rows} == {
        "ncm [tasks=2]",
        "ncm [angles=[30.0]]",
    }


def test_a_class_incremental_page_names_classes_and_keeps_validation_apart(store, tmp_path):
    store.add("rows", blobs(200), blobs(80, seed=1), class_names=list("abcd"))
    stream = store.stream("rows", class_order=[3, 0, 2, 1], increments=2, validation=0.2)
    evaluate(stream, "ncm", folder=store.root)
    evaluate(stream, "slda", folder=store.root, split="validation")
    page = Page(write_report(store, tmp_path / "page.html", stream)[0])
    files = page.embedded()
    assert [row["Names"] for row in csv.DictReader(files["task-classes.csv"].splitlines())] == [
        "a, d",
        "b, c",
    ]
    assert "slda" in files["validation.csv"]
    assert "slda" not in files["results.csv"] + files["Means over seeds"]
    (row,) = csv.DictReader(files["results.csv"].splitlines())
    assert f"{row['Bytes']} B" in page.texts


def test_mistakes_are_named_and_no_other_file_is_replaced(store, tmp_path):
    assert "nothing to report" in command_error("report", "--root", store.root)
    (notes := tmp_path / "notes.txt").write_text("mine")
    assert "not an .html file" in command_error("report", "--root", store.root, "--output", notes)
