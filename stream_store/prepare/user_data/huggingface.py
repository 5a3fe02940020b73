"""Texts or images from a Hugging Face dataset: on the Hub, saved to a folder, or as Parquet."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, first_line, require_pipeline
from stream_store._util.progress import note
from stream_store.prepare.sources.hub import read_parquet
from stream_store.prepare.user_data.collection import Collection, split_named
from stream_store.prepare.user_data.columns import find_column, find_columns, matches
from stream_store.prepare.user_data.labels import label_text


def is_saved(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file()


def read_hub(repository: str, collection: Collection) -> None:
    def load(datasets: Any) -> Any:
        return datasets.load_dataset(repository, collection.settings.subset)

    _read(f"the Hugging Face dataset {repository}", load, collection)


def read_saved(folder: Path, collection: Collection) -> None:
    _read(str(folder), lambda datasets: datasets.load_from_disk(str(folder)), collection)


def read_parquet_file(path: Path, collection: Collection, split: str | None) -> None:
    _add_table(str(path), _loaded(str(path), lambda _: read_parquet(path)), collection, split)


def _loaded(name: str, load: Callable[[Any], Any]) -> Any:
    require_pipeline("datasets")
    import datasets

    try:
        return load(datasets)
    except Exception as error:  # the Hub, datasets and Arrow share no narrower base
        raise StreamStoreError(f"cannot read {name}: {first_line(error)}") from error


def _read(name: str, load: Callable[[Any], Any], collection: Collection) -> None:
    loaded = _loaded(name, load)
    tables = loaded if isinstance(loaded, dict) else {None: loaded}
    for split, table in tables.items():
        if len(tables) == 1:
            _add_table(name, table, collection, None)
        elif side := split_named(split):
            _add_table(f"{name}, split {split}", table, collection, side)
        else:
            note(f"{name}: the split {split!r} is left out.")


def _add_table(name: str, table: Any, collection: Collection, split: str | None) -> None:
    import datasets

    settings, headings = collection.settings, table.column_names
    images = [key for key in headings if isinstance(table.features[key], datasets.Image)]
    if images and not settings.text_column:
        item = images[0]
        label = headings[find_column(headings, "label", settings.label_column, name)]
    else:
        columns = find_columns(headings, settings, name)
        item, label = headings[columns.text], headings[columns.label]
    arrow = table.with_format("arrow")[:]  # follows any selection; decodes nothing

    labels = arrow[label].to_pylist()
    if isinstance(table.features[label], datasets.ClassLabel):
        names = table.features[label].names
        collection.class_order = [label_text(each) for each in names]
        labels = [names[value] if value in range(len(names)) else None for value in labels]
    if split not in (None, "train") and not any(map(label_text, labels)):
        note(f"{name} has no labels, and is left out.")  # as many public test splits have not
        return

    listed = [headings[i] for i in matches(headings, "split", None) if headings[i] != label]
    sides = arrow[listed[0]].to_pylist() if listed and not split else [split] * len(labels)
    for row, cell in enumerate(arrow[item]):
        where = f"{name}, row {row} (counting from 0)"
        if item in images:
            collection.add_image(where, functools.partial(_bytes, cell), labels[row], sides[row])
        else:
            collection.add_text(where, cell.as_py(), labels[row], sides[row])


def _bytes(cell: Any) -> bytes:
    image = cell.as_py() or {}
    if image.get("bytes") or not image.get("path"):
        return image.get("bytes") or b""
    return Path(image["path"]).read_bytes()
