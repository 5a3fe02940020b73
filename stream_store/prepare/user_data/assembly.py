"""Turns examples into a dataset: it chooses the test rows, and numbers labels, times and groups."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from stream_store._util import sampling
from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.text import format_names, printable
from stream_store.prepare.sources.base import Dataset, Rows
from stream_store.prepare.user_data import labels, validate
from stream_store.prepare.user_data.examples import Example, Examples
from stream_store.prepare.user_data.infer.time_format import infer_time_format
from stream_store.prepare.user_data.row_sources import source_namer
from stream_store.prepare.user_data.table_features import encode_table


def assemble(examples: Examples) -> Dataset:
    """Returns the dataset. Its metadata says what was understood, guessed and left out."""
    plan, settings = examples.plan, examples.settings
    examples.scan_files()
    validate.drop_hidden_splits(examples)
    validate.drop_unlabelled_rows(examples)
    test_split = _choose_test_split(examples)
    unify_spellings(examples)
    validate.check_examples(examples)

    by_position, rows = examples.by_position, list(examples)
    y, class_names = labels.number_labels([row.label for row in rows], plan.class_order)
    domains, domain_names = None, dict[int, str]()
    if any(row.domain for row in rows):
        domains, domain_names = labels.number_labels([row.domain for row in rows])
    elif settings.domain_column:
        raise StreamStoreError(f"{plan.title} has no domains under {settings.domain_column!r}.")
    groups = None
    if any(row.group for row in rows):
        groups, _ = labels.number_labels([row.group for row in rows])
    hashes = np.array([row.content_hash for row in rows], np.uint64)
    is_train, split_text = _split(examples, test_split, y, groups, hashes)
    validate.check_split(plan.title, rows, is_train)

    metadata: dict[str, Any] = {
        "read_as": "; ".join(dict.fromkeys(plan.read_as)),
        "split": split_text,
        "rows_hash": xxh3_128_hexdigest(hashes.tobytes()),  # It changes whenever the rows do.
        "skipped": examples.skipped,
        "left_out": examples.left_out,
    }
    options, guesses, times = dict(plan.options), list(plan.guesses), None
    if settings.time_column:  # Its format can be inferred only from the rows that are kept.
        found = infer_time_format([row.time for row in rows], [row.where for row in rows], settings)
        times, metadata["times"] = found.ranks, found.description
        options["time_format"] = found.format
        guesses += found.guesses
    if plan.feature_columns:
        # Without test rows, a set can be scored only as a stream in the order of its source.
        order = np.arange(len(rows)) if times is None and is_train.all() else times
        metadata["feature_columns"] = encode_table(
            plan.feature_columns, rows, is_train, order, bool(settings.keep_case)
        )
    optional = {
        "inferred_options": options,
        "guesses": [guess._asdict() for guess in guesses],
        "unused_columns": list(plan.unused_columns),
    }
    metadata |= {key: value for key, value in optional.items() if value}
    ids = np.fromiter(by_position, np.int64)
    source_of = source_namer(settings.path)
    everything = Rows(
        y,
        lambda position: by_position[position].load(),
        ids,
        domains,
        times,
        groups,
        lambda position: source_of(by_position[position].where),
    )
    train, test = (
        everything.pick(np.flatnonzero(is_train)),
        everything.pick(np.flatnonzero(~is_train)),
    )
    return Dataset(train, test, class_names, metadata, domain_names)


def _choose_test_split(examples: Examples) -> str | None:
    """Returns the split to test on, if there is one, and removes the rows of any other."""
    title, sizes = examples.plan.title, Counter(each.split for each in examples)
    for side, names in examples.settings.names_by_split.items():
        if not sizes[side]:
            raise StreamStoreError(f"{title} has no split {names[0]!r} with labelled rows.")
    if not sizes["train"]:
        raise StreamStoreError(f"{title} has no readable {'training ' if sizes else ''}rows.")
    if sizes["test"] and sizes["validation"]:
        removed = examples.remove(lambda each: each.split == "validation")
        examples.unused_splits["validation"] = len(removed)
    for name, count in examples.unused_splits.items():
        examples.left_out.append(f"the {count:,} rows of the split {printable(name)}")
    return next((split for split in ("test", "validation") if sizes[split]), None)


def _split(
    examples: Examples, test_split: str | None, y: Any, groups: Any, hashes: NDArray[np.uint64]
) -> tuple[NDArray[np.bool_], str]:
    """Returns a mask of the training rows, and a phrase that says how they were chosen."""
    plan, holdout = examples.plan, examples.settings.holdout
    if test_split:
        summary = f"{plan.title} has its own {test_split} split"
        if holdout:
            raise StreamStoreError(f"{summary}, so leave --holdout out.")
        if holdout == 0:
            warn("holdout-unused", f"{summary}, whose rows remain test rows despite --holdout 0.")
        source = f", by {plan.split_source}" if plan.split_source else ""
        is_train = np.array([each.split == "train" for each in examples])
        return is_train, f"the data's own {test_split} split{source}"
    share = sampling.TEST_SHARE if holdout is None else holdout
    if groups is None or not share:
        return sampling.holdout_of_distinct(y, hashes, share), sampling.held_out(share)
    is_train = sampling.holdout_of_groups(y, groups, share, ("holdout",))
    held_out = f"{len(np.unique(groups[~is_train])):,} of {groups.max() + 1:,} groups"
    return is_train, f"{held_out} are held out by a seeded choice; each group stays together"


def unify_spellings(examples: Examples) -> None:
    """Merges labels that differ only in letter case, or that the test split spells differently."""

    def rename(rows: list[Example], field: str, new_names: dict[str, str], advice: str) -> None:
        if new_names:
            for row in rows:
                setattr(row, field, new_names.get(getattr(row, field), getattr(row, field)))
            pairs = format_names([f"{old!r} as {new!r}" for old, new in new_names.items()])
            warn("spellings-merged", f"{examples.plan.title}: reading {pairs}.", advice)

    if examples.settings.keep_case:
        return
    rows = list(examples)
    if examples.plan.typed_labels:
        for field in ("label", "domain"):
            variants = labels.case_variants(getattr(row, field) for row in rows)
            rename(rows, field, variants, "--keep-case would keep them apart.")
    if not examples.plan.class_order:
        tests = [row for row in rows if row.split != "train"]
        trained = {row.label for row in rows if row.split == "train"}
        new_names = labels.respellings(trained, {row.label for row in tests})
        rename(tests, "label", new_names, "That is how the training split spells them.")
