"""Tables under `raw`, against pandas, scipy and values worked out on paper."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import command_json, warns
from own_data import labelled, opened
from scipy.io import arff

from stream_store import StreamStoreError


def rows_of(tmp_path, content, name="t.csv", **options):
    (tmp_path / name).write_text(content)
    return [(x.tolist(), y) for x, y in labelled(opened(tmp_path / name, "raw", **options))]


def test_only_training_rows_are_fitted(tmp_path):
    lines = ["1,red,a,train", "3,blue,b,train", ",,a,train", "90,green,a,test", "NA,red,b,test"]
    rows = rows_of(tmp_path, "\n".join(["size,colour,label,split", *lines]), missing="mean")
    assert [x for x, _ in rows] == [[1, 0, 1], [3, 1, 0], [2, 0, 0], [90, 0, 0], [2, 0, 1]]
    recorded = opened(tmp_path / "t.csv", "raw", missing="mean").metadata["feature_columns"]
    assert recorded == [
        {"name": "size", "mean": [2]},
        {"name": "colour", "categories": ["blue", "red"]},
    ]


@pytest.mark.parametrize("by_column", [False, True])
def test_in_time_order_no_row_depends_on_a_later_one(tmp_path, by_column):
    lines = ["1,,red,a", "2,4,red,b", "3,,red,a", "4,8,blue,b", "5,,red,a", "6,600,amber,b"]
    expected = [
        [0, 1, 0, 0],
        [4, 1, 0, 0],
        [4, 1, 0, 0],
        [8, 0, 1, 0],
        [6, 1, 0, 0],
        [600, 0, 0, 1],
    ]
    step, options = (-1, {"time_column": "day"}) if by_column else (1, {"drop_column": "day"})
    content = "\n".join(["day,size,colour,label", *lines[::step]])
    rows = rows_of(tmp_path, content, missing="mean", holdout=0, **options)
    assert [x for x, _ in rows] == expected[::step]


def test_in_time_order_a_test_row_knows_only_the_words_of_earlier_training_rows(tmp_path):
    lines = ["1,red,train,a", "2,blue,test,b", "3,blue,train,b", "4,blue,test,b"]
    rows = rows_of(tmp_path, "\n".join(["day,colour,split,label", *lines]), time_column="day")
    assert [x for x, _ in rows] == [[1, 0], [0, 0], [0, 1], [0, 1]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"a note, number {n}" for n in range(12)], "'extra'.*free text, IDs.*--drop-column"),
        ([f"2024-01-{n + 1:02}" for n in range(12)], "'extra'.*--time-column"),
        ([*range(11), "l2"], "line 13: its cell 'l2' in 'extra' is not a number"),
        (["1,234.5", "2,000.5"] * 6, "'1,234.5' in 'extra' is not a number"),
        (["5%", "10%"] * 6, "'5%' in 'extra' is not a number"),
        ([*range(11), "inf"], "'inf' in 'extra'"),
        (["1.234", *["0,5"] * 11], "line 2: .*'1.234' may mark thousands"),
    ],
)
def test_a_column_that_cannot_be_features_is_named(tmp_path, cells, message):
    content = pd.DataFrame({"size": range(12), "extra": cells, "label": [0, 1] * 6}).to_csv()
    with pytest.raises(StreamStoreError, match=message):
        rows_of(tmp_path, content)
    assert [x for x, _ in rows_of(tmp_path, content, drop_column="extra")] == [
        [n] for n in range(12)
    ]


def test_a_domain_column_is_never_a_feature(tmp_path):
    content = "size,domain,label\n" + "".join(f"{n},{n % 3},{n % 2}\n" for n in range(12))
    assert [x for x, _ in rows_of(tmp_path, content)] == [[n] for n in range(12)]


def test_repeated_names_in_another_order_are_refused(tmp_path):
    (tmp_path / "train.csv").write_text("a,a,b,label\n1,2,3,x\n4,5,6,y\n")
    (tmp_path / "test.csv").write_text("b,a,a,label\n3,1,2.5,x\n")
    with pytest.raises(StreamStoreError, match="another order"):
        opened(tmp_path, "raw")


FRAME = pd.DataFrame(
    {
        "size": [1.5, None, 4.5, 3],
        "kind": ["b", "a", None, "b"],
        "on": [True, False] * 2,
        "label": list("xyxy"),
    }
)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t.csv", lambda path: FRAME.to_csv(path)),
        ("t.csv", lambda path: FRAME.to_csv(path, sep=";", decimal=",", index=False)),
        ("t.tsv", lambda path: FRAME.to_csv(path, sep="\t", decimal=",", index=False)),
        ("t.jsonl", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("t.json", lambda path: FRAME.to_json(path)),
        ("t.parquet", lambda path: FRAME.to_parquet(path)),
        ("t.xlsx", lambda path: FRAME.to_excel(path)),
    ],
)
def test_every_format_gives_the_same_features(tmp_path, name, save):
    save(tmp_path / name)
    rows = labelled(opened(tmp_path / name, "raw", missing="mean", holdout=0))
    assert [x.tolist() for x, _ in rows] == [
        [1.5, 1, 0, 1],
        [1.5, 0, 1, 0],
        [4.5, 0, 0, 1],
        [3, 1, 0, 0],
    ]


def test_arff_with_quotes_gaps_and_sparse_rows(tmp_path):
    content = """% A comment
        @RELATION r
        @ATTRIBUTE 'a size' REAL
        @attribute kind { 'b, c', a}
        @attribute class {y,x}
        @DATA
        1, 'b, c', x,
        ?,a,y
        {0 5, 2 x}
        {1 a}
    """
    rows = rows_of(tmp_path, content, "t.arff", missing="mean", holdout=0)
    assert rows == [([1, 1, 0], "x"), ([1, 0, 1], "y"), ([5, 1, 0], "x"), ([0, 0, 1], "y")]
    with pytest.raises(StreamStoreError, match="line 11: 'z' is not a declared value"):
        rows_of(tmp_path, content + "1,z,x", "t.arff", missing="mean")


@pytest.mark.parametrize(
    "labels", ["7\n8\n7\n", "label\n7\n8\n7\n", "id,class\n0,7\n1,8\n2,7\n", "kind\n7\n8\n7"]
)
@pytest.mark.parametrize(
    "table", ["1 2.5\n  3   4\n5 6e1 \n", "a b\n1 2.5\n3 4\n5 60\n", "0,1\n1,2.5\n3,4\n5,60"]
)
def test_numbers_with_labels_in_a_parallel_file(tmp_path, table, labels):
    (tmp_path / "y.txt").write_text(labels)
    options = {"label_files": [str(tmp_path / "y.txt")], "holdout": 0}
    rows = rows_of(tmp_path, table, "x.data", **options)
    assert rows == [([1, 2.5], "7"), ([3, 4], "8"), ([5, 60], "7")]
    with pytest.raises(StreamStoreError, match=r"has 2 rows, but .* has 3 labels"):
        rows_of(tmp_path, "1 2\n3 4\n", "x.data", **options)


def test_a_first_label_of_zero_is_a_header_only_beside_pandas_header(tmp_path):
    (tmp_path / "y.txt").write_text("0\n1\n0\n1\n")
    options = {"label_files": [str(tmp_path / "y.txt")], "holdout": 0}
    rows = rows_of(tmp_path, "0,1\n5,5\n6,6\n7,7\n", **options)
    assert rows == [([5, 5], "1"), ([6, 6], "0"), ([7, 7], "1")]
    with pytest.raises(StreamStoreError, match=r"has 3 rows, but y.txt has 4 labels"):
        rows_of(tmp_path, "5,5\n6,6\n7,7\n", **options)


def test_a_label_file_in_another_row_order_is_refused(tmp_path):
    options = {"label_files": [str(tmp_path / "y.csv")], "holdout": 0}
    table = "id,size\n1,10\n2,20\n3,30\n"
    (tmp_path / "y.csv").write_text("ID,label\n1,a\n2,b\n3,a\n")
    assert rows_of(tmp_path, table, **options) == [([10], "a"), ([20], "b"), ([30], "a")]
    (tmp_path / "y.csv").write_text("ID,label\n1,a\n3,a\n2,b\n")
    with pytest.raises(StreamStoreError, match="in row 2, its column 'ID' has '3'"):
        rows_of(tmp_path, table, **options)


@pytest.mark.parametrize("name", ["target", "diagnosis", None])
@pytest.mark.parametrize("labels", [[0, 1, 1, 0], ["a", "b", "b", "c"]])
def test_pandas_indexes_of_a_table_and_its_labels_must_agree(tmp_path, name, labels):
    options = {"label_files": [str(tmp_path / "y.csv")], "holdout": 0}
    table = pd.DataFrame({"size": [10, 20, 30, 40]}, index=[7, 2, 5, 0])
    pd.Series(labels, table.index, name=name).to_csv(tmp_path / "y.csv")
    expected = [([size], str(label)) for size, label in zip(table["size"], labels, strict=True)]
    assert rows_of(tmp_path, table.to_csv(), **options) == expected
    with pytest.raises(StreamStoreError, match="in row 1, its index has '7'"):
        rows_of(tmp_path, table.sort_index().to_csv(), **options)


@pytest.mark.parametrize(
    "content",
    [
        "# size age target\n1.5 2 0\n3 4 1\n5 6 0\n",  # numpy.savetxt
        '"size" "age" "target"\n"1" 1.5 2 0\n"2" 3 4 1\n"3" 5 6 0\n',  # R's write.table
        '"size"\t"age"\t"target"\n"1"\t1.5\t2\t0\n"2"\t3\t4\t1\n"3"\t5\t6\t0\n',
        '"size","age","outcome"\n"1",1.5,2,0\n"2",3,4,1\n"3",5,6,0\n',
    ],
)
def test_headers_of_numpy_and_r_are_read(tmp_path, content):
    label = "target" if "target" in content else "outcome"
    rows = rows_of(tmp_path, content, "t.txt", holdout=0, label_column=label)
    assert rows == [([1.5, 2], "0"), ([3, 4], "1"), ([5, 6], "0")]


@pytest.mark.parametrize("gap", ['""', ""])
@pytest.mark.parametrize("header", ["kind\n", "", "# Two lines\n# of comments\n"])
def test_a_missing_line_of_labels_shifts_no_other_label(tmp_path, gap, header):
    (tmp_path / "y.csv").write_text(f"{header}a\nb\n{gap}\nb\na\n\n")
    table, options = "size\n1\n2\n3\n4\n5\n", {"label_files": [str(tmp_path / "y.csv")]}
    with pytest.raises(StreamStoreError, match="line 4: it has no label"):
        rows_of(tmp_path, table, holdout=0, **options)
    rows = rows_of(tmp_path, table, holdout=0, skip_unreadable=True, **options)
    assert rows == [([1], "a"), ([2], "b"), ([4], "b"), ([5], "a")]


@pytest.mark.parametrize(
    ("table", "labels", "options"),
    [
        ("index,size\n{},1.5\n{},2.5\n{},3.5", ",label\n1,0\n2,1\n3,0", {}),
        (",size\n{},1.5\n{},2.5\n{},3.5", "id,label\n1,0\n2,1\n3,0", {}),
        ('"size"\n"{}"\t1.5\n"{}"\t2.5\n"{}"\t3.5', '"x"\n"1"\t0\n"2"\t1\n"3"\t0', {}),
        ('"size"\n"{}" 1.5\n"{}" 2.5\n"{}" 3.5', '"x"\n"1" 0\n"2" 1\n"3" 0', {}),
        ("{},1.5\n{},2.5\n{},3.5", "1,0\n2,1\n3,0", {"label_column": "2", "drop_column": "1"}),
    ],
)
def test_ids_are_compared_whatever_their_columns_are_called(tmp_path, table, labels, options):
    (tmp_path / "y.csv").write_text(labels)
    options = options | {"label_files": [str(tmp_path / "y.csv")], "holdout": 0}
    rows = rows_of(tmp_path, table.format(1, 2, 3), **options)
    assert rows == [([1.5], "0"), ([2.5], "1"), ([3.5], "0")]
    with pytest.raises(StreamStoreError, match="put both files in one order"):
        rows_of(tmp_path, table.format(2, 1, 3), **options)


def test_labels_in_numpys_default_format_are_numbers(tmp_path):
    options = {"label_files": [str(tmp_path / "y.txt")], "holdout": 0}
    np.savetxt(tmp_path / "y.txt", [10, 2, 10])
    assert [y for _, y in rows_of(tmp_path, "size\n1\n2\n3", **options)] == ["10", "2", "10"]
    np.savetxt(tmp_path / "y.txt", [10, 2, np.nan])
    with pytest.raises(StreamStoreError, match="marks a missing value"):
        rows_of(tmp_path, "size\n1\n2\n3", **options)


@pytest.mark.parametrize(
    "labels",
    ["0\na\nb c\na", '"x"\n"1" "a"\n"2" "b c"\n"3" "a"', "index,kind\n0,a\n1,b c\n2,a"],
)
def test_word_labels_as_pandas_and_r_write_them(tmp_path, labels):
    (tmp_path / "y.csv").write_text(labels)
    options = {"label_files": [str(tmp_path / "y.csv")], "holdout": 0}
    rows = rows_of(tmp_path, "size\n10\n20\n30", **options)
    assert rows == [([10], "a"), ([20], "b c"), ([30], "a")]


def test_an_alignment_that_cannot_be_checked_gives_a_warning(tmp_path):
    (tmp_path / "y.csv").write_text(",kind\n2,1\n0,0\n1,1")
    options = {"label_files": [str(tmp_path / "y.csv")], "holdout": 0}
    with warns("labels-may-be-misaligned"):
        rows = rows_of(tmp_path, "size\n10\n20\n30", **options)
    assert rows == [([10], "1"), ([20], "0"), ([30], "1")]


def test_a_full_stop_is_a_gap(tmp_path):
    rows = rows_of(tmp_path, "size,label\n1,a\n3,b\n.,a\n", missing="mean", holdout=0)
    assert rows == [([1], "a"), ([3], "b"), ([2], "a")]


def test_na_among_word_labels_is_kept_with_a_warning(tmp_path):
    with warns("label-may-be-missing", "NA"):
        rows = rows_of(tmp_path, "size,label\n1,mild\n3,NA\n2,severe\n", holdout=0)
    assert [label for _, label in rows] == ["mild", "NA", "severe"]


def test_many_distinct_whole_numbers_may_be_ids(tmp_path):
    lines = [f"{8000 + row * row},{row % 7},{'ab'[row % 2]}" for row in range(100)]
    with warns("column-may-be-ids", "number"):
        rows_of(tmp_path, "\n".join(["number,size,label", *lines]))


@pytest.mark.parametrize("label_files", [["y_test.csv", "y_train.csv"], ["y_*"]])
def test_each_split_may_have_its_own_label_file(tmp_path, label_files):
    contents = {"X_train": "a,b\n1,2\n3,4", "X_test": "a,b\n5,6\n7,8"}
    for name, text in (contents | {"y_train": "label\nx\nz", "y_test": "label\nz\nx"}).items():
        (tmp_path / f"{name}.csv").write_text(text)
    dataset = opened(tmp_path, "raw", label_files=label_files)
    rows = {s: [(x.tolist(), y) for x, y in labelled(dataset, s)] for s in ("train", "test")}
    assert rows == {"train": [([1, 2], "x"), ([3, 4], "z")], "test": [([5, 6], "z"), ([7, 8], "x")]}
    (tmp_path / "y_test.csv").unlink()
    with pytest.raises(StreamStoreError, match="a label file for each"):
        opened(tmp_path, "raw", label_files=["y_train.csv"])


def table_with(name, value_of_row):
    rows = (f"{value_of_row(row)},{row * 0.37 % 1},{'ab'[row % 2]}" for row in range(30))
    return "\n".join([f"{name},size,label", *rows])


@pytest.mark.parametrize(
    ("name", "value_of_row", "code"),
    [
        ("alive", lambda row: ["no", "yes"][row % 2], "column-reveals-label"),
        ("code", lambda row: 7 * (row % 2), "column-reveals-label"),
        ("nr", lambda row: row + 1, "column-may-be-ids"),
        ("patient_id", lambda row: row // 3, "column-may-be-ids"),
    ],
)
def test_a_column_that_may_leak_is_named(tmp_path, name, value_of_row, code):
    with warns(code, name):
        rows_of(tmp_path, table_with(name, value_of_row))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "value_of_row", [lambda row: 3, lambda row: "xyz"[row % 3], lambda r: r * r]
)
def test_an_ordinary_column_gives_no_warning(tmp_path, value_of_row):
    assert len(rows_of(tmp_path, table_with("humid", value_of_row))) == 30


@pytest.mark.parametrize(
    ("name", "value_of_row"),
    [
        ("PassengerId", lambda row: 100 + 3 * row),
        ("lead", lambda row: "ND" if row < 18 else row / 4),
        ("weight", lambda row: f"{60 + row % 12} kg"),
    ],
)
def test_ids_and_numbers_in_an_unusable_form_are_refused_by_name(tmp_path, name, value_of_row):
    with pytest.raises(StreamStoreError, match=name):
        rows_of(tmp_path, table_with(name, value_of_row))


def test_a_short_scale_with_a_word_in_it_is_one_hot(tmp_path):
    rows = rows_of(tmp_path, table_with("children", lambda row: [0, 1, "3+"][row % 3]))
    assert [x[:3] for x, _ in rows[:3]] == [[1, 0, 0], [0, 1, 0], [0, 0, 1]]


def test_words_in_another_letter_case_give_the_same_features(tmp_path):
    table = "colour,label,split\nred,a,train\nred,b,train\nblue,b,train\n{},a,train\n{},a,test"
    with warns("spellings-merged"):
        mixed = rows_of(tmp_path, table.format("Red", "BLUE"))
    assert mixed == rows_of(tmp_path, table.format("red", "blue"))
    with warns("unknown-test-words", "BLUE"):
        apart = rows_of(tmp_path, table.format("Red", "BLUE"), keep_case=True)
    assert [x for x, _ in apart[3:]] == [[1, 0, 0], [0, 0, 0]]


def test_the_label_cannot_be_dropped(tmp_path):
    with pytest.raises(StreamStoreError, match="'label' is the label"):
        rows_of(tmp_path, table_with("a", float), drop_column="label")


def test_months_with_their_years_are_not_sorted_as_numbers(tmp_path):
    table = "month,size,label\n1223,1,a\n0124,2,b\n1123,3,a"
    with pytest.raises(StreamStoreError, match="a month and its year"):
        rows_of(tmp_path, table, time_column="month", holdout=0)
    dataset = opened(tmp_path / "t.csv", "raw", time_column="month", time_format="%m%y", holdout=0)
    assert dataset.train.times.tolist() == [1, 2, 0]


def test_a_formula_without_a_stored_value_is_not_an_empty_text(tmp_path):
    book = openpyxl.Workbook()
    for row in [("text", "label", "other"), ("a", "x", "=1+1"), ("b", "x"), ('=A2&"!"', "x")]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(StreamStoreError, match="row 4: its formula in 'text' has no stored value"):
        opened(tmp_path / "t.xlsx")


@pytest.fixture
def tables(mirror):
    if not (mirror / "tables").is_dir():
        pytest.skip("the mirror has no tables")
    return mirror / "tables"


def assert_equal_to_frame(features, frame, labels):
    """Encodes the frame with pandas, fitted on the set's training rows, and compares every row."""
    train, columns = frame.iloc[features.train.row_ids()], []
    for name, column in frame.items():
        if pd.api.types.is_numeric_dtype(column):
            columns.append(column.fillna(train[name].mean()))
        else:
            is_declared = isinstance(column.dtype, pd.CategoricalDtype)
            words = column.cat.categories if is_declared else sorted(train[name].dropna().unique())
            columns.append(pd.get_dummies(column).reindex(columns=words, fill_value=False))
    expected = pd.concat(columns, axis=1).to_numpy(np.float32)
    assert len(features.train) + len(features.test) == len(frame)
    for split in (features.train, features.test):
        x, y = split.arrays()
        np.testing.assert_allclose(x, expected[split.row_ids()], rtol=1e-6)
        assert [features.class_names[each] for each in y] == [
            str(labels[i]) for i in split.row_ids()
        ]


@pytest.mark.parametrize(
    ("name", "label", "flag"),
    [
        ("penguins", "species", "--missing=mean"),
        ("titanic", "survived", "--missing=mean"),
        ("planets", "method", "--missing=mean"),
        ("taxis", "color", "--drop-column=pickup,dropoff"),
    ],
)
def test_seaborns_tables_equal_pandas_reading(store, tables, name, label, flag):
    flags = ["--encoder=raw", f"--label-column={label}", flag]
    command_json("add", "set", tables / f"{name}.csv", *flags, "--root", store.root)
    frame = pd.read_csv(tables / f"{name}.csv").drop(columns=["pickup", "dropoff"], errors="ignore")
    assert_equal_to_frame(store["set"], frame.drop(columns=label), frame[label])


@pytest.mark.parametrize(
    ("data", "labels", "delimiter"),
    [
        ("NEweather_data.csv", "NEweather_class.csv", ","),
        ("outdoorStream.data", "outdoorStream.labels", None),
    ],
)
def test_drift_datasets_equal_numpys_reading(store, tables, data, labels, delimiter):
    flags = ["--encoder=raw", "--label-file", tables / labels, "--holdout=0"]
    command_json("add", "set", tables / data, *flags, "--root", store.root)
    frame = pd.DataFrame(np.loadtxt(tables / data, delimiter=delimiter))
    assert_equal_to_frame(store["set"], frame, np.loadtxt(tables / labels, int))


@pytest.mark.parametrize("name", ["iris", "credit.a"])
def test_wekas_files_equal_scipys_reading(store, tables, name):
    path = tables / f"{name}.arff"
    command_json("add", "set", path, "--encoder=raw", "--missing=mean", "--root", store.root)
    records, meta = arff.loadarff(io.StringIO(path.read_text()))
    frame = pd.DataFrame(records)
    for column in frame:
        if meta[column][0] == "nominal":
            words = frame[column].str.decode("ascii").replace("?", None)
            frame[column] = pd.Categorical(words, meta[column][1])
    assert_equal_to_frame(store["set"], frame.drop(columns="class"), frame["class"])
