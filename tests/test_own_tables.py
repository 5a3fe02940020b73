import csv
import functools
import io
import json
import tempfile
from pathlib import Path

import datasets
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_data import labelled, opened

from stream_store import StreamStoreError

REVIEWS = [
    ("Good, really; good", "5"),
    ('She said "no"\nand left', "1"),
    ("NA", "5"),
    ("null", "10"),
    ("", "1"),
    ("Café\x85 0042", "10"),
    ("0042", "5"),
]


def table(rows=REVIEWS, header=("text", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def json_lines(rows=REVIEWS):
    return "\n".join(json.dumps({"text": text, "label": int(label)}) for text, label in rows)


def saved(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


FORMS = {
    "clean.csv": table(),
    "UPPER.CSV": table(header=("TEXT", " Label ")),
    "excel.csv": "\ufeff" + table(delimiter=";").replace("\n", "\r\n"),
    "old-mac.csv": table().replace("\n", "\r"),
    "tabs.tsv": table(delimiter="\t"),
    "tabs.csv": table(delimiter="\t"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "title.csv": "Reviews, March\n,\n\n" + table(),
    "sep.csv": "sep=;\n" + table(delimiter=";"),
    "empty-rows.csv": table([(), *REVIEWS[:3], ("", ""), (" ",), *REVIEWS[3:], ("", "", "")]),
    "usual-names.csv": table(header=("Review Text", "Stars")),
    "swapped.csv": table([(0, y, x) for x, y in REVIEWS], ("", "label", "text")),
    "decimals.csv": table([(x, f" {y},0") for x, y in REVIEWS], delimiter=";"),
    "joined.csv": table(REVIEWS[:3]) + table(REVIEWS[3:]),
    "clean.jsonl": json_lines(),
    "loose.jsonl": "\ufeff\n" + json_lines().replace('""', "null").replace("\n", "\r\n\r\n"),
    "case.jsonl": json_lines(REVIEWS[:2])
    + "\n"
    + json_lines(REVIEWS[2:]).replace("label", "Label"),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, name):
    dataset = opened(saved(tmp_path, name, FORMS[name]))
    assert labelled(dataset) == REVIEWS
    assert dataset.class_names == {0: "1", 1: "5", 2: "10"}
    assert labelled(dataset, "test") == labelled(opened(saved(tmp_path, "c.csv", table())), "test")


@given(
    st.lists(st.text(st.sampled_from('ab,;|\t"\né'), min_size=1), min_size=3, unique_by=str.strip),
    st.sampled_from(",;\t|"),
)
def test_whatever_the_csv_module_writes_comes_back(texts, delimiter):
    rows = [(text, "xy"[index % 2]) for index, text in enumerate(texts)]
    with tempfile.TemporaryDirectory() as folder:
        path = saved(Path(folder), "t.csv", table(rows, delimiter=delimiter))
        assert labelled(opened(path)) == rows


def test_parquet_and_saved_datasets(tmp_path):
    frame = pd.DataFrame({"text": [x for x, _ in REVIEWS], "label": [float(y) for _, y in REVIEWS]})
    frame.to_parquet(tmp_path / "t.parquet")
    assert labelled(opened(tmp_path / "t.parquet")) == REVIEWS

    features = {
        "sentence": datasets.Value("string"),
        "label": datasets.ClassLabel(names=["no", "maybe"]),
    }
    make = functools.partial(datasets.Dataset.from_dict, features=datasets.Features(features))
    splits = {
        "train": make({"sentence": ["a", "b"], "label": [1, 0]}),
        "validation": make({"sentence": ["c"], "label": [1]}),
        "test": make({"sentence": ["d"], "label": [-1]}),
    }
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved")
    dataset = opened(tmp_path / "saved")
    assert dataset.class_names == {0: "no", 1: "maybe"}
    assert labelled(dataset, "train") == [("a", "maybe"), ("b", "no")]
    assert labelled(dataset, "test") == [("c", "maybe")]


@pytest.mark.parametrize("name", ["owner/reviews", "hf:owner/reviews"])
def test_a_hub_id_goes_to_datasets(monkeypatch, name):
    rows = datasets.Dataset.from_list([{"text": x, "label": y} for x, y in REVIEWS])
    hub = {("owner/reviews", "en"): datasets.DatasetDict({"train": rows})}
    monkeypatch.setattr(datasets, "load_dataset", lambda *key: hub[key])
    dataset = opened(name, subset="en")
    assert labelled(dataset) == REVIEWS
    assert dataset.metadata["origin"] == "owner/reviews"


def test_splits_come_from_a_column_or_from_file_names(tmp_path):
    rows = [(x, y, "Test" if i < 2 else "train") for i, (x, y) in enumerate(REVIEWS)]
    by_column = opened(saved(tmp_path, "t.csv", table(rows, ("text", "label", "split"))))
    (folder := tmp_path / "folder").mkdir()
    saved(folder, "test.jsonl", json_lines(REVIEWS[:2]))
    saved(folder, "train.csv", table(REVIEWS[2:]))
    for dataset in (by_column, opened(folder)):
        assert labelled(dataset, "test") == REVIEWS[:2]
        assert labelled(dataset, "train") == REVIEWS[2:]


def test_a_made_split_is_stratified_and_keeps_copies_together(tmp_path):
    rows = [(f"text {i % 50}", "Bad" if i % 50 < 10 else "good") for i in range(150)]
    rows[0] = ("text 0", "BAD")
    dataset = opened(saved(tmp_path, "t.csv", table(rows)))
    train, test = (set(labelled(dataset, split)) for split in ("train", "test"))
    assert not train & test
    assert sorted(label for _, label in test) == ["Bad"] * 2 + ["good"] * 8


def test_a_tsv_without_quoting_keeps_its_quotes(tmp_path):
    rows = [('"Great" film', "a"), ('"Unclosed', "a"), ("plain", "b")]
    content = "text\tlabel\n" + "".join(f"{x}\t{y}\n" for x, y in rows)
    assert labelled(opened(saved(tmp_path, "t.tsv", content))) == rows


def test_another_encoding_is_named_or_asked_for(tmp_path):
    path = saved(tmp_path, "t.csv", table().encode("utf-16"))
    with pytest.raises(StreamStoreError, match="--encoding"):
        opened(path)
    assert labelled(opened(path, encoding="utf-16")) == REVIEWS


def test_long_texts_are_read_up_to_the_limit(tmp_path):
    long = "word " * 1_000_000
    assert labelled(opened(saved(tmp_path, "t.csv", table([(long, "5"), *REVIEWS]))))[0][0] == long
    with pytest.raises(StreamStoreError, match="line 2: it is over 20,000,000"):
        opened(saved(tmp_path, "t.csv", table([(long * 5, "5")])))


BAD_ROWS = [
    ("t.csv", "Fine, I think,5", "3 cells under 2 headings"),
    ("t.csv", "no label,", "no label"),
    ("t.csv", "no rating,n/a", "marks a missing value"),
    ("t.csv", "broken formula,#DIV/0!", "marks a missing value"),
    ("t.csv", "only a text", "1 cells"),
    ("t.csv", '"Half" quoted,5', "quotes are unbalanced"),
    ("t.jsonl", '{"text": "cut', "not a JSON object"),
    ("t.jsonl", '{"label": 1}', "has no 'text'"),
    ("t.jsonl", '{"text": "x", "label": NaN}', "no label"),
    ("t.jsonl", '{"text": ["x"], "label": 1}', "its text is a list"),
]


@pytest.mark.parametrize(("name", "line", "reason"), BAD_ROWS)
def test_a_bad_row_stops_the_build_or_is_listed(tmp_path, name, line, reason):
    lines = (table() if name == "t.csv" else json_lines()).split("\n")
    position = 2 if name == "t.csv" else 1
    path = saved(tmp_path, name, "\n".join([*lines[:position], line, *lines[position:]]))
    with pytest.raises(StreamStoreError, match=f"line {position + 1}: .*{reason}"):
        opened(path)
    dataset = opened(path, skip_unreadable=True)
    assert labelled(dataset) == REVIEWS
    assert [entry["row"] for entry in dataset.metadata["skipped"]] == [
        f"{path}, line {position + 1}"
    ]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("t.csv", "", {}, "is empty"),
        ("t.csv", "text,label\n", {}, "no readable rows"),
        (
            "t.csv",
            "Title\nwords;score\na;1",
            {},
            "line 2: .*headings 'words', 'score'.*--text-column",
        ),
        ("t.csv", "text,stars,sentiment\na,1,x", {}, "'stars' and 'sentiment' could each be"),
        (
            "t.csv",
            table(),
            {"label_column": "lable"},
            "unknown column 'lable'. Did you mean 'label'",
        ),
        ("t.csv", table(), {"label_column": "text"}, "both text and label"),
        ("t.csv", "text,label\na,1\nb,2", {}, "cannot make a test split"),
        ("t.json", '[{"text": "a"}]', {}, "one object a line"),
        ("t.xlsx", "PK", {}, "Export the sheet as CSV"),
        ("t.parquet", "junk", {}, "cannot read"),
    ],
)
def test_an_unusable_file_says_why(tmp_path, name, content, options, message):
    with pytest.raises(StreamStoreError, match=message):
        opened(saved(tmp_path, name, content), **options)


@pytest.mark.parametrize("path", ["reviews.csv", "exports/reviews.csv", "photos", "/no/where"])
def test_a_mistyped_path_is_not_taken_for_a_hub_id(path):
    with pytest.raises(StreamStoreError, match="there is no file or folder"):
        opened(path)


def test_a_lone_label_is_pointed_out_and_none_may_be_a_class(tmp_path, capsys):
    rows = [("a", "None"), ("b", "None"), ("c", "mild"), ("d", "mild"), ("Total", "4")]
    assert labelled(opened(saved(tmp_path, "t.csv", table(rows)))) == rows
    assert "line 6: no other row has its label, '4'" in capsys.readouterr().err
