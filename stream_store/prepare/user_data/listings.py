"""Labels, splits and domains from tables or lists beside the images."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from stream_store._util.errors import StreamStoreError
from stream_store._util.split_names import split_in_name, split_of_name, words_of
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.user_data import delimited
from stream_store.prepare.user_data.collection import Collection, Side
from stream_store.prepare.user_data.image_index import ImageIndex
from stream_store.prepare.user_data.labels import label_text
from stream_store.prepare.user_data.media import MEDIA_NAME
from stream_store.prepare.user_data.table import (
    MISSING,
    Record,
    Table,
    find_column,
    matches,
    one_hot_as_labels,
    plain,
    split_column,
)
from stream_store.prepare.user_data.tables import READERS
from stream_store.prepare.user_data.tree import File

_LISTS = (".txt", ".lst", ".list")
_ROW_ID = r"(?:[\d-]+|[\da-f-]{12,})"  # a number or a UUID, before the path
# These name images too, but what they say of them is no label.
_NOT_LABELS = re.compile(r"(?i)submission|predict|box|landmark|attr|partition|caption|readme")
_SAYS_LABELS = re.compile(r"(?i)meta|label|annot|truth|class|^gt\b|train|test|val|split")
_IMAGE_HEADING = re.compile(
    r"(?!.*(label|class|categ)).*(image|img|file|photo|audio|clip|wav|name|path|id)(s|code)?"
)


class Entry(NamedTuple):
    """What a row of a listing says of its image."""

    where: str
    label: Any = None
    split: Any = None
    domain: Any = None
    time: Any = None


@dataclass
class Listings:
    """All that a dataset's tables and lists say."""

    entries: dict[File, Entry] = field(default_factory=dict)
    files: list[File] = field(default_factory=list)
    trusted: bool = True  # every label is from a table that is named or headed as holding labels
    problem: str = ""  # why a listing gave no labels


def read_listings(others: list[File], index: ImageIndex, collection: Collection) -> Listings:
    """From the files that `label_files` names, or else from those that plainly list the images."""
    settings, found = collection.settings, Listings()
    chosen = _chosen(others, settings)
    by_split = {split_in_name(file.stem) for file in others}
    for file in others if chosen is None else chosen:
        both = "trainval" in words_of(file.stem)
        if chosen is None and (not _may_list(file) or (both and "train" in by_split)):
            continue
        try:
            entries = list(_entries(file, others, index, collection, found))
        except _Unreadable as error:
            if chosen is None and not re.search("(?i)metadata|label", file.stem):
                continue
            raise StreamStoreError(str(error)) from None
        if not entries and chosen is not None:
            raise StreamStoreError(f"{file.where} names none of the images in {collection.title}.")
        found.files += [file] if entries else []
        for image, entry in entries:
            found.entries[image] = _merged(image, found.entries.get(image), entry)
    return found


class _Unreadable(Exception):
    """A file that is no table, and so probably no listing."""


def _chosen(others: list[File], settings: DatasetSettings) -> list[File] | None:
    if settings.label_files is None:
        return None
    files = []
    for pattern in (each for each in settings.label_files if each != "none"):
        inside = [file for file in others if str(file) == pattern or file.matches(pattern)]
        if not inside and not Path(pattern).expanduser().is_file():
            raise StreamStoreError(f"there is no label file {pattern}, in the dataset or here.")
        files += inside or [File.at(Path(pattern).expanduser())]
    return files


def _may_list(file: File) -> bool:
    if _NOT_LABELS.search(file.stem) or file.suffix not in (*READERS, *_LISTS):
        return False
    return file.suffix not in (*_LISTS, ".json") or bool(_SAYS_LABELS.search(file.stem))


def _entries(
    file: File, others: list[File], index: ImageIndex, collection: Collection, found: Listings
) -> Iterator[tuple[File, Entry]]:
    settings = collection.settings
    try:
        tables = _tables(file, others, settings)
    except StreamStoreError as error:
        raise _Unreadable(str(error)) from None
    for table in tables:
        if table.first_row and any(index.knows(str(cell)) for cell in table.first_row[1]):
            table = table.without_header()
        if (image := _image_column(table, index)) is None:
            continue
        table = one_hot_as_labels(table, settings)
        columns = _columns(table, image, settings, found)
        if columns["label"] is not None:
            headed = table.headings[image] != str(image + 1) and _SAYS_LABELS.search(file.stem)
            found.trusted &= bool(headed or settings.label_files or settings.label_column)
        stem = "train" if "trainval" in words_of(file.stem) else file.stem
        side = _side(table.name, collection) or _side(stem, collection)
        for where, cells in table.records():
            needed = max(column for column in (image, *columns.values()) if column is not None)
            if isinstance(cells, str) or len(cells) <= needed:
                collection.refuse(where, cells if isinstance(cells, str) else "it lacks a cell")
                continue
            said = {role: cells[c] for role, c in columns.items() if c is not None}
            said = {role: value for role, value in said.items() if value is not MISSING}
            entry = Entry(
                where,
                said.get("label"),
                said.get("split", side),
                said.get("domain"),
                said.get("time"),
            )
            try:
                name = str(cells[image])
                for each in index.inside(name) or [index.find(name, file, entry.split)]:
                    yield each, entry
            except LookupError as error:
                collection.refuse(where, str(error))


def _side(name: str, collection: Collection) -> str | None:
    """The split that a listing's name gives its rows. It stays a name if another was chosen."""
    chosen = collection.splits_among([name]).get(name)
    split = chosen or split_in_name(name)
    if split and not chosen and split in (collection.settings.split_names or {}):
        return name
    if split:
        collection.spelt[name] = split
    return split and Side(split)


def _tables(file: File, others: list[File], settings: DatasetSettings) -> list[Table]:
    if file.suffix in READERS and file.suffix not in _LISTS:
        return READERS[file.suffix](file, settings)
    rows = list(_listed(file, settings))
    beside = (f for f in others if f.parts == (*file.parts[:-1], "images.txt"))
    if file.stem == "train_test_split" and (images := next(beside, None)):
        # CUB's and NABirds' way: one list numbers the images, and this marks training ones with 1.
        paths = {cells[0]: " ".join(cells[1:]) for _, cells in _listed(images, settings)}
        sides = {"1": "train", "0": "test"}
        rows = [(at, [paths.get(c[0], c[0]), sides.get(c[-1], c[-1])]) for at, c in rows]
    if not rows:
        return []
    return [Table(rows[0][0], list(rows[0][1]), rows[1:].__iter__, first_row=rows[0])]


def _listed(file: File, settings: DatasetSettings) -> Iterator[Record]:
    """Lines such as `photos/a cat.jpg 3`, in which both the path and the label may have spaces."""
    text = enumerate((line.strip() for line in delimited.lines(file, settings)), 1)
    lines = [(number, line) for number, line in text if line and not line.startswith("#")]
    delimiter = next((d for d in "\t,;" if lines and all(d in line for _, line in lines)), None)
    rows = []
    for _, line in lines:
        path = re.match(rf"(?!{_ROW_ID} \S+/)(.{{1,4096}}?\.\w{{3,4}})\s+(?=\S)", line)
        if delimiter or not path or not MEDIA_NAME.search(path[1]):
            whole = (
                not delimiter and MEDIA_NAME.search(line) and not re.match(rf"{_ROW_ID}\s", line)
            )
            rows.append([line] if whole else [cell.strip() for cell in line.split(delimiter)])
        else:
            rows.append([path[1], *line[path.end() :].split()])
    if not delimiter and len({len(cells) for cells in rows}) > 1:
        rows = [[cells[0], " ".join(cells[1:])] for cells in rows]
    return ((f"{file.where}, line {n}", cells) for (n, _), cells in zip(lines, rows, strict=True))


def _image_column(table: Table, index: ImageIndex) -> int | None:
    """The column that names the images. A bare number counts only under a heading that says so."""
    best, most = None, 0.0
    for column, heading in enumerate(table.headings[:50]):
        cells = [str(cell) for cell in table.sample(column)]
        likely = heading == "1" or (plain(heading) and _IMAGE_HEADING.fullmatch(plain(heading)))
        names = [cell for cell in cells if likely or MEDIA_NAME.search(cell.strip())]
        score = len({name for name in names if index.knows(name)})
        if "mask" in heading.lower() or 10 * score < len(cells):
            continue
        if score + 0.5 * any(map(MEDIA_NAME.search, names)) > most:
            best, most = column, score + 0.5 * any(map(MEDIA_NAME.search, names))
    return best


def _columns(
    table: Table, image: int, settings: DatasetSettings, found: Listings
) -> dict[str, int | None]:
    headless = table.headings[image] == str(image + 1)
    others = [column for column in range(len(table.headings)) if column != image]
    split = split_column(table, settings, [image])
    if headless and split is None:
        split = next((c for c in others if _are_splits(list(table.sample(c, None)))), None)
    others = [column for column in others if column != split]
    domain = next(iter(matches(table.headings, "domain", None)), None)
    if settings.domain_column:
        domain = find_column(table, "domain", settings.domain_column)
    time = find_column(table, "time", settings.time_column) if settings.time_column else None
    others = [column for column in others if column != time]
    label = None
    try:
        with_box = len(others) == 5 and not str(next(table.sample(others[0]))).isdecimal()
        if headless and not settings.label_column and (len(others) == 1 or with_box):
            label = others[0]
        elif others:
            label = find_column(table, "label", settings.label_column)
    except StreamStoreError as error:
        found.problem = str(error)
    return {"label": label, "split": split, "domain": domain, "time": time}


def _are_splits(cells: list[Any]) -> bool:
    return bool(cells) and all(map(split_of_name, cells))


def _merged(image: File, old: Entry | None, new: Entry) -> Entry:
    """Several listings may each say something of an image, but not different things."""
    if old is None:
        return new
    values = []
    for what, ours, theirs in zip(Entry._fields[1:], old[1:], new[1:], strict=True):
        spellings = {_spelling(value, what) for value in (ours, theirs)} - {""}
        if len(spellings) > 1:
            raise StreamStoreError(
                f"{image} has the {what} {ours!r} in {old.where}, and {theirs!r} in {new.where}. "
                "An image may have one. Choose the files to read with --label-file, or pass "
                "--label-file none."
            )
        values.append(ours if _spelling(ours, what) else theirs)
    where = old.where if values == list(old[1:]) else f"{old.where} or {new.where}"
    return Entry(where, *values)


def _spelling(value: Any, what: str) -> str:
    text = label_text(value) if not isinstance(value, list) else str(value)
    return (split_of_name(text) or text) if what == "split" else text
