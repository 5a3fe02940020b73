"""Opens Hugging Face datasets as tables: on the Hub, saved to a folder, or as Parquet."""

import functools
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, describe_error, first_line, require_pipeline
from stream_store.prepare.sources.file_references import UNPACKING_ERRORS
from stream_store.prepare.user_data.files import File
from stream_store.prepare.user_data.labels import distinct_names
from stream_store.prepare.user_data.table import Record, Table


def is_saved(folder: Path) -> bool:
    """Returns whether `save_to_disk` wrote a folder."""
    return (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file()


def open_hub(
    location: str, subset: str | None, choose_splits: Callable[[list[str]], list[str]]
) -> tuple[list[Table], str | None]:
    """Downloads the splits that `choose_splits` returns. Returns their tables and their commit."""
    repository, _, revision = location.partition("@")
    title = f"the Hugging Face dataset {repository}"

    def load(datasets: Any) -> Any:
        options: dict[str, Any] = {"revision": revision or None}
        builder = datasets.load_dataset_builder(repository, subset, **options)
        files = builder.config.data_files or {}  # A cached dataset has none when it is offline.
        chosen = choose_splits(list(map(str, files)))
        if len(chosen) < len(files):
            options["data_files"] = {name: list(files[name]) for name in files if name in chosen}
            options["verification_mode"] = "no_checks"
        return datasets.load_dataset(repository, subset, **options), builder.hash

    loaded, commit = _load_or_explain(title, load)
    return _tables(title, loaded), commit


def open_saved(folder: Path) -> list[Table]:
    """Returns a table for each split of a saved dataset."""
    loaded = _load_or_explain(str(folder), lambda datasets: datasets.load_from_disk(str(folder)))
    return _tables(str(folder), loaded)


def open_parquet(file: File) -> list[Table]:
    """Returns a Parquet file's table, with the class names and media that `datasets` recorded."""

    def load(datasets: Any) -> Any:
        import pyarrow.parquet

        with file.open() as content:
            return datasets.Dataset(pyarrow.parquet.read_table(content))

    return _tables(file.where, _load_or_explain(file.where, load))


def _load_or_explain(name: str, load: Callable[[Any], Any]) -> Any:
    require_pipeline("datasets")
    import datasets

    try:
        return load(datasets)
    except Exception as error:  # The errors of the Hub, datasets and Arrow share no narrower base.
        advice = " Choose one with --subset." if "config" in first_line(error).lower() else ""
        raise StreamStoreError(f"cannot read {name}: {describe_error(error)}{advice}") from error


def _tables(title: str, loaded: Any) -> list[Table]:
    if not isinstance(loaded, dict):
        return [_table(title, "", loaded)]
    return [_table(f"{title}, split {name}", str(name), rows) for name, rows in loaded.items()]


def _table(where: str, name: str, rows: Any) -> Table:
    import datasets

    arrow = rows.with_format("arrow")[:]  # This follows any selection, and decodes nothing.
    categories, media, readers = {}, {}, []
    for index, feature in enumerate(map(rows.features.get, rows.column_names)):
        item_feature = getattr(feature, "feature", feature)  # For a list, this is its items' type.
        reader: Callable[[Any], Any] = _python_value
        if isinstance(feature, datasets.Image | datasets.Audio):
            media[index] = "images" if isinstance(feature, datasets.Image) else "audio"
            reader = _file_reader
        elif isinstance(feature, dict) and feature.keys() == {"bytes", "path"}:
            media[index], reader = "images", _file_reader  # A plain Parquet file declares no type.
        elif isinstance(item_feature, datasets.ClassLabel):
            categories[index] = distinct_names(item_feature.names)
            reader = functools.partial(_class_name, categories[index])
        readers.append(reader)

    def records() -> Iterator[Record]:
        start = 0
        for batch in arrow.to_batches():
            columns = list(zip(readers, batch.columns, strict=True))
            for row in range(len(batch)):
                yield f"{where}, row {start + row} (counting from 0)", _Cells(columns, row)
            start += len(batch)

    return Table(where, rows.column_names, records, name, categories=categories, media=media)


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


def _python_value(cell: Any) -> Any:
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
        with _open_file(image["path"]) as file:
            return file.read()
    try:
        return _archive(archive).read(member.removeprefix("zip://"))
    except (KeyError, *UNPACKING_ERRORS) as error:
        raise OSError(f"cannot read {image['path']}: {first_line(error)}") from None


@functools.lru_cache(maxsize=16)
def _archive(location: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(_open_file(location))


def _open_file(location: str) -> Any:
    """Opens a file on disk or on the Hub. A dataset may not send us to any other host."""
    if not location.startswith("hf://"):
        return Path(location).open("rb")
    from huggingface_hub import HfFileSystem

    return HfFileSystem().open(location, "rb")
