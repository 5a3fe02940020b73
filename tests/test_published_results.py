"""Tests that the manual shows the published results of the benchmarks, and how it gets them."""

import json
import re

import pytest
from harness import Parser
from publish import PAGES, PUBLISHED, filled, publish, read_published

RESULT_PAGES = ("benchmarks", "class-incremental", "classifier", "gaps", "results", "shortcut")
TABLES = {"example/speed": ["| Loader | Rate |", "| --- | --- |", "| Ours | 2.50 |"]}
VALUES = {"example/ratio": 1234.567, "example/change": -0.004}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_shows_the_published_results(page):
    text = page.read_text("utf-8")
    assert text == filled(text, *read_published()), "Run benchmarks/publish.py."


@pytest.mark.parametrize("name", RESULT_PAGES)
def test_every_table_of_measurements_says_where_it_comes_from(name):
    (page,) = (page for page in PAGES if page.stem == name)
    for block in re.split(r"(?<!-->)\n\n", page.read_text("utf-8")):
        if not block.startswith(("<!-- table ", "<!-- transcribed -->")):
            for row in re.findall(r"(?m)^\|.*", block):
                assert not re.search(r"\| [-+*]*\d+\.\d+(?!\d|<!--)", row), row


def test_published_results_are_from_full_size_runs_and_name_no_folder():
    paths = sorted(PUBLISHED.glob("*/*.json"))
    assert paths
    for path in paths:
        text = path.read_text("utf-8")
        assert not json.loads(text)["arguments"]["tiny"]
        assert not re.search(r'["\s]/\w+/', text), path


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("is 9<!-- example/ratio --> times", "is 1,235<!-- example/ratio --> times"),
        ("is 1,000.00<!-- example/ratio -->.", "is 1,234.57<!-- example/ratio -->."),
        ("by -0.3<!-- example/change -->%", "by 0.0<!-- example/change -->%"),
        ("by 0.300<!-- example/change -->", "by -0.004<!-- example/change -->"),
        ("1-2<!-- example/ratio -->", "1-1,235<!-- example/ratio -->"),
    ],
)
def test_a_value_keeps_the_decimals_that_the_page_gives_it(before, after):
    assert filled(before, TABLES, VALUES) == after


@pytest.mark.parametrize("old_table", ["", "| Old |\n| --- |\n| 1 |\n| 2 |\n\n"])
def test_a_table_is_inserted_or_replaced(old_table):
    page = "<!-- table example/speed -->\n\n{}Text.\n\n| Another |\n"
    new_table = "| Loader | Rate |\n| --- | --- |\n| Ours | 2.50 |\n\n"
    assert filled(page.format(old_table), TABLES, VALUES) == page.format(new_table)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1<!-- example/other -->", "has not been published"),
        ("<!-- table example/other -->\n", "has not been published"),
        ("1%<!-- example/ratio -->", "must directly follow a number"),
        ("Text <!-- table example/speed -->\n", "must directly follow a number"),
    ],
)
def test_a_comment_that_cannot_be_filled_is_an_error(text, message):
    with pytest.raises(SystemExit, match=message):
        filled(text, TABLES, VALUES)


def speed(bench):
    bench.record(store=bench.arguments.store, rate=2.5)
    bench.header("Loader", "Rate")
    bench.row("Ours", "2.50")


def memory(bench):
    bench.record(bytes=3)
    bench.name_values(ratio=1 / 3)


def run_example(folder, *arguments):
    parser = Parser("example.py", "", [speed, memory], {"store": "A folder."})
    parser.run([*arguments, "--json", str(folder / "run.json")])
    publish(folder / "run.json", folder / "published")


def test_publishing_one_part_keeps_the_others(tmp_path):
    run_example(tmp_path, str(tmp_path / "data"), "speed")
    run_example(tmp_path, str(tmp_path / "data"), "--only", "memory")
    assert read_published(tmp_path / "published") == (TABLES, {"example/ratio": 1 / 3})
    saved = json.loads((tmp_path / "published/example/speed.json").read_text())
    assert saved["results"] == [{"store": "data", "rate": 2.5}]


def test_a_tiny_run_cannot_be_published(tmp_path):
    with pytest.raises(SystemExit, match="tiny run"):
        run_example(tmp_path, "--tiny")
    assert not (tmp_path / "published").exists()
