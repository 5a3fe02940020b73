"""Infers which tables of a file are splits, and what each of their columns holds."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store._util.text import format_count, format_names
from stream_store.prepare.sources.base import Content
from stream_store.prepare.user_data.infer import table_labels
from stream_store.prepare.user_data.infer.column_names import (
    ROW_NUMBER_NAMES,
    column_at,
    column_option,
    count_roles,
    find_column,
    find_named_columns,
    find_split_column,
    matching_columns,
)
from stream_store.prepare.user_data.infer.dialect import has_header
from stream_store.prepare.user_data.infer.draft import PlanDraft, flag
from stream_store.prepare.user_data.labels import is_missing, label_text
from stream_store.prepare.user_data.plan import FeatureColumn, Side, TablePlan
from stream_store.prepare.user_data.readers.table_rows import parse_number
from stream_store.prepare.user_data.table import ABSENT, SAMPLE_ROWS, Table, normalise_name

COLUMN_OPTIONS = {f"{role}_column" for role in ("label", "domain", "time", "group", "split")}
# A cell such as "1,234.5", "12%", "$3" or "70 kg" is a number in an unusable form, and not a word.
_DECORATED_NUMBER = re.compile(r"[-+$€£]* ?\d[\d.,' \xa0]*([%€]|(?<= )\w{1,3})?")
_MAX_SCALE_VALUES = 10


def plan_tables(
    tables: list[Table], split: Side | None, draft: PlanDraft, training_names: set[str]
) -> tuple[TablePlan, ...]:
    """Plans the sheets, lists or splits of one file or dataset.

    `split` is the split of the whole file, if it has one. `training_names` holds the normalised
    column names of the training tables in other files.
    """
    subset, names = draft.settings.subset, [table.name for table in tables]
    splits = {} if split or len(tables) == 1 else draft.splits_among(names)
    chosen: dict[str, Side | None] = {name: Side(side) for name, side in splits.items()}
    if subset in names or (len(tables) > 1 and "train" not in splits.values()):
        usable = [table.name for table in tables if count_roles(table.header, draft.settings) == 2]
        if subset not in names and (subset or len(usable) != 1):
            problem = f"{unknown_choice('part', subset, names)} " if subset else ""
            raise StreamStoreError(
                f"{draft.title} has the parts {format_names(names)}, and none is named as a "
                f"training split. {problem}Choose one with --subset, or several with "
                "--split-names train=NAME,test=NAME."
            )
        chosen = {subset or usable[0]: split}
        draft.applied.add("subset")
        draft.state(subset=subset or usable[0])
    elif len(tables) == 1:
        chosen = {names[0]: split}
    else:
        draft.split_source = "the names of its parts"
    if unused := [name for name in names if name not in chosen]:
        draft.left_out.append(f"the parts {format_names(unused)}")
    for table in tables:
        if chosen.get(table.name) == "train":
            training_names = training_names | set(map(normalise_name, table.header))
    plans = [
        _plan_table(t, chosen[t.name], draft, training_names) for t in tables if t.name in chosen
    ]
    return tuple(filter(None, plans))


def find_chosen_roles(table: Table, draft: PlanDraft) -> dict[str, int]:
    """Returns the domain, time and group columns that the user has named."""
    chosen = {role: draft.settings.columns(role) for role in ("domain", "time", "group")}
    return {role: find_column(table, role, names[0]) for role, names in chosen.items() if names}


def find_label_column(
    table: Table, taken: Sequence[int], draft: PlanDraft
) -> tuple[Table, list[int]]:
    """Returns the table with one label column, and the columns that the label is made from.

    The label column is the last of those. It is added to the table if the labels are one-hot.
    """
    if one_hot := table_labels.find_one_hot_columns(table, taken, draft):
        draft.state(label_column=[column_option(table, index) for index in one_hot])
        return table_labels.with_one_hot_labels(table, one_hot), [*one_hot, len(table.header)]
    chosen = next(iter(draft.settings.columns("label")), None)
    label = find_column(table, "label", chosen)
    option = column_option(table, label)
    draft.state(label_column=option)
    rivals = [
        column_option(table, index)
        for index, name in enumerate(table.header)
        if index not in (label, *taken) and normalise_name(name) not in (*ROW_NUMBER_NAMES, "split")
    ]
    if not chosen and rivals and normalise_name(table.header[label]) != "label":
        other = f"--label-column with one of {format_names(rivals)}"
        draft.guess(
            "label-column", f"{option!r} is the label", [flag("label-column", option), other]
        )
    return table, [label]


def record_unused_columns(table: Table, used: Sequence[int], draft: PlanDraft) -> None:
    """Adds the columns that are not `used` to the plan's list, except for empty, unnamed ones."""
    for index, name in enumerate(table.header):
        if index not in used and (name.strip() or any(table.cells(index))):
            draft.unused_columns.append(name if name.strip() else f"{index + 1} (unnamed)")


def _plan_table(
    table: Table, split: Side | None, draft: PlanDraft, training_names: set[str]
) -> TablePlan | None:
    settings = draft.settings
    draft.applied |= COLUMN_OPTIONS | (
        {"drop_column", "missing"} if draft.numeric else {"text_column"}
    )
    has_label_file = settings.label_files not in (None, ("none",))
    if table.first_row or settings.header:
        draft.applied.add("header")
    if has_label_file:
        draft.applied.add("label_files")
        table = table_labels.with_parallel_labels(table, split, draft)
    elif table.first_row:
        is_header = has_header(table, settings)
        draft.state(header=is_header)
        table = table if is_header else table.without_header()
    roles = find_chosen_roles(table, draft)
    may_lack_labels = split not in (None, "train") and not has_label_file
    if may_lack_labels and _has_no_labels(table, draft, training_names):
        draft.left_out.append(f"the {split} split, {table.where}, which has no labels")
        return None
    content, items = _find_items(table, list(roles.values()), draft)
    labels = [len(table.header) - 1]
    if not has_label_file:
        table, labels = find_label_column(table, [*items, *roles.values()], draft)
    roles = {"label": labels[-1]} | roles
    _check_distinct_roles(table, items, roles)
    used = [*items, *labels, *roles.values()]
    if (column := find_split_column(table, settings, used)) is not None:
        used.append(column)
        if not split or settings.split_column:
            roles["split"] = column
            draft.split_values |= {str(c) for c in table.cells(column, None) if c is not None}
            draft.split_source = f"the column {table.header[column]!r}"
    draft.state(split_column=column_option(table, roles["split"]) if "split" in roles else None)
    if content == "features":
        items = plan_features(table, used, draft)
    else:
        noun = {"texts": "texts", "images": "images", "audio": "clips"}[content]
        names = " and ".join(repr(table.header[index]) for index in items)
        draft.read_as.append(f"{noun} in the {'columns' if len(items) > 1 else 'column'} {names}")
    for role, index in roles.items():
        if role != "label" or not has_label_file:
            draft.read_as.append(f"{role}s in the column {table.header[index]!r}")
    record_unused_columns(table, [*items, *labels, *roles.values()], draft)
    draft.left_out += table.left_out
    draft.typed_labels = roles["label"] not in table.categories
    draft.class_order += table.categories.get(roles["label"], [])
    return TablePlan(table, content, tuple(items), roles, split)


def _check_distinct_roles(table: Table, items: list[int], roles: dict[str, int]) -> None:
    label = roles["label"]
    for role, others in (("label", items), ("time", [*items, label]), ("group", [label])):
        if roles.get(role) in others:
            other = "label" if role != "label" and roles[role] == label else "text"
            name = table.header[roles[role]]
            raise StreamStoreError(f"{table.where}: {name!r} cannot be both {other} and {role}.")


def _has_no_labels(table: Table, draft: PlanDraft, training_names: set[str]) -> bool:
    """Returns whether the label column is absent or empty, as in many public test splits."""
    chosen = next(iter(draft.settings.columns("label")), None)
    if column_at(table, chosen) is not None:
        return False
    if columns := matching_columns(table.header, "label", chosen):
        return columns[0] in table.categories and not any(table.cells(columns[0], None))
    # A column that training lacks may hold the labels under another name. A table with all the
    # training columns has one-hot labels.
    names = set(map(normalise_name, table.header)) - set(ROW_NUMBER_NAMES)
    return len(names) == 1 or names < training_names - set(ROW_NUMBER_NAMES)


def _find_items(table: Table, taken: list[int], draft: PlanDraft) -> tuple[Content, list[int]]:
    """Returns what the examples are, and their columns. Features are found later."""
    if draft.numeric:
        return "features", []
    chosen = draft.settings.columns("text")
    has_text = chosen or matching_columns(table.header, "text")
    by_content = {content: index for index, content in reversed(table.media.items())}
    if by_content and not chosen:
        reads = draft.encoder_reads() if len(by_content) > 1 or has_text else ()
        if "audio" in by_content and "images" not in by_content:
            if not reads or "audio" in reads:
                return "audio", [by_content["audio"]]
        elif tuple(reads) == ("audio",) and "audio" in by_content:
            return "audio", [by_content["audio"]]
        else:
            return "images", [by_content["images"]]
    if not has_text:
        label = next(iter(draft.settings.columns("label")), None)
        taken = [*taken, *matching_columns(table.header, "label", label)]
        others = [index for index in range(len(table.header)) if index not in taken]
        if others and all(_looks_numeric(table, index) for index in others[:20]):
            raise StreamStoreError(
                f"{table.where}: this table holds numbers, and no text. Pass --encoder raw to take "
                "its columns as features. If they are the numbers of images, give their folder."
            )
    try:
        columns = [find_column(table, "text", name) for name in chosen or [None]]
    except StreamStoreError as error:
        hint = "" if has_text else " To take its columns as features, pass --encoder raw."
        raise StreamStoreError(f"{error}{hint}") from None
    draft.state(text_column=column_option(table, columns[0]))
    return "texts", columns


def _looks_numeric(table: Table, column: int) -> bool:
    cells = [cell for cell in table.cells(column, 20) if cell not in ("", None)]
    if normalise_name(table.header[column]) in ("split", "domain"):
        return True
    return all(isinstance(c, list) or re.fullmatch(r"[\d\s.,eE+-]+", str(c)) for c in cells)


def plan_features(table: Table, used: list[int], draft: PlanDraft) -> list[int]:
    """Returns the feature columns. `used` holds the columns that have another role."""
    if not (draft.is_addition and draft.feature_columns):
        return _find_features(table, used, draft)
    names = [column.name for column in draft.feature_columns]
    is_headerless = not table.first_row and table.header == table.without_header().header
    if not is_headerless and not all(map(str.isdecimal, names)):
        draft.read_as.append("the columns that the classifier was trained on")
        return find_named_columns(table, names)
    # Without real names, a further column could be anywhere, and would shift all the others.
    others = [*used, *_dropped_columns(table, draft)]
    columns = [index for index in range(len(table.header)) if index not in others]
    if len(columns) != len(names):
        raise StreamStoreError(
            f"{table.where}: it has {len(columns)} columns of features, but the classifier takes "
            f"{len(names)}. Leave any others out with --drop-column."
        )
    found = [table.header[index].strip() for index in columns]
    numbers = [int(name) for name in found if name.isdecimal()]
    if not is_headerless and set(found) == set(names):
        columns = find_named_columns(table, names)
    elif "" in found or numbers != sorted(numbers):
        raise StreamStoreError(
            f"{table.where}: its columns are {format_names(list(map(repr, found)))}, so it seems "
            "to have an index column or another order. Save only the features, in their order."
        )
    draft.read_as.append("columns in the order that the classifier was trained on")
    return columns


def _dropped_columns(table: Table, draft: PlanDraft) -> list[int]:
    dropped = []
    for given in draft.settings.columns("drop"):
        names = [given] if matching_columns(table.header, "drop", given) else given.split(",")
        dropped += [find_column(table, "drop", name.strip()) for name in names]
    return dropped


def _find_features(table: Table, used: list[int], draft: PlanDraft) -> list[int]:
    """Returns the feature columns in the order that the first table has them."""
    dropped = _dropped_columns(table, draft)
    if needed := [table.header[index] for index in dropped if index in used]:
        raise StreamStoreError(
            f"{table.where}: {needed[0]!r} is the label or has another role, so it is not a "
            "feature anyway. Take it out of --drop-column."
        )
    columns: list[int] = []
    for index, name in enumerate(map(normalise_name, table.header)):
        if index in (*used, *dropped):
            continue
        if name == "domain":
            option = column_option(table, index)
            flags = [flag("drop-column", option), flag("domain-column", option)]
            draft.guess("domain-column", f"{option!r} is neither a feature nor wanted", flags)
        # A row number would reveal the order of the rows, and a domain must stay hidden.
        (dropped if name in (*ROW_NUMBER_NAMES, "domain") else columns).append(index)
    draft.state(drop_column=[column_option(table, index) for index in dropped])
    if not draft.feature_columns:
        draft.feature_columns = [_feature_column(table, index) for index in columns]
        for kind, is_numeric in (("numbers", True), ("words, made one-hot", False)):
            if names := [c.name for c in draft.feature_columns if c.is_numeric == is_numeric]:
                count = format_count(len(names), "column", "columns")
                draft.read_as.append(f"{count} of {kind} ({format_names(names)})")
    expected = [normalise_name(column.name) for column in draft.feature_columns]
    names = [normalise_name(table.header[index]) for index in columns]
    if not columns:
        raise StreamStoreError(f"{table.where}: no column is left to be a feature.")
    if differing := (Counter(names) - Counter(expected)) | (Counter(expected) - Counter(names)):
        raise StreamStoreError(
            f"{table.where}: its columns are not those of other splits. Only one of them has "
            f"{format_names(differing)}."
        )
    if names != expected and len(set(names)) < len(names):
        raise StreamStoreError(
            f"{table.where}: its columns are in another order than those of other splits, and "
            "some have the same name. Rename them, or use one order."
        )
    return columns if names == expected else [columns[names.index(name)] for name in expected]


def _feature_column(table: Table, index: int) -> FeatureColumn:
    """Decides whether a column holds numbers or words.

    It holds numbers if at least half of its first distinct values look like numbers. The exception
    is a scale of a few values, such as 0, 1, 2 and "3+", in which a word repeats.
    """
    name = table.header[index]
    if index in table.categories:
        return FeatureColumn(name, 0, tuple(map(label_text, table.categories[index])))
    filled = (c for c in table.cells(index, None) if c is not ABSENT and not is_missing(c))
    cells = list(itertools.islice(filled, SAMPLE_ROWS))
    if cells and isinstance(cells[0], list):
        return FeatureColumn(name, len(cells[0]))
    counts = Counter(map(str, cells))
    words = [
        v for v in counts if parse_number(v, ";") is None and not _DECORATED_NUMBER.fullmatch(v)
    ]
    if 2 * len(words) > len(counts):
        return FeatureColumn(name, 0)
    if words:
        counts.update(map(str, filled))
    is_scale = len(counts) <= _MAX_SCALE_VALUES and any(counts[value] > 1 for value in words)
    return FeatureColumn(name, 0 if is_scale else 1)
