"""Checks on a dataset's examples. Each one finds a sign that the data was read wrongly."""

from collections import Counter

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.text import format_names
from stream_store.prepare.user_data import labels
from stream_store.prepare.user_data.examples import Example, Examples
from stream_store.prepare.user_data.files import MEDIA_NAME
from stream_store.store.label_checks import minus_one_is_missing

MIN_SUSPICIOUS_ROWS = 20  # So many rows do not have one label, or all different ones, by chance.


def drop_hidden_splits(examples: Examples) -> None:
    """Removes a test split whose labels are withheld, so that the validation split can serve."""
    trained = {each.label for each in examples if each.split == "train"}
    for split in ("test", "validation"):
        counts = Counter(each.label for each in examples if each.split == split)
        if not counts:
            continue
        uniform = len(counts) == 1 and len(trained) > 1 and counts.total() >= MIN_SUSPICIOUS_ROWS
        only_placeholders = {label.casefold() for label in counts} <= labels.HIDDEN
        if only_placeholders and (uniform or not counts.keys() & trained):
            examples.remove(lambda each, split=split: each.split == split)  # type: ignore[misc]
            marked = f" but {format_names(sorted(counts))}" if any(counts) else ""
            examples.left_out.append(f"the {counts.total():,} {split} rows, with no label{marked}")
        elif uniform and split not in (examples.settings.split_names or {}):
            raise StreamStoreError(
                f"{examples.plan.title}: all {counts.total():,} {split} rows have the label "
                f"{min(counts)!r}. The real labels are probably withheld. Name the split to test "
                "on, as in --split-names test=dev, or build from the training rows alone."
            )
        else:
            return


def drop_unlabelled_rows(examples: Examples) -> None:
    """Removes the rows that `unlabelled` names, and rejects those without one usable label."""
    unlabelled, problems = examples.settings.unlabelled, {}
    if unlabelled:
        removed = examples.remove(lambda each: each.label == labels.label_text(unlabelled))
        examples.left_out.append(f"{len(removed):,} rows with the label {unlabelled!r}")
    elif unlabelled is None:
        present = {each.label for each in examples} - {"", *examples.plan.class_order}
        problems = dict.fromkeys(labels.missing_markers(present), "marks a missing value")
        if kept := sorted(present.difference(problems) & {"NA", "N/A", "NaN", "nan", "NULL"}):
            summary = f"The label {kept[0]!r} is read as a class, but it may mark a missing value."
            advice = f"--unlabelled={kept[0]} leaves its rows out, and --unlabelled '' keeps them."
            warn("label-may-be-missing", summary, advice)
        is_trained = any(each.label == "-1" and each.split == "train" for each in examples)
        if "-1" in present and (minus_one_is_missing(present) or not is_trained):
            problems["-1"] = "marks a missing value"
        if examples.plan.typed_labels:
            problems |= dict.fromkeys(labels.joined_labels(present, "|;,"), "lists several classes")
    for each in examples.remove(lambda each: not each.label or each.label in problems):
        if each.label:
            reason = f"its label is {each.label!r}, which {problems[each.label]}"
            examples.reject(each.where, reason, "If it is a class, pass --unlabelled ''")
        else:
            examples.reject(each.where, "it has no label")


def check_examples(examples: Examples, expects_small_classes: bool = False) -> None:
    """Runs the checks on the examples that will be stored."""
    title, rows = examples.plan.title, list(examples)
    if examples.content in ("images", "audio"):
        _refuse_second_copy(title, rows)
    if examples.content == "texts":
        _refuse_unusable_texts(title, rows)
    if examples.plan.typed_labels and examples.settings.unlabelled != "":
        _refuse_row_numbers_as_labels(title, rows)
    if sum(split == "train" for split in _file_splits(examples)) > 1:
        _refuse_folds(title, rows)
    if not expects_small_classes:
        _warn_of_doubtful_classes(title, rows)
    kept = {each.label.casefold() for each in rows}
    if lost := [
        label for label in examples.skipped_labels if label.casefold() not in kept | labels.HIDDEN
    ]:
        summary = f"{title}: every row of these classes was skipped: {format_names(sorted(lost))}."
        warn("classes-lost", summary, "`stream-store show` lists the reasons.")


def check_split(title: str, rows: list[Example], is_train: np.ndarray) -> None:
    """Warns if test rows are missing for a class, or are related to training rows."""
    train = [each for each, flag in zip(rows, is_train, strict=True) if flag]
    test = [each for each, flag in zip(rows, is_train, strict=True) if not flag]
    hashes, groups = {each.content_hash for each in train}, {each.group for each in train} - {""}
    if leaked := sum(each.content_hash in hashes for each in test):
        summary = f"{title}: {leaked:,} of {len(test):,} test rows are also training rows."
        warn("test-rows-in-training", summary)
    if leaked := sum(each.group in groups for each in test):
        summary = (
            f"{title}: {leaked:,} of {len(test):,} test rows share a group with training rows."
        )
        warn("groups-in-both-splits", summary, "The data's own split does not keep groups apart.")
    if test and (untested := {each.label for each in train} - {each.label for each in test}):
        summary = f"{title}: these classes have no test rows: {format_names(sorted(untested))}."
        advice = "If one is not a real class, leave it out with --exclude or --unlabelled."
        warn("classes-without-test-rows", summary, advice)


def _file_splits(examples: Examples) -> list[str | None]:
    return [getattr(parts[0], "split", None) for _, parts in examples.plan.sources if parts]


def _refuse_folds(title: str, rows: list[Example]) -> None:
    """Files such as train_1 and test_1 beside train_2 and test_2 may be folds of the same rows."""
    trained = {each.content_hash for each in rows if each.split == "train"}
    leaks = [each.content_hash in trained for each in rows if each.split != "train"]
    if sum(leaks) > 0.9 * len(leaks):
        raise StreamStoreError(
            f"{title}: its files hold the same rows in both splits, as folds do. Choose a pair "
            "with --split-names train=NAME,test=NAME."
        )


def _refuse_second_copy(title: str, rows: list[Example]) -> None:
    """A folder that holds the dataset a second time would be mistaken for a class."""
    firsts: dict[int, Example] = {}
    copies = [row for row in rows if firsts.setdefault(row.content_hash, row).label != row.label]
    if len(firsts) > 2 and len(copies) > len(rows) / 4:
        raise StreamStoreError(
            f"{title}: {len(copies):,} of {len(rows):,} files are there again under another "
            f"label, such as {firsts[copies[0].content_hash].where} and {copies[0].where}. Leave "
            "one copy out with --exclude."
        )


def _refuse_unusable_texts(title: str, rows: list[Example]) -> None:
    texts = [row.load().strip() for row in rows[:100]]
    if sum(bool(MEDIA_NAME.search(text[-9:])) for text in texts) > 0.9 * len(texts):
        raise StreamStoreError(
            f"{title}: the texts are names of image files or clips, such as {texts[0][:80]!r}, "
            "and those files were not found. Give the folder that holds them, with --label-file "
            "if the table is elsewhere. A source of your own gives each as a Path."
        )
    if not texts[0] and all(row.content_hash == rows[0].content_hash for row in rows):
        raise StreamStoreError(f"{title}: every text is empty. Check --text-column.")


def _refuse_row_numbers_as_labels(title: str, rows: list[Example]) -> None:
    all_differ = len({(row.split, row.label) for row in rows}) == len(rows) >= MIN_SUSPICIOUS_ROWS
    if all_differ and all(row.label.isdecimal() for row in rows):
        raise StreamStoreError(
            f"{title}: every row of a split has a label of its own, as row numbers do. Choose "
            "others with --label-column or --label-file. If they are classes, pass --unlabelled ''."
        )


def _warn_of_doubtful_classes(title: str, rows: list[Example]) -> None:
    counts = Counter(row.label for row in rows)
    # A class with one row is often a line of totals, or a typing error.
    if lone := next((row for row in rows if counts[row.label] == 1), None):
        summary = f"{lone.where}: no other row has its label, {lone.label!r}."
        warn("single-row-class", summary, "Check that it is a class.")
    if joined := labels.joined_labels(set(counts), "|;,+ "):
        summary = (
            f"{title}: {format_names(joined)} look like lists of labels, but each is one class."
        )
        warn("multi-label-classes", summary)
