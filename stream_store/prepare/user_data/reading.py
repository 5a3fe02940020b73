"""Reads the user's data: lists its files, infers a plan, follows it, and checks the result."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.file_scan import FileScanner
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources.audio import AudioFile
from stream_store.prepare.sources.base import Content, Dataset
from stream_store.prepare.sources.images import ImageFile
from stream_store.prepare.user_data.assembly import assemble
from stream_store.prepare.user_data.examples import Examples
from stream_store.prepare.user_data.files import MAX_TEXT_LENGTH, folder_files
from stream_store.prepare.user_data.infer.sources import infer_plan
from stream_store.prepare.user_data.location import receipt
from stream_store.prepare.user_data.plan import ArrayPlan, FolderPlan, TablePlan
from stream_store.prepare.user_data.readers.arrays import read_arrays
from stream_store.prepare.user_data.readers.table_rows import read_table


def read_own(
    settings: DatasetSettings,
    encoder_reads: Callable[[], Sequence[str]],
    numeric: bool,
    scanner: FileScanner | None,
) -> tuple[Dataset, Content]:
    """Returns the dataset at `settings.path`, and what its items are.

    Args:
        settings: The user's options.
        encoder_reads: Returns the kinds of content that the encoder takes, or nothing if no encoder
            is chosen. It is called only if the data offers several kinds.
        numeric: Whether a table's columns are wanted as features.
        scanner: Reads images and clips. Without one, as in a dry run, they are only listed.
    """
    path = Path(str(settings.path)).expanduser()
    files = folder_files(path) if path.is_dir() else None
    previous_limit = csv.field_size_limit(MAX_TEXT_LENGTH)  # The limit is global to the process.
    try:
        plan, origin = infer_plan(settings, files, encoder_reads, numeric)
        examples = Examples(plan, settings, scanner)
        for where, reason in plan.unreadable:
            examples.reject(where, reason)
        for name, parts in plan.sources:
            with examples.one_file(name):
                for part in parts:
                    _READERS[type(part)](part, examples)
    finally:
        csv.field_size_limit(previous_limit)
    dataset = assemble(examples)
    assert examples.content
    if scanner:
        origin = receipt(settings, files, examples.checksums) | origin
    return replace(dataset, metadata=origin | dataset.metadata), examples.content


def _read_folder(plan: FolderPlan, examples: Examples) -> None:
    for file, annotation in plan.files:
        if annotation is None:
            examples.skip_position()
        elif annotation.label is None and annotation.split in (None, "train"):
            examples.reject(file.where, "it is in no class folder")
        elif annotation.label is None:  # It is judged later, with its split's other such rows.
            examples.add(plan.content, file.where, b"", bytes, annotation)
        elif plan.content == "texts":
            try:
                text = "".join(file.iterate_lines(examples.settings.encoding, MAX_TEXT_LENGTH))
            except StreamStoreError as error:
                examples.reject(file.where, str(error).rstrip("."), label=annotation.label)
            else:
                examples.add_text(file.where, [text], annotation)
        else:
            file_type = AudioFile if plan.content == "audio" else ImageFile
            examples.add_file(file_type(file.where, file.reader()), annotation)


_READERS: dict[type, Callable[..., None]] = {
    TablePlan: read_table,
    ArrayPlan: read_arrays,
    FolderPlan: _read_folder,
}
