"""Rows from tables of any format: which tables are splits, and what their columns hold."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store._util.text import format_names
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.audio import AudioFile
from stream_store.prepare.sources.images import ImageFile
from stream_store.prepare.user_data import delimited, documents, huggingface, sheets
from stream_store.prepare.user_data.collection import Collection, Side
from stream_store.prepare.user_data.labels import label_text
from stream_store.prepare.user_data.table import (
    MISSING,
    Table,
    find_column,
    matches,
    one_hot_as_labels,
    plain,
    position,
    roles_found,
    settle_header,
    split_column,
)
from stream_store.prepare.user_data.tree import File

READERS: dict[str, Callable[[File, DatasetSettings], list[Table]]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), delimited.read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), documents.read_json),
    **dict.fromkeys((".xlsx", ".xlsm"), sheets.read_workbook),
    ".parquet": huggingface.read_parquet,
}
_THOUSANDS = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")
_ROW_NUMBERS = ("", "id", "idx", "index", "unnamed:0", "rowid", "row", "level0", "indexlevel0")


def add_tables(tables: list[Table], collection: Collection, split: Side | None = None) -> None:
    """The sheets, lists or splits of one file or dataset."""
    settings, names = collection.settings, [table.name for table in tables]
    splits = {} if split or len(tables) == 1 else collection.splits_among(names)
    chosen: dict[str, Side | None] = {name: Side(side) for name, side in splits.items()}
    if settings.subset in names or (len(tables) > 1 and "train" not in splits.values()):
        usable = [table.name for table in tables if roles_found(table.headings, settings) == 2]
        if settings.subset not in names and (settings.subset or len(usable) != 1):
            problem = unknown_choice("part", settings.subset, names) if settings.subset else ""
            raise StreamStoreError(
                f"{collection.title} has the parts {format_names(names)}, and none is a training "
                f"split. {problem}Choose one with --subset, or several with --split-names "
                "train=NAME,test=NAME."
            )
        chosen = {settings.subset or usable[0]: split}
    elif len(tables) == 1:
        chosen = {names[0]: split}
    else:
        collection.split_from = "the names of its parts"
    if unused := [name for name in names if name not in chosen]:
        collection.left_out.append(f"the parts {format_names(unused)}")
    collection.headings |= training_headings(t for t in tables if chosen.get(t.name) == "train")
    for table in tables:
        if table.name in chosen:
            _add_table(settle_header(table, settings), collection, chosen[table.name])


def training_headings(tables: Iterable[Table]) -> set[str]:
    """For telling a test table that lacks the labels from one that names them otherwise."""
    return {plain(heading) for table in tables for heading in table.headings}


def _add_table(table: Table, collection: Collection, split: Side | None) -> None:
    settings = collection.settings
    table = table if collection.numeric else one_hot_as_labels(table, settings)
    headings = table.headings
    if split not in (None, "train") and _has_no_labels(table, collection):
        collection.left_out.append(f"the {split} split, {table.where}, which has no labels")
        return
    item = None if collection.numeric else _item_column(table, collection)
    label = find_column(table, "label", settings.label_column)
    domain = (
        find_column(table, "domain", settings.domain_column) if settings.domain_column else None
    )
    time = find_column(table, "time", settings.time_column) if settings.time_column else None
    if time in (item, label) and time is not None:
        raise StreamStoreError(f"{table.where}: {headings[time]!r} cannot be the times as well.")
    if item == label:
        raise StreamStoreError(f"{table.where}: {headings[label]!r} cannot be both text and label.")
    side = split_column(table, settings, [c for c in (item, label, domain, time) if c is not None])
    roles = {"label": label, "domain": domain, "time": time, "split": None if split else side}
    if item is None:
        numbers = _feature_columns(table, collection, [label, domain, time, side])
        names = format_names([headings[column] for column in numbers])
        collection.read_as.append(f"{len(numbers):,} columns of numbers ({names})")
    else:
        kind = "image" if item in table.images else "clip" if item in table.clips else "text"
        numbers, roles = [], {kind: item} | roles
    used = {role: column for role, column in roles.items() if column is not None}
    collection.read_as += [f"{role}s in the column {headings[c]!r}" for role, c in used.items()]
    collection.left_out += table.remarks
    if "split" in used:
        collection.split_from = f"the column {headings[used['split']]!r}"
    collection.typed = label not in table.classes
    collection.class_order = [*dict.fromkeys(collection.class_order + table.classes.get(label, []))]

    needed = max([*used.values(), *numbers])
    named = max([needed, *(index for index, heading in enumerate(headings) if heading.strip())])
    for where, cells in table.records():
        if isinstance(cells, str):
            collection.refuse(where, cells)
        elif len(cells) <= needed or any(str(cell).strip() for cell in cells[named + 1 :]):
            hint = f" (a text that holds {table.delimiter!r} or a line break needs quotes)"
            reason = f"it has {len(cells)} cells under {len(headings)} headings"
            collection.refuse(where, reason + hint if table.delimiter else reason)
        elif absent := [c for r, c in used.items() if r != "label" and cells[c] is MISSING]:
            collection.refuse(where, f"it has no {headings[absent[0]]!r}")
        else:
            own = split or (None if side is None else cells[side])
            labels = cells[label], own, *(None if c is None else cells[c] for c in (domain, time))
            if item is None:
                _add_numbers(collection, where, [cells[c] for c in numbers], table, labels)
            elif item in table.images or item in table.clips:
                file_type = ImageFile if item in table.images else AudioFile
                collection.add_file(file_type(where, cast(Any, cells[item])), *labels)
            else:
                collection.add_text(where, cells[item], *labels)


def _has_no_labels(table: Table, collection: Collection) -> bool:
    """As many public test splits have not. Their label column is absent, or empty."""
    chosen = collection.settings.label_column
    found = matches(table.headings, "label", chosen)
    if position(table, chosen) is not None:
        return False
    if found:
        return found[0] in table.classes and not any(table.sample(found[0], None))
    # A column that training lacks may hold the labels under another name.
    others = {plain(heading) for heading in table.headings} - set(_ROW_NUMBERS)
    return len(others) == 1 or others <= collection.headings


def _item_column(table: Table, collection: Collection) -> int:
    settings = collection.settings
    if table.images and not settings.text_column:
        return table.images[0]
    has_text = settings.text_column or matches(table.headings, "text", None)
    if table.clips and not settings.text_column and (collection.wants_audio or not has_text):
        return table.clips[0]
    labels = matches(table.headings, "label", settings.label_column)
    taken = [
        *labels,
        *(matches(table.headings, "time", settings.time_column) if settings.time_column else ()),
    ]
    others = [index for index in range(len(table.headings)) if index not in taken]
    unnamed = not settings.text_column and not matches(table.headings, "text", None)
    if unnamed and others and all(_is_numeric(table, index) for index in others[:20]):
        raise StreamStoreError(
            f"{table.where}: this table holds numbers, and no text. Pass --encoder raw to take "
            "its columns as features. If they are the numbers of images, give their folder."
        )
    return find_column(table, "text", settings.text_column)


def _is_numeric(table: Table, column: int) -> bool:
    cells = [cell for cell in table.sample(column, 20) if cell not in ("", None)]
    if plain(table.headings[column]) in ("split", "domain"):
        return True
    return all(isinstance(c, list) or re.fullmatch(r"[\d\s.,eE+-]+", str(c)) for c in cells)


def _feature_columns(table: Table, collection: Collection, taken: list[int | None]) -> list[int]:
    """All the others but a row number, which would give the order of the rows away."""
    free = [index for index in range(len(table.headings)) if index not in taken]
    counters = [index for index in free if plain(table.headings[index]) in _ROW_NUMBERS]
    if counters:
        listed = format_names([repr(table.headings[index]) for index in counters])
        collection.left_out.append(f"the column {listed}, which numbers the rows")
    columns = [index for index in free if index not in counters]
    names = [plain(table.headings[index]) for index in columns]
    collection.feature_names = collection.feature_names or names
    if not columns or Counter(names) != Counter(collection.feature_names):
        raise StreamStoreError(f"{table.where}: it has no features, or not those of other splits.")
    if names == collection.feature_names:
        return columns
    return [columns[names.index(name)] for name in collection.feature_names]


def _add_numbers(
    collection: Collection, where: str, cells: list[Any], table: Table, labels: Sequence[Any]
) -> None:
    values: list[float] = []
    if table.delimiter == ";" and any("," in cell for cell in cells):
        for cell in filter(_THOUSANDS.fullmatch, cells):
            reason = f"beside decimal commas, the point in {cell!r} may mark thousands"
            return collection.refuse(where, reason, "Save numbers with no such separator")
    for cell in cells:
        # Where semicolons part the cells, a comma is the decimal mark. Elsewhere 1,234 is unclear.
        if isinstance(cell, str) and (table.delimiter == ";" or not re.search(r",\d{3}\b", cell)):
            cell = cell.replace(",", ".")
        try:
            values += map(float, cell) if isinstance(cell, list) else [float(cell)]
        except (TypeError, ValueError):
            reason = f"its cell {label_text(cell)[:40]!r} is not a number"
            dated = (
                re.search(r"\d[-/.:]\d+[-/.:]\d", str(cell)) and not collection.settings.time_column
            )
            return collection.refuse(
                where, reason, "Name its column with --time-column" if dated else "Mend it"
            )
    with np.errstate(over="ignore"):
        features = np.array(values, np.float32)
    collection.add_features(where, features, lambda: features, *labels)
