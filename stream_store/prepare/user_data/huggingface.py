"""Hugging Face datasets as tables: on the Hub, saved to a folder, or as Parquet."""

import functools
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, describe_error, first_line, require_pipeline
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.file_references import UNPACKING_ERRORS
from stream_store.prepare.user_data.collection import Collection
from stream_store.prepare.user_data.labels import distinct_names
from stream_store.prepare.user_data.table import Record, Table
from stream_store.prepare.user_data.tree import File


def is_saved(folder: Path) -> bool:
    """Whether `save_to_disk` wrote it."""
    return (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file()


def read_hub(location: str, collection: Collection) -> tuple[list[Table], str | None]:
    """Downloads only the splits that may be used. Also gives the commit that they are from."""
    repository, _, revision = location.partition("@")
    title, subset = f"the Hugging Face dataset {repository}", collection.settings.subset

    def load(datasets: Any) -> Any:
        builder = datasets.load_dataset_builder(repository, subset, revision=revision or None)
        files = builder.config.data_files
        wanted = collection.splits_among(map(str, files))
        if "train" not in wanted.values():
            wanted = dict.fromkeys(files, "")  # one split is all, and others are refused
        if unused := [name for name in files if name not in wanted]:
            collection.left_out.append(f"the splits {', '.join(map(str, unused))}")
            chosen = {name: list(files[name]) for name in files if name in wanted}
            options = {"data_files": chosen, "verification_mode": "no_checks"}
        loaded = datasets.load_dataset(
            repository, subset, revision=revision or None, **(options if unused else {})
        )
        return loaded, builder.hash

    loaded, commit = _loaded(title, load)
    return _tables(title, loaded), commit


def read_saved(folder: Path) -> list[Table]:
    """A table for each split."""
    loaded = _loaded(str(folder), lambda datasets: datasets.load_from_disk(str(folder)))
    return _tables(str(folder), loaded)


def read_parquet(file: File, _settings: DatasetSettings) -> list[Table]:
    """With the class names and images that `datasets` records in it."""

    def load(datasets: Any) -> Any:
        import pyarrow.parquet

        with file.open() as content:
            return datasets.Dataset(pyarrow.parquet.read_table(content))

    return _tables(file.where, _loaded(file.where, load))


def _loaded(name: str, load: Callable[[Any], Any]) -> Any:
    require_pipeline("datasets")
    import datasets

    try:
        return load(datasets)
    except Exception as error:  # the Hub, datasets and Arrow share no narrower base
        advice = " Choose one with --subset." if "config" in first_line(error).lower() else ""
        raise StreamStoreError(f"cannot read {name}: {describe_error(error)}{advice}") from error


def _tables(title: str, loaded: Any) -> list[Table]:
    if not isinstance(loaded, dict):
        return [_table(title, "", loaded)]
    return [_table(f"{title}, split {name}", str(name), rows) for name, rows in loaded.items()]


def _table(where: str, name: str, rows: Any) -> Table:
    import datasets

    arrow = rows.with_format("arrow")[:]  # follows any selection; decodes nothing
    classes, images, clips, readers = {}, [], [], []
    for index, heading in enumerate(rows.column_names):
        feature = rows.features[heading]
        feature = getattr(feature, "feature", feature)  # that of a list's items
        reader: Callable[[Any], Any] = _plain
        if isinstance(rows.features[heading], datasets.Image):
            images.append(index)
            reader = _file_reader
        elif isinstance(rows.features[heading], datasets.Audio):  # stored as an image is
            clips.append(index)
            reader = _file_reader
        elif isinstance(feature, datasets.ClassLabel):
            classes[index] = distinct_names(feature.names)
            reader = functools.partial(_class_name, classes[index])
        readers.append(reader)

    def records() -> Iterator[Record]:
        start = 0
        for batch in arrow.to_batches():
            columns = list(zip(readers, batch.columns, strict=True))
            for row in range(len(batch)):
                yield f"{where}, row {start + row} (counting from 0)", _Cells(columns, row)
            start += len(batch)

    return Table(
        where,
        rows.column_names,
        records,
        name,
        classes=classes,
        images=tuple(images),
        clips=tuple(clips),
    )


class _Cells(Sequence[Any]):
    """A row whose cells are read only when they are asked for."""

    def __init__(self, columns: list[Any], row: int) -> None:
        self._columns, self._row = columns, row

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        reader, column = self._columns[index]
        return reader(column[self._row])


def _plain(cell: Any) -> Any:
    return cell.as_py()


def _class_name(names: list[str], cell: Any) -> Any:
    value = cell.as_py()
    found = [
        names[v] for v in (value if isinstance(value, list) else [value]) if v in range(len(names))
    ]
    return found if isinstance(value, list) else next(iter(found), None)


def _file_reader(cell: Any) -> Callable[[], bytes]:
    return functools.partial(_file_bytes, cell)


def _file_bytes(cell: Any) -> bytes:
    image = cell.as_py() or {}
    if image.get("bytes") or not image.get("path"):
        return image.get("bytes") or b""
    member, chained, archive = image["path"].partition("::")
    if not (chained and member.startswith("zip://")):
        with _opened(image["path"]) as file:
            return file.read()
    try:
        return _archive(archive).read(member.removeprefix("zip://"))
    except (KeyError, *UNPACKING_ERRORS) as error:
        raise OSError(f"cannot read {image['path']}: {first_line(error)}") from None


@functools.lru_cache(maxsize=16)
def _archive(location: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(_opened(location))


def _opened(location: str) -> Any:
    """A file on disk or on the Hub. A dataset may not send us to any other host."""
    if not location.startswith("hf://"):
        return Path(location).open("rb")
    from huggingface_hub import HfFileSystem

    return HfFileSystem().open(location, "rb")
