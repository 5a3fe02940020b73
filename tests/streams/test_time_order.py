"""Times in tables, sets with no test rows, and streams in time order."""

import csv
import datetime as dt

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import zarr
from helpers import blobs, command, command_error, command_json
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.neighbors import NearestCentroid

from stream_store import StreamStoreError, audit, compare, evaluate
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.user_data.infer.time_format import infer_time_format
from stream_store.streams.scenarios.ordered import _period_starts

MOMENTS = [dt.datetime(2019, 12, 30, 9) + dt.timedelta(hours=29 * n) for n in range(60)]
SHUFFLED = np.random.default_rng(0).permutation(len(MOMENTS))


def order_of(cells, order=None, time_format=None):
    settings = DatasetSettings(date_order=order, time_format=time_format)
    return infer_time_format(
        cells, [f"line {n}" for n in range(len(cells))], settings
    ).ranks.tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M", "%Y%m%d", "%Y.%m.%d", "%s", "%s.5"),
        *(
            "%d/%m/%Y",
            "%d.%m.%Y %H:%M",
            "%d-%m-%y",
            "%-m/%-d/%y %-I:%M %p",
            "%m/%d/%Y",
            "%d. %m. %Y",
        ),
        *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%a, %d %b %Y %H:%M:%S +0100", "%a %d/%m/%Y"),
        *("%H:%M %d/%m/%Y", "%d %m %Y", "%y-%b-%d", "%y%m%d %H%M%S", "%Y-%m-%d %H-%M-%S", "%y%m%d"),
    ],
)
def test_dates_as_people_write_them(spelling):
    assert order_of([MOMENTS[n].strftime(spelling) for n in SHUFFLED]) == SHUFFLED.tolist()


def test_numbers_offsets_and_ties():
    assert order_of(["10", "9", "-1", "9,5", "9.0"]) == [3, 1, 0, 2, 1]
    assert order_of([1700000000000000001, 1700000000000000000]) == [1, 0]
    assert order_of(["2024-01-01T10:00+05:00", "2024-01-01T06:00Z"]) == [0, 1]
    assert order_of(
        ["Sun Oct 27 2024 02:10:00 UTC+1", "Sun Oct 27 2024 02:30:00 GMT+0200 (Summer Time)"]
    ) == [1, 0]
    assert order_of(["Mar 2024", "Sept 2023", "Dec 2023"]) == [2, 0, 1]
    assert order_of(["May 2nd, 2024", "January 31st, 2024"]) == [1, 0]
    assert order_of(["13/1/2024 0:30", "13/1/2024", "12/1/2024 23:59:59"]) == [2, 1, 0]
    assert order_of(["01/02/2024", "02/01/2024"], "mdy") == [0, 1]
    assert order_of(["01/02/2024", "02/01/2024"], "dmy") == [1, 0]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (
            ["01/01/2024", "03/04/2024"],
            "line 1: its time, '03/04/2024', is ambiguous.*--date-order",
        ),
        (
            ["13/01/2024", "14/01/2024", "01/15/2024"],
            "line 2.*does not fit the column's format, %d/%m/%Y",
        ),
        (["24/01/15", "23/02/16"], "ambiguous"),
        (["2024-01-01", "45300"], "line 1.*does not fit"),
        (["2024-01-01", "yesterday"], "line 1.*does not fit"),
        (["Mar 2024", "2023-11", "1 Dec 2023"], "does not fit"),
        (["06.01", "07.01", "01.02"], "could be a number or"),
        (["2023.8", "2023.9", "2023.1"], "a year and a month"),
        (["311224", "010125"], "ambiguous"),
        (["02-Apr-74", "30-Apr-65"], "either century"),
        (["Jan-24", "Feb-24"], "date with a year"),
        (["2024-01-01 10:00", "2024-01-01 10:00+01:00"], "both have an offset"),
        (["1 Jan 2024 10:00 EST", "1 Jan 2024 9:00 PST"], "PST.*does not fit"),
        (["12.2023", "01.2024"], "a number or a month and a year"),
        (["2024.1", "2024.2", "2024.10"], "a number or a year and a month"),
        (["30122023", "1012024"], "a date that ends in its year"),
        ([12.2019, 1.202], "a month and a year"),
        (["12.19", "01.20"], "a month and its year"),
        (["122019", "012020"], "a month and its year"),
        (["999", "1,001"], "decimals or for thousands"),
    ],
)
def test_what_is_unclear_is_named(cells, cause):
    with pytest.raises(StreamStoreError, match=cause):
        order_of(cells)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["311219", "010120"], {"order": "dmy"}, [0, 1]),
        (["11:55 02/01/2023", "11:55 01/02/2023"], {"order": "mdy"}, [1, 0]),
        (["11:55 02/01/2023", "11:55 01/02/2023"], {"order": "dmy"}, [0, 1]),
        (["02 01 2023", "01 02 2023"], {"order": "dmy"}, [0, 1]),
        (["24-Jan-06", "23-Jan-07"], {"order": "ymd"}, [1, 0]),
        (["24-Jan-06", "23-Jan-07"], {"order": "dmy"}, [0, 1]),
        (["230129 115500", "220130 115500"], {"order": "ymd"}, [1, 0]),
        (["02-Apr-74", "01-Apr-05"], {"order": "dmy"}, [0, 1]),
        (["2023-01-02 09-35-00", "2023-01-02 09-05-00"], {}, [1, 0]),
        (["06.02", "07.01"], {"time_format": "%d.%m"}, [1, 0]),
        (["06.02", "07.01"], {"time_format": "number"}, [0, 1]),
        (["2023.8", "2023.10"], {"time_format": "%Y.%m"}, [0, 1]),
    ],
)
def test_one_format_reads_the_whole_column(cells, options, expected):
    assert order_of(cells, **options) == expected


def test_six_digits_that_are_dates_are_read_as_a_stated_guess():
    cells = [moment.strftime("%d%m%y") for moment in MOMENTS]
    times = infer_time_format(cells, cells, DatasetSettings())
    assert (times.format, times.ranks.tolist()) == ("%d%m%y", list(range(60)))
    assert [guess.code for guess in times.guesses] == ["guessed-time-format"]


def test_a_date_order_is_never_ignored():
    with pytest.raises(StreamStoreError, match="is a number, so it has no date order"):
        order_of(["31", "10"], "dmy")


def save(frame, path):
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [list(frame), *frame.to_numpy().tolist()]:
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".npz":
        np.savez(path, x=frame[["value"]], y=frame.label, when=frame.When.to_numpy())
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        frame.to_csv(path, sep=";", index=False, date_format="%d.%m.%Y %H:%M")


@pytest.mark.parametrize("ending", [".csv", ".xlsx", ".parquet", ".npz"])
def test_a_shuffled_file_streams_in_time_order(store, tmp_path, ending):
    moments = [MOMENTS[n] for n in SHUFFLED]
    frame = pd.DataFrame({"When": moments, "value": SHUFFLED, "label": SHUFFLED % 2})
    save(frame, path := tmp_path / f"rows{ending}")
    flags = ["--time-column=when", "--holdout=0", "--encoder=raw", "--root", store.root]
    assert command_json("add", "rows", path, *flags)["test_rows"] == 0
    stream = store.stream("rows", seed=3, ordered=True, experiences=4)
    assert np.concatenate([x for x, _ in stream.batches(7)]).ravel().tolist() == list(range(60))
    assert [task.train.arrays()[0][0, 0] for task in stream] == [0, 15, 30, 45]


def test_a_point_beside_decimal_commas_is_not_guessed(store, tmp_path):
    (tmp_path / "rows.csv").write_text("a;b;label\n0,5;999;x\n1,5;1.037;y\n")
    with pytest.raises(StreamStoreError, match=r"line 3: .*'1\.037' may mark thousands"):
        store.build("rows", tmp_path / "rows.csv", encoder="raw", holdout=0)


def test_pandas_hidden_index_is_no_feature(store, tmp_path):
    frame = pd.DataFrame({"value": np.ones(60), "label": np.arange(60) // 30})
    frame.iloc[SHUFFLED].to_parquet(tmp_path / "rows.parquet")
    assert store.build("rows", tmp_path / "rows.parquet", encoder="raw", holdout=0).shape == (1,)


def test_a_listing_gives_images_their_times(store, tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(4):
        Image.new("L", (4, 4), number).save(tmp_path / f"photos/{number}.png")
    lines = [f"{n}.png,{'ab'[n % 2]},{2010 - n}" for n in range(4)]
    (tmp_path / "photos/metadata.csv").write_text("\n".join(["file_name,label,year", *lines]))
    store.build("p", tmp_path / "photos", encoder="pixels", time_column="year", holdout=0)
    assert store.stream("p", ordered=True)[0].train.row_ids().tolist() == [3, 2, 1, 0]


@given(st.lists(st.integers(0, 12), min_size=1, max_size=60), st.integers(1, 13))
def test_periods_are_never_empty_and_keep_a_time_whole(times, count):
    times = np.sort(times)
    count = min(count, len(set(times)))
    periods = np.split(times, _period_starts(times, count, "rows"))
    assert len(periods) == count
    assert all(a[-1] < b[0] for a, b in zip(periods, periods[1:], strict=False))  # noqa: RUF007


@pytest.fixture
def untested(store):
    store.add("rows", blobs(203, classes=3, spread=2), holdout=0)
    return store


def test_ranks_and_a_resume_give_each_row_once_in_order(untested):
    stream = untested.stream("rows", ordered=True, experiences=3)
    first = stream.batches(8)
    rows = [next(first)[0] for _ in range(5)]
    ranks = [stream.batches(8, rank=rank, world_size=2) for rank in range(2)]
    for each in ranks:
        each.load_state_dict(first.state_dict())
    rows += [x for pair in zip(*ranks, strict=True) for x, _ in pair]
    np.testing.assert_array_equal(np.concatenate(rows), untested["rows"].train.arrays()[0])
    stream.save(untested.root / "lock.json")
    assert untested.load(untested.root / "lock.json").fingerprint == stream.fingerprint


def test_online_scores_equal_a_plain_loop(untested):
    x, y = untested["rows"].train.arrays()
    stream = untested.stream("rows", ordered=True, experiences=2)
    (found,) = evaluate(stream, "ncm", batch_size=20)["runs"]
    starts = [20, 40, 60, 80, 100, 101, 120, 140, 160, 180, 200]  # the second period begins at 101
    right = blind = 0
    for start, stop in zip(starts, [*starts[1:], 203], strict=True):
        right += (
            NearestCentroid().fit(x[:start], y[:start]).predict(x[start:stop]) == y[start:stop]
        ).sum()
        blind += (y[start:stop] == y[start - 1]).sum()
    assert found["online_accuracy"] == pytest.approx(right / 183)
    assert found["blind_accuracy"] == pytest.approx(blind / 183)
    ahead = NearestCentroid().fit(x[:101], y[:101]).score(x[101:], y[101:])
    assert [each["next_period_accuracy"] for each in found["periods"]] == [
        None,
        pytest.approx(ahead),
    ]
    assert found["accuracy"] is None


def test_held_out_rows_are_tested_in_their_own_period(store):
    store.add("rows", (np.arange(200.0)[:, None], np.arange(200) % 2))
    stream = store.stream("rows", ordered=True, experiences=4, validation=0.2)
    spans = [np.concatenate([s.row_ids() for s in (t.train, t.test, t.validation)]) for t in stream]
    assert np.concatenate([np.sort(each) for each in spans]).tolist() == list(range(200))
    assert "--holdout 0" in stream.warnings()[0]


@pytest.mark.slow
def test_electricity(store, mirror):
    path = mirror / "electricity/elec.csv"
    store.build("elec", path, encoder="raw", holdout=0)
    labels = [row["class"] for row in csv.DictReader(path.read_text().splitlines())]
    repeats = np.mean(np.array(labels[1:]) == labels[:-1])
    mean = evaluate(store.stream("elec", ordered=True), "ncm", batch_size=1)["mean"]
    assert mean["blind_accuracy"] == pytest.approx(repeats)
    assert round(100 * repeats, 1) == 85.3


@pytest.mark.parametrize("option", [{"epochs": 2}, {"shuffle": True}, {"blur": 0.1}, {"tasks": 2}])
def test_what_would_break_the_order_is_refused(untested, option):
    with pytest.raises(StreamStoreError, match="ordered"):
        untested.stream("rows", ordered=True, **option)


@pytest.mark.slow
def test_every_command_takes_a_set_with_no_test_rows_or_says_why_not(untested, tmp_path):
    root, ordered = ["--root", untested.root], ["--set=ordered=true", "--set=experiences=2"]
    for arguments in (
        ["list"],
        ["show", "rows"],
        ["verify"],
        ["emit", "rows"],
        ["audit", "rows"],
        ["record", "rows", "--tasks=2"],
        ["export", "rows", "--tasks=1", "--output", tmp_path / "rows.h5"],
        ["run", "rows", *ordered, "--learner=er", "--detector=z", "-D", "threshold=3"],
        ["run", "rows", "--learner=ncm", "--set=validation=0.2", "--split=validation"],
        ["report", "rows", *ordered],
    ):
        assert command(*arguments, *root).exit_code == 0, arguments
    assert "Accuracy over time" in (untested.root / "report.html").read_text()
    with h5py.File(tmp_path / "rows.h5") as file:
        assert file["tasks/000/test/x"].shape == (0, 16)
    assert zarr.open_group(untested["rows"].path, mode="r")["test/x"].shape == (0, 16)
    for arguments in (["run", "--learner=ncm"], ["compare", "--learner=ncm"], ["gaps"]):
        assert "needs test rows" in command_error(*arguments, "rows", *root)


def test_a_comparison_shows_the_blind_guess_and_tunes_on_no_scored_row(untested, tmp_path):
    stream = untested.stream("rows", ordered=True, experiences=2)
    found = compare(stream, ["ncm", "slda"])
    assert "Blind accuracy" in found.table(scores=["online_accuracy"])
    assert "Test scores" not in found.table()
    assert "All methods used batches of 64." in found.table()
    assert tmp_path / "curves.pdf" in found.save(tmp_path)
    with pytest.raises(StreamStoreError, match="a grid would choose by those"):
        compare(stream, {"learner": "slda", "grid": {"shrinkage": [0.1, 0.2]}})


def test_padding_equals_storing_the_zeros(store):
    (x, y), wide = blobs(50, width=5), blobs(60, width=16, seed=1)
    store.add("narrow", (x, y), (x[:9] + 1, y[:9]))
    store.add(
        "padded", (np.pad(x, [(0, 0), (0, 11)]), y), (np.pad(x[:9] + 1, [(0, 0), (0, 11)]), y[:9])
    )
    store.add("wide", wide)
    with pytest.raises(StreamStoreError, match="pad=true"):
        store.stream(["narrow", "wide"])
    ours, theirs = (
        store.stream([name, "wide"], pad=True, blur=0.2) for name in ("narrow", "padded")
    )
    assert ours.shape == (16,)
    for device in (None, "cpu"):
        for a, b in zip(ours.batches(32, device=device), theirs.batches(32), strict=True):
            np.testing.assert_array_equal(a[0], b[0])
    np.testing.assert_array_equal(ours[3].test.arrays()[0], theirs[3].test.arrays()[0])
    assert not audit(ours)["leak"]


def test_a_detector_cannot_be_tuned_on_a_single_period(store):
    y = np.arange(40) % 2
    store.add("one", (np.c_[y, np.arange(40)], y), holdout=0)
    with pytest.raises(StreamStoreError, match="has one period"):
        evaluate(store.stream("one", ordered=True), "er", "z")
