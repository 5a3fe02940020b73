"""Reads Parquet copies on the Hugging Face Hub, for datasets whose own hosts are unreliable."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stream_store._util.errors import require_pipeline
from stream_store.prepare.sources.base import Dataset, Distribution, Rows, files_at
from stream_store.prepare.sources.images import ImageFile


def hub_distribution(
    repository: str, revision: str, folder: str, test: str, read: Callable[[Any, Any], Dataset]
) -> Distribution:
    """Returns the distribution for the Parquet files in one folder of a Hub repository.

    `test` is the name of the test split. `read` is given both splits as `datasets.Dataset`s.
    """
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    names = [f"{split}-00000-of-00001.parquet" for split in ("train", test)]
    prefix = f"{endpoint}/datasets/{repository}/resolve/{revision}/{folder}/"

    def read_files(files: dict[str, Path]) -> Dataset:
        dataset = read(*(read_parquet(files[name]) for name in names))
        dataset.metadata["origin"] = f"{repository}@{revision}"
        return dataset

    return Distribution(read_files, files_at((prefix,), dict.fromkeys(names)), "hub")


def read_parquet(path: Path) -> Any:
    """Reads one Parquet file as a `datasets.Dataset`."""
    require_pipeline("datasets")
    import datasets
    import pyarrow.parquet

    return datasets.Dataset(pyarrow.parquet.read_table(path))


def image_rows(table: Any, image: str, label: str, domain: str | None = None) -> Rows:
    """Returns a table's rows, given the names of its image, label and domain columns."""
    cells = table.data.column(image)

    def load(row: int) -> Any:
        return ImageFile.of(f"in row {row} of the Parquet copy", cells[row]["bytes"].as_py())

    domains = table.data.column(domain).to_pylist() if domain else None
    return Rows.of(table.data.column(label).to_pylist(), load, domains)
