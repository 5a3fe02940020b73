import csv
import functools
import gzip
import io
import json
import lzma
import shutil
import tempfile
from pathlib import Path

import datasets
import openpyxl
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
POSITIONS = {"text_column": "1", "label_column": "2"}


def table(rows=REVIEWS, header=("text", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def json_lines(rows=REVIEWS):
    return "\n".join(json.dumps({"text": text, "label": int(label)}) for text, label in rows)


def saved(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


FRAME = pd.DataFrame({"text": [x for x, _ in REVIEWS], "label": [int(y) for _, y in REVIEWS]})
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
    "clean.csv.gz": gzip.compress(table().encode()),
    "clean.jsonl.xz": lzma.compress(json_lines().encode()),
    "array.json": FRAME.to_json(orient="records", indent=1),
    "one-line.json": FRAME.to_json(orient="records"),
    "pandas.json": FRAME.to_json(),
    "pandas-split.json": FRAME.to_json(orient="split"),
    "pandas-index.json": FRAME.to_json(orient="index", indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": FRAME.to_dict("records")}),
    "clean.xlsx": workbook(Sheet1=[("text", "label"), *FRAME.to_numpy().tolist()]),
    "titled.xlsx": workbook(
        Notes=[("Collected in March",)],
        Data=[("Reviews",), (), (None, "Stars", "Review"), *((None, y, x) for x, y in REVIEWS)],
    ),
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
    ("t.csv", "Fine, I think,5", "3 cells under 2"),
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
            "line 2: .*columns 'words', 'score'.*--text-column",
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
        ("t.json", '[{"text": "a"},', {}, "not valid JSON"),
        ("t.xlsx", "PK", {}, "cannot read"),
        ("t.xls", "", {}, "Save the sheet as .xlsx"),
        ("t.csv.gz", "junk", {}, "cannot read"),
        ("t.csv", "a,b,label\n1,2,x\n3,4,x", {}, "holds numbers.*--encoder raw"),
        ("t.csv", "file_name,label\n1.png,x\n2.png,x", {}, "lists image files"),
        ("t.csv", "file_name,label\n1.png,x", {"text_column": "file_name"}, "lists image files"),
        ("t.csv", "text,label\n,x\n,x", {}, "every text is empty"),
        ("t.csv", "a,train\nb,test\nc,train\nd,test", POSITIONS, "look like splits"),
        ("t.csv", "a,x\nb,y\nc,y", POSITIONS, "is this line a header"),
        ("t.csv", "a,x\nb,x", {"text_column": "a", "label_column": "x"}, "--no-header"),
        ("t.csv", "a,x\nb,x", {}, "no header, give --text-column its position"),
        ("t.csv", 'text,label\n"a,x\nb",y\n"c, d",x\ne,y', {}, "line 2: a stray quote"),
        ("t.csv", "text,label\na,1\nb,2\nc,1|2", {}, "line 4: .*lists several classes"),
        ("t.tsv", "text\tlabel\na\t1\nb\t2\nc\t8,20", {}, "line 4: .*lists several classes"),
        ("t.csv", "text,mood,sure,likes\na,x,1,0\nb,y,1,0", {}, "cannot tell the label column"),
        ("t.csv", "text,label,split\na,x,train\nb,x,val\nc,x,eval", {}, "is 'eval' the test"),
        ("t.csv", "text,label,is_valid\na,x,False\nb,x,True", {}, "train=False,test=True"),
        ("t.csv", "text,label,is_train\na,x,1\nb,x,0", {}, "train=1,test=0"),
        ("t.csv", "text,label,split\na,x,0\nb,x,2", {}, "--split-names"),
        ("t.csv", "text,label,split\na,x,train\nb,y,test", {}, "no test class is a training"),
        ("t.csv", "text,label\na,0\nb,1\nc,2\nd,-1", {}, "line 5: .*missing value"),
        ("t.jsonl", '{"text": "a", "label": [1, 2]}\n' * 2, {}, "a list of 2 labels"),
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


def test_a_lone_label_is_pointed_out_and_none_may_be_a_class(tmp_path, warned):
    rows = [("a", "None"), ("b", "None"), ("c", "mild"), ("d", "mild"), ("Total", "4")]
    assert labelled(opened(saved(tmp_path, "t.csv", table(rows)))) == rows
    assert "single-row-class" in warned


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", table(REVIEWS[1:], REVIEWS[0])),
        ("t.tsv", table(REVIEWS[1:], REVIEWS[0], delimiter="\t")),
        ("header.csv", table(header=("What they wrote", "Verdict"))),
        ("t.json", json.dumps(REVIEWS)),
        ("t.xlsx", workbook(Sheet1=REVIEWS)),
    ],
    ids=lambda value: value if str(value).count(".") == 1 else "",
)
def test_columns_by_position(tmp_path, name, content):
    assert labelled(opened(saved(tmp_path, name, content), **POSITIONS)) == REVIEWS


def test_a_position_is_not_taken_for_a_label_in_the_first_row(tmp_path):
    rows = [(3, "title a", "a"), (1, "title b", "b"), (3, "title c", "c"), (1, "title d", "d")]
    path = saved(tmp_path, "t.csv", table(rows[1:], rows[0]))
    found = labelled(opened(path, text_column="3", label_column="1"))
    assert found == [(text, str(label)) for label, _, text in rows]


def test_typed_labels_merge_by_case_with_a_note_unless_they_are_kept(tmp_path, warned):
    path = saved(tmp_path, "t.csv", table(list(zip("stuvwxyz", "AAaaaBbb", strict=True))))
    assert opened(path).class_names == {0: "a", 1: "b"}
    assert "spellings-merged" in warned
    assert opened(path, keep_case=True).class_names == {0: "A", 1: "a", 2: "B", 3: "b"}


def test_domains_and_oddly_named_splits(tmp_path):
    rows = [(f"t{i}", "xy"[i % 2], ("books", "films", "toys")[i % 3], i // 4) for i in range(12)]
    path = saved(tmp_path, "t.csv", table(rows, ("text", "label", "shop", "part")))
    dataset = opened(path, domain_column="shop", split_column="part", split_names="train=0,test=2")
    assert labelled(dataset, "test") == [row[:2] for row in rows[8:]]
    assert [dataset.domain_names[d] for d in dataset.train.domains] == [r[2] for r in rows[:4]]
    assert dataset.metadata["left_out"] == ["the 4 rows of the split 1"]


TRAIN, DEV = [(f"lesson {i}", str(i % 2)) for i in range(6)], [("check a", "0"), ("check b", "1")]


def exam(label, rows=3):
    return [(f"exam {i}", label) for i in range(rows)]


@pytest.mark.parametrize(
    "test",
    [
        table(exam("-1")),
        table(exam("")),
        table(exam("?")),
        table(exam("unknown")),
        table(list(enumerate("abc")), ("index", "text")),
    ],
)
def test_a_test_split_without_labels_gives_way_to_validation(tmp_path, test):
    for name, content in {"train": table(TRAIN), "dev": table(DEV), "test": test}.items():
        saved(tmp_path, f"{name}.csv", content)
    dataset = opened(tmp_path)
    assert (labelled(dataset, "train"), labelled(dataset, "test")) == (TRAIN, DEV)
    assert dataset.class_names == {0: "0", 1: "1"}
    assert "test" in dataset.metadata["left_out"][0]


def test_a_real_class_as_the_placeholder_is_refused(tmp_path):
    for name, rows in {"train": TRAIN, "dev": DEV, "test": exam("0", 30)}.items():
        saved(tmp_path, f"{name}.csv", table(rows))
    with pytest.raises(StreamStoreError, match="probably withheld"):
        opened(tmp_path)
    assert labelled(opened(tmp_path, split_names="test=dev"), "test") == DEV


def test_minus_one_may_be_a_class(tmp_path):
    def classes(labels, **options):
        path = saved(tmp_path, "t.csv", table(list(enumerate(labels * 3))))
        return list(opened(path, **options).class_names.values())

    assert classes([-1, 0, 1]) == ["-1", "0", "1"]
    assert classes([-1, 0, 1, 2], unlabelled="-1") == ["0", "1", "2"]
    assert classes([-1, 0, 1, 2], unlabelled="") == ["-1", "0", "1", "2"]


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": TRAIN[:4], "train_2.csv": TRAIN[4:], "test_data.csv": DEV},
        {"imdb_train.csv": TRAIN, "imdb_test.csv": DEV, "sample_submission.csv": DEV},
        {"train.csv": TRAIN, "train.tsv": TRAIN, "test.csv": DEV, "test.tsv": DEV},
        {"data/train-00000-of-00001-9c1f.csv": TRAIN, "data/test-00000-of-00001-77ab.csv": DEV},
        {"Train/a.csv": TRAIN[:3], "Train/b.csv": TRAIN[3:], "Test/a.csv": DEV},
        {"SST/train.csv": TRAIN, "SST/dev.csv": DEV, "SST/original/train.csv": exam("7")},
    ],
    ids=lambda files: next(iter(files)),
)
@pytest.mark.parametrize("packed", [None, "zip", "gztar"])
def test_a_folder_of_tables_gives_each_row_once(tmp_path, files, packed):
    for name, rows in files.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        saved(tmp_path / "set", name, table(rows))
    path = shutil.make_archive(tmp_path / "a", packed, tmp_path, "set") if packed else None
    dataset = opened(path or tmp_path / "set")
    assert (labelled(dataset, "train"), labelled(dataset, "test")) == (TRAIN, DEV)
    said = dataset.metadata["read_as"] + " ".join(dataset.metadata["left_out"])
    assert all(name in said for name in files)


def test_folds_are_not_joined(tmp_path):
    for fold, (train, test) in enumerate([(TRAIN[:4], TRAIN[4:]), (TRAIN[2:], TRAIN[:2])]):
        saved(tmp_path, f"train_{fold}.csv", table(train))
        saved(tmp_path, f"test_{fold}.csv", table(test))
    with pytest.raises(StreamStoreError, match="as folds do"):
        opened(tmp_path)
    assert (
        labelled(opened(tmp_path, split_names="train=train_1.csv,test=test_1"), "test") == TRAIN[:2]
    )


def test_sheets_and_lists_may_be_splits(tmp_path):
    header = [("text", "label")]
    sheets = saved(tmp_path, "t.xlsx", workbook(Test=header + DEV, Train=header + TRAIN))
    lists = saved(
        tmp_path, "t.json", json.dumps({"oos_test": exam("o"), "train": TRAIN, "val": DEV})
    )
    for dataset in (opened(sheets), opened(lists, **POSITIONS)):
        assert (labelled(dataset, "train"), labelled(dataset, "test")) == (TRAIN, DEV)
    months = saved(tmp_path, "m.xlsx", workbook(May=header + TRAIN, June=header + REVIEWS))
    with pytest.raises(StreamStoreError, match=r"May, June.*--subset"):
        opened(months)
    assert labelled(opened(months, subset="June")) == REVIEWS


@pytest.mark.parametrize(("delimiter", "half"), [(",", "0.5"), (";", "0,5")])
def test_a_table_of_numbers_gives_its_columns_but_not_its_row_numbers(
    store, tmp_path, delimiter, half
):
    rows = [(row, half, "xy"[row % 2], -row) for row in range(10)]
    path = saved(tmp_path, "t.csv", table(rows, ("id", "a", "class", "b"), delimiter=delimiter))
    split = store.build("numbers", path, encoder="raw").train
    assert split.arrays()[0].tolist() == [[0.5, -row] for row in split.row_ids()]
    assert split.labels().tolist() == (split.row_ids() % 2).tolist()
