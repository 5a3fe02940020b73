"""Finds out what kind of data a `path` holds, and hands it to the right reader."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stream_store._util.errors import StreamStoreError
from stream_store._util.split_names import split_in_name
from stream_store._util.text import format_names
from stream_store.prepare.file_scan import FileScanner
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.base import Content, Dataset
from stream_store.prepare.user_data import arrays, huggingface, tables, tree
from stream_store.prepare.user_data.assembly import assemble
from stream_store.prepare.user_data.collection import Collection, Side
from stream_store.prepare.user_data.images import NoLabels, add_images, is_clip, is_image
from stream_store.prepare.user_data.location import hub_id, on_disk, receipt
from stream_store.prepare.user_data.media import MEDIA_NAME
from stream_store.prepare.user_data.table import Table, find_column, matches
from stream_store.prepare.user_data.tree import File, named

_ADVICE = {
    **dict.fromkeys((".xls", ".ods", ".numbers"), "Save the sheet as .xlsx or CSV."),
    **dict.fromkeys(("", ".data", ".dat"), "If it is a table, give it the ending .csv or .tsv."),
    **dict.fromkeys((".7z", ".rar"), "Unpack it first."),
}
MANY_FILES = 20
_SUFFIXES = (*tables.READERS, *arrays.READERS)


def read_own(
    settings: DatasetSettings, reads: Sequence[str], scanner: FileScanner
) -> tuple[Dataset, Content]:
    """Reads whatever the `path` holds, as far as it can for an encoder that `reads` those kinds."""
    assert settings.path
    collection, origin = Collection(settings, settings.path, scanner, reads), {}
    listed = None
    if not (path := on_disk(settings.path)):
        found, origin["revision"] = huggingface.read_hub(str(hub_id(settings.path)), collection)
        tables.add_tables(found, collection)
    elif path.is_dir() and huggingface.is_saved(path):
        tables.add_tables(huggingface.read_saved(path), collection)
    elif path.is_dir():
        listed = tree.folder_files(path)
        _read_files(listed, collection)
    elif tree.is_archive(path.name):
        _read_files(_in_archive(path, settings), collection)
    elif lists_images(File.at(path), settings):
        own = settings.model_copy(update={"label_files": (str(path),), "text_column": None})
        collection = Collection(own, str(path.parent), scanner)
        files = [file for file in tree.folder_files(path.parent) if file.parts != (path.name,)]
        if not _items(files, collection):
            raise StreamStoreError(
                f"{path} lists image files or clips, and none is in its folder. Give the folder "
                f"that holds them, with --label-file {path}."
            )
        _read_files(files, collection)
    else:
        _read_file(File.at(path), collection, None)
    if (settings.layout or settings.label_files) and collection.content not in ("images", "audio"):
        raise StreamStoreError(
            f"{settings.path} was read as a table: --layout and --label-file are for images."
        )
    dataset = assemble(collection)
    assert collection.content
    metadata = receipt(settings, listed, collection.checksums) | origin | dataset.metadata
    return replace(dataset, metadata=metadata), collection.content


def _in_archive(path: Path, settings: DatasetSettings) -> list[File]:
    """Its files, or those under the folder that the `path` goes on to name."""
    inner = Path(str(settings.path)).expanduser().relative_to(path).parts
    files = tree.archive_files(File.at(path), settings.encoding)
    chosen = [file for file in files if file.parts[: len(inner)] == inner]
    if inner and not chosen:
        raise StreamStoreError(f"{path} has no {'/'.join(inner)}. It has {named(files)}.")
    return [replace(file, parts=file.parts[len(inner) :] or file.parts[-1:]) for file in chosen]


def lists_images(file: File, settings: DatasetSettings) -> bool:
    """Whether a table's items are the names of image files, as in `metadata.csv`."""

    def names_images(table: Table, column: int) -> bool:
        cells = [str(cell).strip() for cell in table.sample(column, 20)]
        return bool(cells) and all(MEDIA_NAME.search(cell[-9:]) for cell in cells)

    if file.suffix not in tables.READERS or file.suffix == ".parquet":
        return False
    table = tables.READERS[file.suffix](file, settings)[0]
    if len(table.headings) == 1:  # a list such as `cat/1.jpg 0`
        return any(map(MEDIA_NAME.search, table.headings[0].split()))
    if settings.text_column:
        return names_images(table, find_column(table, "text", settings.text_column))
    columns = matches(table.headings, "text", None) or range(min(len(table.headings), 50))
    return any(names_images(table, column) for column in columns)


def _read_files(files: list[File], collection: Collection) -> None:
    settings = collection.settings
    images = _items(files, collection)
    if not images:
        opened = tree.with_archives_opened(files, settings.encoding)
        has_splits = any(_named_as_split(file, collection) for file in files)
        files = opened if _items(opened, collection) or not has_splits else files
    for pattern in settings.exclude or ():
        if not (excluded := [file for file in files if file.matches(pattern)]):
            raise StreamStoreError(f"no file in {collection.title} matches --exclude {pattern}.")
        collection.left_out.append(f"the files that match {pattern}: {named(excluded)}")
        files = [file for file in files if not file.matches(pattern)]
    if not images or settings.exclude:
        images = _items(files, collection)
    taken = set(images)
    others = [file for file in files if file not in taken]
    if images and not settings.text_column:
        try:
            return add_images(images, others, collection)
        except NoLabels:  # a logo or a figure may lie among tables
            if len(images) > 10 or not any(_named_as_split(file, collection) for file in others):
                raise
    _read_tables_and_arrays(files, others, collection)


def _read_tables_and_arrays(files: list[File], others: list[File], collection: Collection) -> None:
    """Reads the data files among `others`, which are the `files` that are not images or clips."""
    settings = collection.settings
    texts = Counter(file.parts[:-1] for file in others if file.suffix in (".txt", ""))
    if sum(count >= MANY_FILES for count in texts.values()) > 1:
        raise StreamStoreError(
            f"{collection.title} seems to have a file for each text, which `add` does not read. "
            "Put the texts in a table, or write a source of your own (docs/plugins.md)."
        )
    if not (readable := [file for file in others if file.suffix in _SUFFIXES]):
        only = f", only {named(files)}" if files else ""
        raise StreamStoreError(
            f"{collection.title} has no images, clips, tables or arrays{only}. A table's name "
            "ends in .csv, .tsv or the like. Other data needs a source of your own "
            "(docs/plugins.md)."
        )
    chosen = _data_files(readable, collection)
    if unread := [file for file in files if file not in chosen]:
        collection.left_out.append(f"the files {named(unread)}")
    collection.read_as.append(f"the files {named(list(chosen))}")
    first = next(file for file, split in chosen.items() if split in (None, "train"))
    if len(chosen) > 1 and first.suffix in tables.READERS:  # test.csv is read before train.csv
        collection.headings = tables.training_headings(
            tables.READERS[first.suffix](first, settings)
        )
    for file, split in chosen.items():
        with collection.one_file(str(file)):
            _read_file(file, collection, split)
    _refuse_folds(chosen, collection)


def _items(files: list[File], collection: Collection) -> list[File]:
    """The images; or the clips, if those are most of it, as they are beside a cover picture."""
    images, clips = list(filter(is_image, files)), list(filter(is_clip, files))
    else_unread = not images and not any(file.suffix in _SUFFIXES for file in files)
    is_audio = len(clips) > 2 * len(images) and (collection.wants_audio or else_unread)
    return clips if is_audio else images


def _named_as_split(file: File, collection: Collection) -> bool:
    named = collection.splits_among([file.stem]) or split_in_name(file.stem)
    return file.suffix in _SUFFIXES and bool(named)


def _data_files(files: list[File], collection: Collection) -> dict[File, Side | None]:
    """The files of each split, by their own names or their folders'. Or the one file there is."""
    title, subset = collection.title, collection.settings.subset
    by_folder: dict[tuple[str, ...], dict[File, str]] = {}
    for file in files:
        in_split = len(file.parts) > 1 and collection.splits_among([file.parts[-2]])
        folder, name = (
            (file.parts[:-2], file.parts[-2]) if in_split else (file.parts[:-1], file.stem)
        )
        # All after a dash is a shard's name, as in train-00000-of-00002-9c1f.
        start = name.partition("-")[0]
        shard = collection.splits_among([start]) and not collection.splits_among([name])
        by_folder.setdefault(folder, {})[file] = start if shard else name
    found = {}
    for folder, names in by_folder.items():
        splits = collection.splits_among(names.values())
        if "train" in splits.values() and (not subset or subset in folder or len(by_folder) == 1):
            found[folder] = {f: Side(splits[name]) for f, name in names.items() if name in splits}
    if shallowest := [f for f in found if len(f) == min(map(len, found))]:
        if len(shallowest) > 1:
            folders = format_names(["/".join(folder) for folder in shallowest])
            raise StreamStoreError(f"{title} has splits in {folders}. Choose one with --subset.")
        collection.split_from = "the files' names"
        return dict(found[shallowest[0]])
    tables_alone = [file for file in files if file.suffix != ".txt"] or files
    if len(tables_alone) == 1:
        return {tables_alone[0]: None}
    raise StreamStoreError(
        f"{title} has no images, and among {named(files)} none is a training split. Name one "
        "file, or the splits' files with --split-names train=NAME,test=NAME. If each file is "
        "a class, or the labels have a file to themselves, join them into one table first."
    )


def _refuse_folds(chosen: dict[File, Side | None], collection: Collection) -> None:
    """train_1 and test_1 beside train_2 and test_2 may be folds of the same rows."""
    trained = {row.content_hash for row in collection.rows.values() if row.split == "train"}
    leaks = [r.content_hash in trained for r in collection.rows.values() if r.split != "train"]
    if sum(split == "train" for split in chosen.values()) > 1 and sum(leaks) > 0.9 * len(leaks):
        raise StreamStoreError(
            f"{collection.title}: {named(list(chosen))} hold the same rows in both splits, as "
            "folds do. Choose a pair with --split-names train=NAME,test=NAME."
        )


def _read_file(file: File, collection: Collection, split: Side | None) -> None:
    if file.suffix in arrays.READERS:
        arrays.READERS[file.suffix](file, collection, split)
    elif file.suffix in tables.READERS:
        tables.add_tables(tables.READERS[file.suffix](file, collection.settings), collection, split)
    else:
        kinds = f"Give a folder, a zip or tar archive, or {', '.join(_SUFFIXES)}."
        raise StreamStoreError(
            f"cannot read {file.where}: it is no kind of file that `add` takes. "
            f"{_ADVICE.get(file.suffix, kinds)}"
        )
