"""Decides what kind of data a path holds, and which of its files to read."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.split_names import split_in_name, split_of_name
from stream_store._util.text import format_names
from stream_store.prepare.settings import FILE_OPTIONS, DatasetSettings
from stream_store.prepare.sources.audio import AUDIO_NAME
from stream_store.prepare.sources.base import Content
from stream_store.prepare.sources.file_references import UNPACKING_ERRORS
from stream_store.prepare.sources.images import IMAGE_NAME
from stream_store.prepare.user_data import files as listing
from stream_store.prepare.user_data.files import MEDIA_NAME, File, format_files
from stream_store.prepare.user_data.infer.arrays import plan_arrays
from stream_store.prepare.user_data.infer.column_names import find_column, matching_columns
from stream_store.prepare.user_data.infer.dialect import TABLE_SUFFIXES, open_tables
from stream_store.prepare.user_data.infer.draft import PlanDraft
from stream_store.prepare.user_data.infer.folders import NoLabels, plan_folder
from stream_store.prepare.user_data.infer.tables import plan_tables
from stream_store.prepare.user_data.location import hub_id, on_disk
from stream_store.prepare.user_data.plan import ReadPlan, Side
from stream_store.prepare.user_data.readers import arrays, huggingface
from stream_store.prepare.user_data.table import normalise_name

_DATA_SUFFIXES: tuple[str, ...] = (*TABLE_SUFFIXES, *arrays.SUFFIXES)
_PLAIN_SUFFIXES = ("", ".data", ".dat")  # Such a file is read as a table only if it is the path.
_ADVICE = {
    **dict.fromkeys((".xls", ".ods", ".numbers"), "Save the sheet as .xlsx or CSV."),
    **dict.fromkeys((".7z", ".rar"), "Unpack it first."),
}


def infer_plan(
    draft: PlanDraft, folder_files: list[File] | None
) -> tuple[ReadPlan, dict[str, Any]]:
    """Returns the plan, and the revision of a Hub dataset.

    Args:
        draft: The user's options, and what the encoder needs.
        folder_files: The files under the dataset's path, if that is a folder.
    """
    settings, location, numeric, origin = draft.settings, draft.title, draft.numeric, {}
    if not (path := on_disk(location)):
        origin["revision"] = _plan_hub(str(hub_id(location)), draft)
    elif path.is_dir() and huggingface.is_saved(path):
        draft.sources.append(
            (location, plan_tables(huggingface.open_saved(path), None, draft, set()))
        )
    elif folder_files is not None:
        _plan_files(folder_files, draft)
    elif listing.is_archive(path.name):
        _plan_files(archive_files_at(path, settings), draft)
    elif lists_media(file := File.at(path), settings) and not numeric:
        _plan_listed_folder(path, file, draft)
    else:
        _plan_file(file, None, draft, set())
    applied = {"encoding", "keep_case", "date_order", "time_format", *draft.applied}
    for name in FILE_OPTIONS:
        if getattr(settings, name) not in (None, (), ("none",), "none") and name not in applied:
            hint = " It needs --encoder raw." if name in ("drop_column", "missing") else ""
            raise StreamStoreError(
                f"`{name}` does not apply to {location}, which is read as "
                f"{'; '.join(dict.fromkeys(draft.read_as))}.{hint}"
            )
    return draft.freeze(), origin


def lists_media(file: File, settings: DatasetSettings) -> bool:
    """Returns whether a table's items are names of image or sound files, as in metadata.csv."""
    if file.suffix not in TABLE_SUFFIXES or file.suffix == ".parquet":
        return False
    table = open_tables(file, settings)[0]
    if len(table.header) == 1:  # It may be a list such as `cat/1.jpg 0`.
        return any(map(MEDIA_NAME.search, table.header[0].split()))
    columns = [find_column(table, "text", name) for name in settings.columns("text")]
    for column in (
        columns or matching_columns(table.header, "text") or range(len(table.header))[:50]
    ):
        cells = [str(cell).strip() for cell in table.cells(column, 20)]
        if cells and all(MEDIA_NAME.search(cell[-9:]) for cell in cells):
            return True
    return False


def _plan_hub(location: str, draft: PlanDraft) -> str | None:
    def choose_splits(names: list[str]) -> list[str]:
        splits = draft.splits_among(names)
        if "train" not in splits.values():  # A single split is all the data; several are refused.
            return names
        if unused := [name for name in names if name not in splits]:
            draft.left_out.append(f"the splits {', '.join(unused)}")
        return list(splits)

    tables, revision = huggingface.open_hub(location, draft.settings.subset, choose_splits)
    draft.applied.add("subset")
    draft.sources.append((location, plan_tables(tables, None, draft, set())))
    return revision


def archive_files_at(path: Path, settings: DatasetSettings) -> list[File]:
    """Returns an archive's files, or those in the folder inside it that the path names."""
    inner = Path(str(settings.path)).expanduser().relative_to(path).parts
    files = listing.archive_files(File.at(path), settings.encoding)
    chosen = [file for file in files if file.parts[: len(inner)] == inner]
    if inner and not chosen:
        raise StreamStoreError(f"{path} has no {'/'.join(inner)}. It has {format_files(files)}.")
    return [replace(file, parts=file.parts[len(inner) :] or file.parts[-1:]) for file in chosen]


def _plan_listed_folder(path: Path, file: File, draft: PlanDraft) -> None:
    """Plans the folder beside a table that lists media files, with that table as its label file."""
    files = [file if f.parts == file.parts else f for f in listing.folder_files(path.parent)]
    if not media_files(files, draft)[1]:
        raise StreamStoreError(
            f"{path} lists image files or clips, and none is in its folder. Give the folder that "
            f"holds them, with --label-file {path}."
        )
    draft.title = str(path.parent)
    draft.settings = draft.settings.model_copy(
        update={"label_files": (file.where,), "text_column": None}
    )
    _plan_files(files, draft)
    draft.applied = draft.applied - {"label_files"} | {"text_column"}


def _plan_files(files: list[File], draft: PlanDraft) -> None:
    settings = draft.settings
    if not media_files(files, draft)[1]:
        unpacked = listing.with_archives_opened(files, settings.encoding)
        if media_files(unpacked, draft)[1] or not any(_is_split_file(f, draft) for f in files):
            files = unpacked
    draft.applied.add("exclude")
    for pattern in settings.exclude or ():
        if not (excluded := [file for file in files if file.matches(pattern)]):
            raise StreamStoreError(f"no file in {draft.title} matches --exclude {pattern}.")
        draft.left_out.append(f"the files that match {pattern}: {format_files(excluded)}")
        files = [file for file in files if not file.matches(pattern)]
    content, items = media_files(files, draft)
    if texts := _text_files(files, draft, len(items)):
        content, items = "texts", texts
    taken = set(items)
    others = [file for file in files if file not in taken]
    if items and (not settings.text_column or (draft.is_addition and content == "texts")):
        try:
            return plan_folder(content, items, others, draft)
        except NoLabels:  # A logo or a figure may lie among tables.
            if len(items) > 10 or not any(_is_split_file(file, draft) for file in others):
                raise
    _plan_data_files(files, others, draft)


def _plan_data_files(files: list[File], others: list[File], draft: PlanDraft) -> None:
    """Plans the tables and arrays among `others`, which are the `files` that are not media."""
    suffixes = _DATA_SUFFIXES
    for pattern in draft.settings.label_files or ():
        if inside := [file for file in others if file.matches(pattern) or file.where == pattern]:
            draft.label_files[pattern], suffixes = inside, (*_DATA_SUFFIXES, ".data", ".dat")
            files = others = [file for file in others if file not in inside]
    if not (readable := [file for file in others if file.suffix in suffixes]):
        only = f", only {format_files(files)}" if files else ""
        raise StreamStoreError(
            f"{draft.title} has no images, clips, tables or arrays{only}. A table's name ends in "
            ".csv, .tsv or the like. Other data needs a source of your own (docs/plugins.md)."
        )
    chosen = _choose_data_files(readable, draft)
    if unread := [file for file in files if file not in chosen]:
        draft.left_out.append(f"the files {format_files(unread)}")
    draft.read_as.append(f"the files {format_files(list(chosen))}")
    # The first training file is planned first, since it defines the columns for the others.
    first = next(file for file, split in chosen.items() if split in (None, "train"))
    training_names: set[str] = set()
    for file in sorted(chosen, key=lambda file: file is not first):
        _plan_file(file, chosen[file], draft, training_names)
    order = list(map(str, chosen))
    draft.sources.sort(key=lambda source: order.index(source[0]))


def _plan_file(file: File, split: Side | None, draft: PlanDraft, training_names: set[str]) -> None:
    """Plans one table or file of arrays, and adds its column names if it holds training rows."""
    if file.suffix in arrays.SUFFIXES:
        draft.sources.append((str(file), plan_arrays(file, split, draft)))
    elif file.suffix in (*TABLE_SUFFIXES, *_PLAIN_SUFFIXES):
        tables = open_tables(file, draft.settings)
        draft.sources.append((str(file), plan_tables(tables, split, draft, training_names)))
        if split == "train":
            training_names.update(normalise_name(name) for each in tables for name in each.header)
    else:
        formats = f"Give a folder, a zip or tar archive, or {', '.join(_DATA_SUFFIXES)}."
        raise StreamStoreError(
            f"cannot read {file.where}: `add` does not know this kind of file. "
            f"{_ADVICE.get(file.suffix, formats)}"
        )


def media_files(files: list[File], draft: PlanDraft) -> tuple[Content, list[File]]:
    """Returns the images or the clips. If there are both, the encoder or the majority decides."""
    images = list(filter(_is_image, files))
    clips = [file for file in files if AUDIO_NAME.search(file.parts[-1])]
    if not clips or not (images or any(file.suffix in _DATA_SUFFIXES for file in files)):
        return ("audio", clips) if clips else ("images", images)
    reads = tuple(draft.encoder_reads())
    is_majority = len(clips) > 2 * len(images) and (not reads or "audio" in reads)
    return ("audio", clips) if is_majority or reads == ("audio",) else ("images", images)


def _is_image(file: File) -> bool:
    """A picture saved from the web often has no suffix, and is recognised by its first bytes."""
    if file.suffix:
        return bool(IMAGE_NAME.search(file.parts[-1]))
    try:
        with file.open() as content:
            return content.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF"))
    except UNPACKING_ERRORS:
        return False


def _text_files(files: list[File], draft: PlanDraft, media_count: int) -> list[File]:
    """Returns the files that each hold one text, if several class folders hold such files."""
    names_columns = draft.settings.text_column or draft.settings.label_column
    if draft.numeric or (names_columns and not draft.is_addition):
        return []
    by_folder = Counter(f.parts[:-1] for f in files if f.suffix in (".txt", ""))
    parents = {folder[:depth] for folder in by_folder for depth in range(len(folder))}
    texts = [f for f in files if f.suffix in (".txt", "") and f.parts[:-1] not in parents]
    folders = {file.parts[:-1] for file in texts}
    # Files named train.txt, or in a train folder that has no class folder above it, are tables.
    classes = {tuple(name for name in folder if not split_of_name(name)) for folder in folders}
    has_tables = any(_is_split_file(file, draft) for file in files)
    has_classes = len(classes) > 1 or (draft.is_addition and any(classes))
    is_texts = has_classes and len(texts) > max(len(folders), 2 * media_count) and not has_tables
    return texts if is_texts else []


def _is_split_file(file: File, draft: PlanDraft) -> bool:
    is_named = draft.splits_among([file.stem]) or split_in_name(file.stem)
    return file.suffix in _DATA_SUFFIXES and bool(is_named)


def _choose_data_files(files: list[File], draft: PlanDraft) -> dict[File, Side | None]:
    """Returns the files of each split, by their own names or their folders', or the only file."""
    subset = draft.settings.subset
    by_folder: dict[tuple[str, ...], dict[File, str]] = {}
    for file in files:
        folder, name = file.parts[:-1], file.stem
        if folder and draft.splits_among([folder[-1]]):
            folder, name = folder[:-1], folder[-1]
        start = name.partition("-")[0]  # The rest may name a shard, as in train-00000-of-00002.
        is_shard = draft.splits_among([start]) and not draft.splits_among([name])
        by_folder.setdefault(folder, {})[file] = start if is_shard else name
    found = {}
    for folder, names in by_folder.items():
        splits = draft.splits_among(names.values())
        if "train" in splits.values() and (not subset or subset in folder or len(by_folder) == 1):
            found[folder] = {f: Side(splits[name]) for f, name in names.items() if name in splits}
    if shallowest := [folder for folder in found if len(folder) == min(map(len, found))]:
        if len(shallowest) > 1:
            folders = format_names(["/".join(folder) for folder in shallowest])
            raise StreamStoreError(
                f"{draft.title} has splits in {folders}. Choose one with --subset."
            )
        draft.applied |= {"subset"} if subset in shallowest[0] else set()
        draft.split_source = "the files' names"
        return dict(found[shallowest[0]])
    candidates = [file for file in files if file.suffix != ".txt"] or files
    if len(candidates) == 1:
        return {candidates[0]: None}
    raise StreamStoreError(
        f"{draft.title}: cannot tell which of {format_files(files)} make up the dataset. Give one "
        "file as the path, with --label-file if its labels are in another. Or name the files of "
        "each split with --split-names train=NAME,test=NAME."
    )
