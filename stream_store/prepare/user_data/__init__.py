"""The user's own data: image folders, tables, Hugging Face datasets and ready features."""

from dataclasses import replace
from pathlib import Path

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.base import Content, Dataset
from stream_store.prepare.user_data import arrays, folders, huggingface, tables
from stream_store.prepare.user_data.collection import Collection, split_named
from stream_store.prepare.user_data.location import hub_id, receipt, visible

_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), tables.read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), tables.read_json_lines),
    ".parquet": huggingface.read_parquet_file,
    ".npz": arrays.read_npz,
    **dict.fromkeys((".h5", ".hdf5"), arrays.read_hdf5),
}
_ADVICE = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "Export the sheet as CSV (UTF-8)."),
    **dict.fromkeys((".zip", ".gz", ".tar", ".tgz"), "Unpack it first."),
}


def read_own(settings: DatasetSettings) -> tuple[Dataset, Content]:
    """Reads whatever the `path` holds."""
    assert settings.path
    path, collection = Path(settings.path).expanduser(), Collection(settings, settings.path)
    if repository := hub_id(settings.path):
        huggingface.read_hub(repository, collection)
    elif path.is_file():
        _read_file(path, collection, None)
    elif huggingface.is_saved(path):
        huggingface.read_saved(path, collection)
    elif not folders.has_images(path) and (files := _split_files(path)):
        for file, split in files.items():
            _read_file(file, collection, split)
    else:
        folders.read_images(path, collection)
    dataset = collection.dataset()
    assert collection.content
    return replace(dataset, metadata=receipt(settings) | dataset.metadata), collection.content


def _split_files(folder: Path) -> dict[Path, str]:
    """Files such as train.csv and test.csv."""
    files = [file for file in visible(folder) if file.suffix.lower() in _READERS]
    named = {file: split_named(file.stem.partition("-")[0]) for file in files}
    return {file: split for file, split in named.items() if split}


def _read_file(path: Path, collection: Collection, split: str | None) -> None:
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        advice = _ADVICE.get(suffix, f"Give a folder of class folders, or {', '.join(_READERS)}.")
        raise StreamStoreError(
            f"cannot read {path}: it is no kind of file that `add` takes. {advice}"
        )
    _READERS[suffix](path, collection, split)
