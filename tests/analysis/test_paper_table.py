"""A comparison's table and curves, on scores that can be checked on paper."""

import copy
import io
import json
import re
import shutil

import pandas as pd
import pytest
from helpers import run
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from stream_store import Comparison, compare
from stream_store.analysis.comparison.significance import Lead, find_best
from stream_store.analysis.formatting import format_bytes, format_ranges

HOSTILE = r"=a_b & 50% #1 {x} \input{y} $z$ ~^ αΩ <b> | *c*"
UNICODE = "≥ \N{MINUS SIGN}1 ✓ Ę ǖ ð ș 数据 Ж 🙂 !` ---"


@pytest.fixture
def made_up(learnable):
    """Makes a comparison in which each method has the given accuracies and forgetting."""
    real = compare(learnable.stream("blobs", increments=2), "ncm", seeds=range(3), test_every=0)

    def make(scores, streams=("s",)):
        found = Comparison(results=[], entries=[], failures=[])
        for stream in streams:
            for method, values in scores.items():
                results = copy.deepcopy(real["results"][0])
                pairs = zip(results["runs"], values, strict=False)
                results["runs"] = [r | {"accuracy": v, "forgetting": v} for r, v in pairs]
                entry = {"stream": stream, "method": method, "upper_bound": method == "joint"}
                entry["result"] = len(found["results"]) if values else None
                found["entries"].append(real["entries"][0] | entry)
                found["results"].append(results)
        return found

    return make


def test_cells_by_hand(made_up):
    scores = {
        "a": [0.7, 0.8, 0.9],
        "joint": [1, 1, 1],
        "b": [0.69, 0.788, 0.889],
        "c": [0.99],
        "d": [],
    }
    found = made_up(scores)
    # a's deviation is 10 points, and t(2) is 4.303. It leads b by 1, 1.2 and 1.1 points.
    assert found.table(scores=["accuracy"]).splitlines()[2:7] == [
        r"| a | **80.0 ± 24.8** \* |",
        "| b | 78.9 ± 24.7 |",
        "| c | 99.0 (1 of 3 seeds) |",
        "| d | failed |",
        "| joint | 100.0 ± 0.0 |",
    ]
    assert "| b | **78.9 ± 10.0** " in found.table(scores=["Forgetting"], spread="sd")
    cells = pd.read_csv(io.StringIO(found.table("csv", ["accuracy"], methods=["b", "a"])))
    assert cells[["method", "mean", "seeds"]].to_numpy().tolist() == [["a", 80, 3], ["b", 78.9, 3]]


@given(st.lists(st.tuples(*[st.integers(0, 20)] * 3), min_size=3, max_size=8))
def test_a_lead_is_clear_only_if_each_paired_test_says_so(seeds):
    columns = dict(zip("abc", zip(*seeds, strict=True), strict=True))
    columns["a"] = [value + 8 for value in columns["a"]]
    found = find_best({name: dict(enumerate(values)) for name, values in columns.items()}, False)
    assert {sum(columns[name]) for name in found} == {max(map(sum, columns.values()))}
    for name, lead in found.items():
        if lead is not Lead.UNTESTED and len(found) == 1:
            others = [values for other, values in columns.items() if other != name]
            varied = [
                o for o in others if len({x - y for x, y in zip(columns[name], o, strict=True)}) > 1
            ]
            assert (lead is Lead.CLEAR) == all(
                ttest_rel(columns[name], o).pvalue < 0.05 for o in varied
            )


def test_seeds_that_change_nothing_prove_nothing():
    fixed = {"a": dict.fromkeys(range(5), 0.9), "b": dict.fromkeys(range(5), 0.899)}
    assert find_best(fixed, False) == {"a": Lead.UNTESTED}
    assert find_best({"a": {0: 0.9}, "b": {0: 0.1}}, False) == {"a": Lead.UNTESTED}
    assert find_best({"a": {0: 0.9}, "b": {0: 0.9}}, False) == {"a": Lead.TIE, "b": Lead.TIE}


def test_saved_files_load_and_names_stay_text(made_up, tmp_path):
    found = made_up({HOSTILE: [0.5, 0.6, 0.7], "b": [0.1, 0.2, 0.4]})
    found.save(tmp_path)
    runs = pd.read_csv(tmp_path / "runs.csv")
    assert runs.groupby("method").accuracy.max().to_dict() == {f"'{HOSTILE}": 0.7, "b": 0.4}
    assert pd.DataFrame(found.rows()).shape == runs.shape
    again = Comparison(json.loads((tmp_path / "comparison.json").read_text()))
    assert again.table("latex") == (tmp_path / "table.tex").read_text()
    assert r"\input{" not in again.table("latex")
    assert r"\<b\> \| \*c\*" in again.table()
    pdf = (tmp_path / "curves.pdf").read_bytes()
    assert pdf.startswith(b"%PDF")
    assert b"/Type3" not in pdf


def compile_latex(folder, body, options="twocolumn"):
    """Compiles an article, and returns its log."""
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}"
    (folder / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    run(folder, "pdflatex", "-interaction=batchmode", "-draftmode", "paper.tex")
    return (folder / "paper.log").read_text("latin-1")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.parametrize("options", ["twocolumn", "onecolumn", "twocolumn,12pt"])
def test_the_latex_fits_the_page_with_any_title(made_up, tmp_path, options):
    long = "my_package.learners:VeryLongLearner(memory=200, learning_rate=0.01) + metasup"
    scores = {HOSTILE: [0.5, 0.6, 0.99], long: [1, 0.1, 0.9], "c": [0.3], "d": [], "joint": [1] * 3}
    scores |= {UNICODE: [0.1] * 3, "W" * 60: [0.2] * 3}
    streams = ["cifar100-b0-inc10", "digits-vit,mnist5k-vit [blur=0.2]", HOSTILE, UNICODE]
    tables = [
        made_up(scores, streams[:count]).table("latex", shown, rank=rank, label=f"t{count}")
        for count in (1, 2, 4)
        for rank in ("methods", "streams")
        for shown in (None, ["accuracy"], ["accuracy", "auc", "forward_transfer", "bytes", "f1"])
    ]
    assert "Overfull \\hbox" not in compile_latex(tmp_path, "\\clearpage\n".join(tables), options)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_a_table_spans_two_columns_only_if_it_is_too_wide_for_one(made_up, tmp_path):
    tables = [
        made_up({"Replay": [0.5, 0.6, 0.7], "b": [0.1] * 3}, "abcdef"[:count])
        for count in (1, 3, 5)
    ]
    measure = r"\sbox0{\fontsize{8}{10}\selectfont\tabcolsep=3.5pt %s}\typeout{WIDTH \the\wd0}"
    bodies = [measure % each.table("tabular", ["accuracy"]) for each in tables]
    widths = re.findall(r"WIDTH ([\d.]+)", compile_latex(tmp_path, "\n".join(bodies)))
    spans = [r"\begin{table*}" in each.table("latex", ["accuracy"]) for each in tables]
    assert spans == [float(width) > 219 for width in widths] == [False, False, True]


def test_every_float_has_its_own_label(made_up):
    found = made_up({"a": [0.5] * 3}, [f"Set {n}" for n in range(7)])
    latex = found.table("latex", label="tab:main")
    labels = re.findall(r"\\label\{(.*)\}", latex)
    assert labels[:2] == ["tab:main", "tab:main-2"]
    assert len(set(labels)) == latex.count(r"\caption")
    assert r"\label{tab:dbpedia-14}" in made_up({"a": [0.5] * 3}, ["DBpedia {14}"]).table("latex")
    assert not re.search(r"\\caption|\{table", found.table("tabular"))


def test_bytes_and_seeds_read_well():
    sizes = [0, 999, 999_999, 237_160, 5.5e9]
    assert list(map(format_bytes, sizes)) == ["0 B", "999 B", "1 MB", "237 kB", "5.5 GB"]
    assert format_ranges([7, 0, 1, 2, 9, 10]) == "0-2, 7, 9-10"


def test_an_upper_bound_that_is_exceeded_is_explained(made_up):
    scores = {"a": [0.7, 0.8, 0.9], "b": [0.1, 0.2, 0.9]}
    table = made_up(scores | {"joint": [0.6, 0.6, 0.6]}).table()
    assert "Other methods can beat joint, " in table
    assert "can beat" not in made_up(scores | {"joint": [0.9, 0.9, 0.9]}).table()
