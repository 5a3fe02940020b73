"""Turns gathered rows into a dataset: chooses the test split, then checks and numbers labels."""

from collections import Counter
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.sampling import TEST_SHARE, held_out, holdout_of_distinct
from stream_store._util.split_names import evaluation_as_test
from stream_store._util.text import format_names, printable
from stream_store.prepare.sources.base import Dataset, Rows
from stream_store.prepare.user_data import labels, times
from stream_store.prepare.user_data.collection import Collection, Row
from stream_store.prepare.user_data.media import MEDIA_NAME
from stream_store.store.label_checks import minus_one_is_missing

SUSPICIOUS_ROWS = 20  # a test split as large as this does not have one class by chance


def assemble(collection: Collection) -> Dataset:
    """The dataset, with what was understood and left out in its metadata."""
    title, settings = collection.title, collection.settings
    collection.scan_files()
    _drop_hidden_splits(collection)
    _drop_unlabelled_rows(collection)
    sizes = Counter(row.split for row in collection.rows.values())
    tested = _choose_test_split(collection, sizes)
    used = {i: row for i, row in collection.rows.items() if row.split in ("train", tested)}
    every = list(used.values())
    _unify_spellings(collection, every)
    _check_items(collection, every)
    _refuse_row_numbers(collection, every)

    numbers, class_names = labels.numbered([row.label for row in every], collection.class_order)
    _note_doubtful_classes(title, every, numbers)
    domains, domain_names = None, dict[int, str]()
    if any(row.domain for row in every):
        domains, domain_names = labels.numbered([row.domain for row in every])
    elif settings.domain_column:
        raise StreamStoreError(f"{title} has no domains under {settings.domain_column!r}.")
    ranks = span = None
    if settings.time_column:
        cells, places = [row.time for row in every], [row.where for row in every]
        ranks, span = times.ranked(cells, places, settings.date_order)
    rows = Rows(numbers, lambda i: used[i].load(), np.fromiter(used, np.int64), domains, ranks)
    hashes = np.array([row.content_hash for row in every], np.uint64)
    if tested and settings.holdout:
        raise StreamStoreError(f"{title} has its own {tested} split, so leave --holdout out.")
    if tested:
        trains = np.array([row.split == "train" for row in every])
        how = f"the data's own {tested} split{collection.split_from and ', by '}"
        how += collection.split_from
        if leaked := int(np.isin(hashes[~trains], hashes[trains]).sum()):
            warn(
                "test-rows-in-training",
                f"{title}: {leaked:,} of {sizes[tested]:,} test rows are also training rows.",
            )
    else:
        share = TEST_SHARE if settings.holdout is None else settings.holdout
        trains, how = holdout_of_distinct(numbers, hashes, share), held_out(share)
    metadata = {
        "read_as": "; ".join(dict.fromkeys(collection.read_as)),
        "split": how,
        # Whatever option or upstream change alters the rows, this alters too.
        "rows_hash": xxh3_128_hexdigest(hashes.tobytes()),
        "skipped": collection.skipped,
        "left_out": collection.left_out,
    } | ({"times": span} if span else {})
    train, test = rows.pick(np.flatnonzero(trains)), rows.pick(np.flatnonzero(~trains))
    return Dataset(train, test, class_names, metadata, domain_names)


def _choose_test_split(collection: Collection, sizes: Counter[Any]) -> str | None:
    """Returns the split to test on, if there is one, and records the splits that are left out."""
    title, settings = collection.title, collection.settings
    for wanted, name in (settings.split_names or {}).items():
        if not sizes[wanted]:
            raise StreamStoreError(f"{title} has no split {name!r} with labelled rows.")
    if not sizes["train"]:
        raise StreamStoreError(f"{title} has no readable {'training ' if sizes else ''}rows.")
    tested = next((split for split in ("test", "validation") if sizes[split]), None)
    if tested == "validation" and (tests := evaluation_as_test(collection.spelt)):
        raise StreamStoreError(
            f"{title}: is {min(tests)!r} the test split, or more validation rows? Name the split "
            "to test on with --split-names test=NAME."
        )
    if tested == "test" and sizes["validation"]:
        collection.unused_splits["validation"] = sizes["validation"]
    for split, count in collection.unused_splits.items():
        collection.left_out.append(f"the {count:,} rows of the split {printable(split)}")
    return tested


def _drop_hidden_splits(collection: Collection) -> None:
    """Many public test splits have no labels, or one placeholder for all."""
    trained = {row.label for row in collection.rows.values() if row.split == "train"}
    for split in ("test", "validation"):
        rows = {i: row for i, row in collection.rows.items() if row.split == split}
        found = {row.label for row in rows.values()}
        uniform = len(found) == 1 and len(trained) > 1 and len(rows) >= SUSPICIOUS_ROWS
        placeholders = {label.casefold() for label in found} <= labels.HIDDEN
        if rows and placeholders and (uniform or not found & trained):
            marked = f" but {format_names(sorted(found))}" if any(found) else ""
            collection.left_out.append(f"the {len(rows):,} {split} rows, with no label{marked}")
            for position in rows:
                del collection.rows[position]
        elif uniform and split not in (collection.settings.split_names or {}):
            raise StreamStoreError(
                f"{collection.title}: all {len(rows):,} {split} rows have the label "
                f"{found.pop()!r}, as hidden labels do. Name the split to test on, as in "
                "--split-names test=dev, or build from the training rows alone."
            )
        elif rows:
            return


def _drop_unlabelled_rows(collection: Collection) -> None:
    rows, given = collection.rows, collection.settings.unlabelled
    present = {row.label for row in rows.values()} - set(collection.class_order) - {""}
    markers: set[str] = set()
    lists = set(labels.lists_of(present, "|;,") if given is None and collection.typed else ())
    if given is None:
        markers = labels.missing_markers(present)
        trained = any(row.label == "-1" and row.split == "train" for row in rows.values())
        if "-1" in present and (minus_one_is_missing(present) or not trained):
            markers.add("-1")
    elif given:
        unwanted = [i for i, row in rows.items() if row.label == labels.label_text(given)]
        collection.left_out.append(f"{len(unwanted):,} rows with the label {given!r}")
        for position in unwanted:
            del rows[position]
    unusable = markers | lists | {""}
    for position in [i for i, row in rows.items() if row.label in unusable]:
        row = rows.pop(position)
        if not row.label:
            collection.refuse(row.where, "it has no label")
            continue
        fault = "lists several classes" if row.label in lists else "marks a missing value"
        reason = f"its label is {row.label!r}, which {fault}"
        collection.refuse(row.where, reason, "If it is a class, pass --unlabelled ''")


def _check_items(collection: Collection, rows: list[Row]) -> None:
    if collection.content in ("images", "audio"):
        _check_copies(collection.title, rows)
    if collection.content != "texts":
        return
    texts = [row.load().strip() for row in rows[:100]]
    if sum(bool(MEDIA_NAME.search(text[-9:])) for text in texts) > 0.9 * len(texts):
        raise StreamStoreError(
            f"{collection.title}: the texts are names of image files or clips, such as "
            f"{texts[0][:80]!r}, and those files were not found. Give the folder that holds "
            "them, with --label-file if the table is elsewhere. A source of your own gives each "
            "as a Path."
        )
    if not any(row.content_hash != rows[0].content_hash for row in rows) and not texts[0]:
        raise StreamStoreError(f"{collection.title}: every text is empty. Check --text-column.")


def _refuse_row_numbers(collection: Collection, rows: list[Row]) -> None:
    """Some lists number their lines where others give a label."""
    counts = Counter((row.split, row.label) for row in rows)
    if not collection.typed or collection.settings.unlabelled == "" or len(counts) < len(rows):
        return
    if len(rows) >= SUSPICIOUS_ROWS and all(row.label.isdecimal() for row in rows):
        raise StreamStoreError(
            f"{collection.title}: every row of a split has a label of its own, as row numbers do. "
            "Choose others with --label-column or --label-file. If they are classes, pass "
            "--unlabelled ''."
        )


def _check_copies(title: str, rows: list[Row]) -> None:
    """A folder that holds the dataset a second time would pass for a class."""
    firsts: dict[int, Row] = {}
    copies = [r for r in rows if firsts.setdefault(r.content_hash, r).label != r.label]
    if len(firsts) > 2 and len(copies) > len(rows) / 4:
        raise StreamStoreError(
            f"{title}: {len(copies):,} of {len(rows):,} files are there again under another "
            f"label, such as {firsts[copies[0].content_hash].where} and {copies[0].where}. Leave "
            "one copy out with --exclude."
        )


def _unify_spellings(collection: Collection, rows: list[Row]) -> None:
    def rename(field: str, names: dict[str, str], why: str, among: list[Row]) -> None:
        for row in among if names else ():
            setattr(row, field, names.get(getattr(row, field), getattr(row, field)))
        if names:
            pairs = format_names([f"{old!r} as {new!r}" for old, new in names.items()])
            warn("spellings-merged", f"{collection.title}: reading {pairs}. {why}")

    if collection.typed and not collection.settings.keep_case:
        for field in ("label", "domain"):
            variants = labels.case_variants(getattr(row, field) for row in rows)
            rename(field, variants, "--keep-case would keep them apart.", rows)
    if not collection.class_order and not collection.settings.keep_case:
        tests = [row for row in rows if row.split != "train"]
        trained = {row.label for row in rows if row.split == "train"}
        names = labels.respellings(trained, {row.label for row in tests})
        rename("label", names, "That is how the training split spells them.", tests)


def _note_doubtful_classes(title: str, rows: list[Row], numbers: np.ndarray) -> None:
    if lone := np.flatnonzero(np.bincount(numbers)[numbers] == 1).tolist():
        row = rows[lone[0]]  # often a line of totals, or a typing slip
        warn(
            "single-row-class",
            f"{printable(row.where)}: no other row has its label, {row.label!r}. Is it a class?",
        )
    if joined := labels.lists_of({row.label for row in rows}, "|;,+ "):
        warn(
            "multi-label-classes",
            f"{title}: {format_names(joined)} look like lists of labels, but each is one class.",
        )
