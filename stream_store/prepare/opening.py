"""Opens a built-in dataset or the user's data as labelled rows, and applies the row limit."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.messages import warn
from stream_store._util.registry import add_import_folder
from stream_store._util.sampling import stratified_sample
from stream_store._util.text import format_count, format_names, printable
from stream_store.prepare.encoders.base import EncoderSettings
from stream_store.prepare.file_scan import FileHashes, FileScanner
from stream_store.prepare.parallel.pool import WorkerPool
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources import built_in_source
from stream_store.prepare.sources.base import Content, Dataset, Rows, Source
from stream_store.prepare.sources.images import ImageFile
from stream_store.prepare.sources.items import UnreadableFile
from stream_store.prepare.user_data.location import on_disk
from stream_store.store.label_checks import check_classes

MAX_SKIPPED_SHOWN = 20
_MODALITIES = {"images": "vision", "texts": "text", "audio": "audio", "features": "unknown"}


@dataclass(frozen=True)
class DatasetRequest:
    """Names a dataset, and the places where its files may be."""

    root: Path
    name: str
    settings: DatasetSettings
    mirror: Path | None = None
    module_folders: tuple[Path, ...] = ()  # These may hold the user's code.
    download_root: Path | None = None  # The store that keeps downloads, if it is not `root`.
    encoder: EncoderSettings | None = None  # If one is chosen, it decides what is read.
    may_download: bool = True  # Whether the missing files of a built-in dataset are downloaded.

    def with_absolute_paths(self) -> "DatasetRequest":
        """Returns an equal request for a process that has another working folder."""
        path = self.settings.path
        if path and on_disk(path):
            path = str(Path(path).expanduser().absolute())
        return replace(
            self,
            root=self.root.absolute(),
            settings=self.settings.model_copy(update={"path": path}),
            mirror=self.mirror.absolute() if self.mirror else None,
            module_folders=tuple(folder.absolute() for folder in (Path(), *self.module_folders)),
            download_root=self.download_root.absolute() if self.download_root else None,
        )

    def add_module_folders(self) -> None:
        """Lets this process import the user's code."""
        for folder in self.module_folders:
            add_import_folder(folder)

    @property
    def built_in_source(self) -> Source | None:
        """Returns the dataset's `Source` if it is built in, or else None."""
        return built_in_source(self.settings.source_name(self.name))


@dataclass(frozen=True)
class OpenDataset:
    """A dataset, with the type and the modality of its items."""

    dataset: Dataset
    content: Content
    modality: str

    def summary(self, name: str) -> str:
        """Returns some lines on how the dataset was read, and on everything that was left out."""
        dataset = self.dataset
        metadata = dataset.metadata
        test_rows = format_count(len(dataset.test.ids), "test row", "test rows")
        sizes = f"{len(dataset.train.ids):,} training and {test_rows}"
        if metadata["limit"]:
            sizes = f"a sample of {sizes}"
        classes = dataset.class_names.values()
        lines = [
            f"Read {name} as {metadata.get('read_as') or 'the built-in dataset'}.",
            f"split: {metadata.get('split', 'the official one')}; {sizes}",
            f"{format_count(len(classes), 'class', 'classes')}: {format_names(classes)}",
        ]
        if names := list((dataset.domain_names or {}).values()):
            lines.append(f"{format_count(len(names), 'domain', 'domains')}: {format_names(names)}")
        if times := metadata.get("times"):
            lines.append(times)
        lines += [f"left out: {reason}" for reason in dict.fromkeys(metadata.get("left_out", ()))]
        if unused := metadata.get("unused_columns"):
            lines.append(f"unused columns: {', '.join(unused)}")
            if dataset.train.groups is None:
                lines.append(
                    "If one of them identifies a patient or a recording, pass it as --group-column."
                )
        if repeated := metadata.get("repeated_or_empty_rows"):
            lines.append(f"left out: {repeated:,} repeated or empty rows")
        skipped = metadata.get("skipped", [])
        lines += [f"skipped {row['row']}: {row['reason']}" for row in skipped[:MAX_SKIPPED_SHOWN]]
        return "\n  ".join(map(printable, lines))

    def warn_of_doubts(self, name: str) -> None:
        """Gives a warning for each guess, and one if rows were skipped."""
        for guess in self.dataset.metadata.get("guesses", ()):
            warn(**guess)
        if skipped := self.dataset.metadata.get("skipped"):
            summary = f"{name}: unreadable rows that were skipped: {len(skipped):,}."
            warn("rows-skipped", summary, "`stream-store show` lists them.")


def open_dataset(
    request: DatasetRequest, workers: int | None = None, check_files: bool = True
) -> OpenDataset:
    """Reads a dataset's labels. Its items are loaded later, when they are encoded.

    Args:
        request: The dataset.
        workers: The number of processes that read the user's images or clips.
        check_files: Whether to decode those files now, so that a damaged one is named before any
            time is spent on encoding. With `limit` they are not, because most will be dropped.
            With `skip_unreadable` they always are, because the result decides which rows exist.
    """
    require_pipeline("PIL", "requests")
    settings = request.settings
    decode = bool(settings.skip_unreadable or (check_files and not settings.limit))
    with WorkerPool(workers) as pool:
        return read_dataset(request, FileScanner(pool, decode))


def read_dataset(request: DatasetRequest, scanner: FileScanner | None) -> OpenDataset:
    """Without a `scanner`, as in a dry run, the user's images and clips are not read."""
    from stream_store.prepare.user_data.plugin import read_plugin
    from stream_store.prepare.user_data.reading import read_own

    settings = request.settings
    if built_in := request.built_in_source:
        dataset = _read_built_in(request, built_in)
        content = built_in.content
    elif source := settings.source_name(request.name):
        dataset, content = read_plugin(source, settings, scanner)
    else:
        encoder = request.encoder
        numeric = encoder is not None and tuple(encoder.reads) == ("features",)
        dataset, content = read_own(
            settings, encoder.model_reads if encoder else tuple, numeric, scanner
        )
    limit = settings.limit
    sizes = {"train": len(dataset.train.ids), "test": len(dataset.test.ids)}
    for split, size in sizes.items():
        if not size and (split == "train" or settings.holdout != 0):
            raise StreamStoreError(f"{request.name} has no {split} rows. Check its files.")
    title = settings.path or request.name
    # A sample of a built-in dataset is allowed to have only one class.
    if not built_in or np.ptp(dataset.train.labels):
        check_classes(title, dataset.class_names, dataset.train.labels, dataset.test.labels)
    dataset = replace(
        dataset,
        train=_sample_rows(dataset.train, limit, "train"),
        test=_sample_rows(dataset.test, limit, "test"),
        metadata={"dataset": request.name, **dataset.metadata, "rows": sizes, "limit": limit},
    )
    if built_in and scanner and settings.skip_unreadable and content == "images":
        dataset = _without_unreadable_images(dataset, scanner)
    modality = (settings.modality or _MODALITIES[content]).strip().lower()
    return OpenDataset(dataset, content, modality)


def _read_built_in(request: DatasetRequest, source: Source) -> Dataset:
    from stream_store.prepare.fetch import fetch

    name, settings = request.name, request.settings
    root = request.download_root or request.root
    fetched = fetch(root, name, settings, request.mirror, request.may_download)
    try:
        dataset = fetched.distribution.read(fetched.paths)
    except StreamStoreError:
        raise
    except Exception as error:  # The errors of the various file formats have no common base.
        files = ", ".join(map(str, fetched.paths.values()))
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise StreamStoreError(f"cannot read {name} from {files}: {cause}") from error
    # Other data in the layout of a published dataset must not be credited to its authors.
    only_layout = settings.source and fetched.receipt.get("unofficial")
    origin = {"layout": settings.source} if only_layout else {"credit": source.credit}
    return replace(dataset, metadata=origin | fetched.receipt | dataset.metadata)


def _without_unreadable_images(dataset: Dataset, scanner: FileScanner) -> Dataset:
    """Returns the dataset without the images that cannot be decoded. Its metadata lists them."""
    skipped, splits = [], []
    for rows in (dataset.train, dataset.test):
        kept = list(range(len(rows.ids)))
        if isinstance(rows.load(int(rows.ids[0])), ImageFile):
            results = list(scanner.scan(map(rows.load, rows.ids.tolist()), len(rows.ids)))
            errors = [result for result in results if isinstance(result, UnreadableFile)]
            skipped += [{"row": error.name, "reason": error.reason} for error in errors]
            kept = [position for position in kept if isinstance(results[position], FileHashes)]
        if not kept:
            raise StreamStoreError(f"a whole split is unreadable: {skipped[-1]['reason']}")
        splits.append(rows.pick(np.array(kept)))
    metadata = dataset.metadata | {"skipped": skipped}
    return replace(dataset, train=splits[0], test=splits[1], metadata=metadata)


def _sample_rows(rows: Rows, limit: int | None, split: str) -> Rows:
    """Returns at most `limit` rows, stratified by class and, if possible, by domain."""
    if not limit or not len(rows.ids):
        return rows
    strata = rows.labels
    if rows.domains is not None:
        pairs = strata * (rows.domains.max() + 1) + rows.domains
        if len(np.unique(pairs)) <= limit:  # Every domain of every class fits in the sample.
            strata = pairs
    return rows.pick(stratified_sample(strata, limit, ("limit", split)))
