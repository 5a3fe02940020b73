"""Plans the reading of inputs that need no labels. Every file and every row is an input."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from stream_store._util.errors import StreamStoreError
from stream_store._util.text import format_names
from stream_store.prepare.user_data import files as listing
from stream_store.prepare.user_data.files import File, format_files
from stream_store.prepare.user_data.infer.arrays import feature_keys
from stream_store.prepare.user_data.infer.column_names import (
    find_column,
    find_named_columns,
    matching_columns,
)
from stream_store.prepare.user_data.infer.dialect import TABLE_SUFFIXES, open_tables
from stream_store.prepare.user_data.infer.draft import PlanDraft
from stream_store.prepare.user_data.infer.sources import archive_files_at, media_files
from stream_store.prepare.user_data.infer.tables import plan_features
from stream_store.prepare.user_data.location import hub_id, on_disk
from stream_store.prepare.user_data.plan import (
    Annotation,
    ArrayPlan,
    FolderPlan,
    Part,
    ReadPlan,
    TablePlan,
)
from stream_store.prepare.user_data.readers import arrays, huggingface
from stream_store.prepare.user_data.table import Table


def plan_unlabelled(draft: PlanDraft) -> ReadPlan:
    """Returns the plan for `draft.settings.path`, whose items must suit `draft.encoder_reads`."""
    location, (content,) = draft.title, draft.encoder_reads()
    parts: list[Part]
    if not (path := on_disk(location)):
        tables, _ = huggingface.open_hub(str(hub_id(location)), draft.settings.subset, list)
        parts = [_plan_table(table, draft) for table in tables]
    elif path.is_dir() and huggingface.is_saved(path):
        parts = [_plan_table(table, draft) for table in huggingface.open_saved(path)]
    else:
        parts = _plan_files(
            _list_files(path, draft), path.is_file() and not listing.is_archive(path.name), draft
        )
    if not parts:
        formats = " They are read from tables, .npz and HDF5 files." if draft.numeric else ""
        raise StreamStoreError(
            f"{location} has no {content}, which this classifier takes.{formats}"
        )
    draft.sources.append((location, tuple(parts)))
    draft.needs_labels = False
    return draft.freeze()


def _list_files(path: Path, draft: PlanDraft) -> list[File]:
    if path.is_dir():
        files = listing.folder_files(path)
    elif listing.is_archive(path.name):
        files = archive_files_at(path, draft.settings)
    else:
        files = [File.at(path)]
    for pattern in draft.settings.exclude or ():
        if not any(file.matches(pattern) for file in files):
            raise StreamStoreError(f"no file in {draft.title} matches --exclude {pattern}.")
        files = [file for file in files if not file.matches(pattern)]
    return files


def _plan_files(files: list[File], is_one_file: bool, draft: PlanDraft) -> list[Part]:
    (content,) = draft.encoder_reads()
    found, items = media_files(files, draft)
    if content == "texts" and not is_one_file:
        found, items = "texts", [file for file in files if file.suffix == ".txt"]
        tables = [file for file in files if file.suffix in TABLE_SUFFIXES and file not in items]
        items = [] if len(tables) >= len(items) else items
    parts: list[Part] = []
    if items and found == content:
        parts = [FolderPlan(found, tuple((file, Annotation()) for file in items))]
        draft.read_as.append(f"{content}, one in each file")
    else:
        suffixes = {
            "texts": TABLE_SUFFIXES,
            "features": (*TABLE_SUFFIXES, *arrays.SUFFIXES),
        }.get(content, (".parquet",))
        items = [f for f in files if f.suffix in suffixes and (is_one_file or f.suffix != ".txt")]
        parts = [part for file in items for part in _plan_file(file, draft)]
    read = set(items)
    if unread := [file for file in files if file not in read]:
        draft.left_out.append(f"the files {format_files(unread)}")
    return parts


def _plan_file(file: File, draft: PlanDraft) -> Iterator[Part]:
    settings = draft.settings
    if file.suffix in arrays.SUFFIXES:
        keys, load = arrays.open_arrays(file)
        if not (chosen := feature_keys(keys)):
            raise StreamStoreError(f"{file.where} has {format_names(keys)}, but no array named x.")
        draft.read_as.append(f"the arrays {format_names(chosen)}")
        yield from (ArrayPlan(file.where, load, {"x": key}, None) for key in chosen)
    elif file.suffix == ".txt" and not draft.numeric and not _has_columns(file, draft):
        lines = enumerate(file.lines(settings.encoding), 1)
        records = [(f"{file.where}, line {n}", [x.rstrip("\n")]) for n, x in lines if x.strip()]
        draft.read_as.append("texts, one on each line")
        yield TablePlan(Table(file.where, ["text"], records.__iter__), "texts", (0,), {}, None)
    else:
        tables = open_tables(file, settings, lambda cells: _is_header(cells, draft))
        chosen_tables = [each for each in tables if settings.subset in (None, each.name)]
        yield from (_plan_table(table, draft) for table in chosen_tables)


def _has_columns(file: File, draft: PlanDraft) -> bool:
    """Returns whether a .txt file is a table, and not one text on each line."""
    lines = [line for line in file.lines(draft.settings.encoding) if line.strip()]
    return bool(lines) and (all("\t" in line for line in lines) or _is_header([lines[0]], draft))


def _is_header(cells: Sequence[str], draft: PlanDraft) -> bool:
    """Returns whether a row names the texts or a feature. A name that is a number could be data."""
    if draft.numeric:
        names = [column.name for column in draft.feature_columns if not column.name.isdecimal()]
        return bool(names and matching_columns(cells, "feature", names[0]))
    names = [name for name in draft.settings.columns("text") if not name.isdecimal()]
    return bool(matching_columns(cells, "text", names[0] if names else None))


def _plan_table(table: Table, draft: PlanDraft) -> TablePlan:
    settings, (content,) = draft.settings, draft.encoder_reads()
    draft.left_out += table.left_out
    if settings.header is False:
        table = table.without_header()
    elif table.first_row and not settings.header and not _is_header(table.header, draft):
        if not all(column.name.isdecimal() for column in draft.feature_columns):
            find_named_columns(table, [column.name for column in draft.feature_columns])
        elif not draft.numeric and not all(map(str.isdecimal, settings.columns("text") or "x")):
            find_column(table, "text", next(iter(settings.columns("text")), None))
        raise StreamStoreError(
            f"{table.where}: is this line a header, or the first input? Pass --header or "
            "--no-header."
        )
    draft.unused_columns += [name for name in table.header if name not in settings.columns("drop")]
    if draft.numeric:
        return TablePlan(table, "features", tuple(plan_features(table, [], draft)), {}, None)
    if content == "texts":
        names = settings.columns("text") or (["1"] if len(table.header) == 1 else [None])
        columns = [find_column(table, "text", name) for name in names]
    elif not (columns := [index for index, kind in table.media.items() if kind == content][:1]):
        raise StreamStoreError(f"{table.where} has no column of {content}.")
    draft.read_as.append(f"{content} in {format_names([repr(table.header[i]) for i in columns])}")
    return TablePlan(table, content, tuple(columns), {}, None)  # type: ignore[arg-type]
