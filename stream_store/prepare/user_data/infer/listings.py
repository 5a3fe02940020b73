"""Reads the tables and lists that give labels, splits and other annotations for media files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.split_names import split_in_name, split_of_name, words_of
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.user_data.files import MEDIA_NAME, File
from stream_store.prepare.user_data.infer import tables
from stream_store.prepare.user_data.infer.column_names import (
    column_option,
    find_split_column,
    matching_columns,
)
from stream_store.prepare.user_data.infer.dialect import TABLE_SUFFIXES, open_tables
from stream_store.prepare.user_data.infer.draft import PlanDraft
from stream_store.prepare.user_data.infer.file_index import FileIndex
from stream_store.prepare.user_data.labels import label_text
from stream_store.prepare.user_data.plan import Annotation, Side
from stream_store.prepare.user_data.table import (
    ABSENT,
    UNCOMPUTED,
    Record,
    Table,
    normalise_name,
)

_LISTS = (".txt", ".lst", ".list")
_ROW_ID = r"(?:[\d-]+|[\da-f-]{12,})"  # A number or a UUID may come before the path.
# Files with these names list images too, but give no labels.
_NOT_LABELS = re.compile(r"(?i)submission|predict|box|landmark|attr|partition|caption|readme")
_SAYS_LABELS = re.compile(r"(?i)meta|label|annot|truth|class|^gt\b|train|test|val|split")
_PATH_COLUMN = re.compile(
    r"(?!.*(label|class|categ)).*(image|img|file|photo|audio|clip|wav|name|path|id)(s|code)?"
)


@dataclass
class Listings:
    """Everything that a dataset's tables and lists say about its files.

    Attributes:
        entries: The annotation of each listed file.
        locations: The rows that each annotation comes from.
        files: The tables and lists that were used.
        trusted: Whether every label is from a table that has a header and is named for labels.
        problem: Why a listing gave no labels.
    """

    entries: dict[File, Annotation] = field(default_factory=dict)
    locations: dict[File, str] = field(default_factory=dict)
    files: list[File] = field(default_factory=list)
    trusted: bool = True
    problem: str = ""

    def add(self, item: File, where: str, new: Annotation) -> None:
        """Merges one row. Several listings may describe a file, but they must not disagree."""
        old, values = self.entries.get(item, Annotation()), []
        for role, first, second in zip(Annotation._fields, old, new, strict=True):
            if len({_spelling(first, role), _spelling(second, role)} - {""}) > 1:
                raise StreamStoreError(
                    f"{item} has the {role} {first!r} in {self.locations[item]}, and {second!r} in "
                    f"{where}. It may have only one. Choose the files to read with --label-file, "
                    "or pass --label-file none."
                )
            values.append(first if _spelling(first, role) else second)
        self.entries[item] = Annotation(*values)
        self.locations[item] = (
            f"{self.locations[item]} or {where}" if old != Annotation() else where
        )


def read_listings(others: list[File], index: FileIndex, draft: PlanDraft) -> Listings:
    """Reads the files that `label_files` names, or else those that clearly are listings."""
    settings, listings = draft.settings, Listings()
    is_chosen = settings.label_files is not None
    has_train = any(split_in_name(file.stem) == "train" for file in others)
    for file in _chosen_files(others, settings) if is_chosen else filter(_may_list, others):
        if not is_chosen and has_train and "trainval" in words_of(file.stem):
            continue
        try:
            file_tables = _open_listing(file, others, settings)
        except StreamStoreError:
            if is_chosen or re.search("(?i)metadata|label", file.stem):
                raise
            continue  # It is not a table, and so probably not a listing.
        rows: list[tuple[File, str, Annotation]] = []
        try:
            for table in file_tables:
                rows += _read_table(table, file, index, draft, listings)
        except StreamStoreError as error:
            hint = (
                "" if is_chosen else " If that file is not a label file, choose with --label-file."
            )
            raise StreamStoreError(f"{error}{hint}") from None
        if not rows and is_chosen:
            raise StreamStoreError(
                f"{file.where}: cannot find a column whose cells are files in {draft.title}. They "
                "must be paths below that folder, such as cat/1.jpg, or file names."
            )
        listings.files += [file] if rows else []
        for row in rows:
            listings.add(*row)
    if listings.files:
        draft.applied |= {"header", *tables.COLUMN_OPTIONS}
    return listings


def _chosen_files(others: list[File], settings: DatasetSettings) -> list[File]:
    files = []
    for pattern in (each for each in settings.label_files or () if each != "none"):
        inside = [
            file for file in others if pattern in (str(file), file.where) or file.matches(pattern)
        ]
        if not inside and not Path(pattern).expanduser().is_file():
            raise StreamStoreError(f"there is no label file {pattern}, in the dataset or here.")
        files += inside or [File.at(Path(pattern).expanduser())]
    for file in files:
        if file.suffix in (".mat", ".pkl", ".npy", ".npz", ".pt"):
            raise StreamStoreError(f"cannot read {file.where} as a label file. Save it as a table.")
    return list(dict.fromkeys(files))


def _may_list(file: File) -> bool:
    if _NOT_LABELS.search(file.stem) or file.suffix not in (*TABLE_SUFFIXES, *_LISTS):
        return False
    return file.suffix not in (*_LISTS, ".json") or bool(_SAYS_LABELS.search(file.stem))


def _read_table(
    table: Table, file: File, index: FileIndex, draft: PlanDraft, listings: Listings
) -> Iterator[tuple[File, str, Annotation]]:
    """Yields each listed file with its row's location and annotation."""
    settings, is_header = draft.settings, draft.settings.header
    if table.first_row and is_header is None:
        is_header = not any(index.knows(str(cell)) for cell in table.first_row[1])
    if table.first_row and not is_header:
        table = table.without_header()
    path_column = _find_path_column(table, index, any_name=False)
    if path_column is None and settings.label_files:
        path_column = _find_path_column(table, index, any_name=True)
    if path_column is None:
        return
    table, roles = _find_roles(table, path_column, draft, listings)
    if "label" in roles:
        is_label_table = table.header[path_column] != str(path_column + 1) and _SAYS_LABELS.search(
            file.stem
        )
        listings.trusted &= bool(is_label_table or settings.label_files or settings.label_column)
    stem = "train" if "trainval" in words_of(file.stem) else file.stem
    side = _split_of_listing(table.name, draft) or _split_of_listing(stem, draft)
    used = [path_column, *roles.values()]
    for where, cells in table.records():
        if isinstance(cells, str) or len(cells) <= max(used):
            draft.reject(where, cells if isinstance(cells, str) else "it lacks a cell")
        elif any(cells[column] is UNCOMPUTED for column in used):
            draft.reject(where, "one of its formulas has no stored value")
        else:
            given = {role: cells[i] for role, i in roles.items() if cells[i] is not ABSENT}
            annotation, name = Annotation(**{"split": side} | given), str(cells[path_column])
            try:
                items = index.files_in_folder(name) or [index.find(name, file, annotation.split)]
            except LookupError as error:
                draft.reject(where, str(error))
            else:
                yield from ((item, where, annotation) for item in items)


def _split_of_listing(name: str, draft: PlanDraft) -> str | None:
    """Returns the split that a listing's name gives its rows, or the name if it is not used."""
    chosen = draft.splits_among([name]).get(name)
    split = chosen or split_in_name(name)
    if split and not chosen and split in draft.settings.names_by_split:
        return name
    if split:
        draft.listing_splits[name] = split
    return split and Side(split)


def _open_listing(file: File, others: list[File], settings: DatasetSettings) -> list[Table]:
    if file.suffix in TABLE_SUFFIXES and file.suffix not in _LISTS:
        return open_tables(file, settings)
    rows = list(_parse_list(file, settings))
    beside = (other for other in others if other.parts == (*file.parts[:-1], "images.txt"))
    if file.stem == "train_test_split" and (images := next(beside, None)):
        # In CUB and NABirds, one list numbers the images, and this one marks training ones with 1.
        paths = {cells[0]: " ".join(cells[1:]) for _, cells in _parse_list(images, settings)}
        sides = {"1": "train", "0": "test"}
        rows = [(where, [paths.get(c[0], c[0]), sides.get(c[-1], c[-1])]) for where, c in rows]
    if not rows:
        return []
    return [Table(rows[0][0], list(rows[0][1]), rows[1:].__iter__, first_row=rows[0])]


def _parse_list(file: File, settings: DatasetSettings) -> Iterator[Record]:
    """Parses lines such as `photos/a cat.jpg 3`, whose path and label may both contain spaces."""
    text = enumerate((line.strip() for line in file.lines(settings.encoding)), 1)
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


def _find_path_column(table: Table, index: FileIndex, any_name: bool) -> int | None:
    """Returns the column that names the most files.

    Unless `any_name` is set, a cell without a suffix counts only under a name such as `image_id`.
    """
    best, best_score = None, 0.0
    for column, name in enumerate(table.header[:50]):
        cells = [str(cell) for cell in table.cells(column)]
        is_likely = any_name or name == "1" or _PATH_COLUMN.fullmatch(normalise_name(name))
        paths = [cell for cell in cells if is_likely or MEDIA_NAME.search(cell.strip())]
        known = len({path for path in paths if index.knows(path)})
        score = known + 0.5 * any(map(MEDIA_NAME.search, paths))
        if "mask" not in name.lower() and 10 * known >= len(cells) and score > best_score:
            best, best_score = column, score
    return best


def _find_roles(
    table: Table, path_column: int, draft: PlanDraft, listings: Listings
) -> tuple[Table, dict[str, int]]:
    """Returns the table with one label column, if it has labels, and the column of each role."""
    settings, has_header = draft.settings, table.header[path_column] != str(path_column + 1)
    roles = tables.find_chosen_roles(table, draft)
    if "domain" not in roles and (domains := matching_columns(table.header, "domain")):
        roles["domain"] = domains[0]
    others = [index for index in range(len(table.header)) if index != path_column]
    split = find_split_column(table, settings, [path_column])
    if split is None and not has_header and not settings.split_column:
        all_splits = (
            i for i in others if set(map(bool, map(split_of_name, table.cells(i, None)))) == {True}
        )
        split = next(all_splits, None)
    roles |= {} if split is None else {"split": split}
    for role in ("domain", "split"):
        draft.state(
            **{f"{role}_column": column_option(table, roles[role]) if role in roles else None}
        )
    others = [
        index for index in others if index not in (split, roles.get("time"), roles.get("group"))
    ]
    labels = []
    # Tiny ImageNet's list has a label and the four numbers of a bounding box.
    has_box = len(others) == 5 and not str(next(table.cells(others[0]))).isdecimal()
    if not has_header and not settings.label_column and (len(others) == 1 or has_box):
        labels = others[:1]
        draft.state(label_column=None)
    elif others:
        try:
            table, labels = tables.find_label_column(table, [path_column, *roles.values()], draft)
        except StreamStoreError as error:
            listings.problem = str(error)
    if has_header:
        tables.record_unused_columns(table, [path_column, *labels, *roles.values()], draft)
    return table, roles | ({"label": labels[-1]} if labels else {})


def _spelling(value: Any, role: str) -> str:
    text = label_text(value) if not isinstance(value, list) else str(value)
    return (split_of_name(text) or text) if role == "split" else text
