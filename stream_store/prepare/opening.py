"""Opens a built-in dataset or the user's own as labelled rows, sampled if a limit is set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stream_store._util.errors import StreamStoreError, require_pipeline
from stream_store._util.messages import logger, warn
from stream_store._util.registry import search_in
from stream_store._util.sampling import stratified_sample
from stream_store._util.text import format_count, format_names, printable
from stream_store.prepare.file_scan import FileHashes, FileScanner
from stream_store.prepare.parallel.pool import WorkerPool
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources import published
from stream_store.prepare.sources.base import Content, Dataset, Rows, Source
from stream_store.prepare.sources.images import ImageFile
from stream_store.prepare.sources.items import UnreadableFile
from stream_store.prepare.user_data.location import on_disk
from stream_store.store.label_checks import check_classes

SKIPPED_SHOWN = 20
_MODALITIES = {"images": "vision", "texts": "text", "audio": "audio", "features": "unknown"}


@dataclass(frozen=True)
class DatasetRequest:
    """Which dataset is wanted, and where its files may be."""

    root: Path
    name: str
    settings: DatasetSettings
    mirror: Path | None = None
    modules: tuple[Path, ...] = ()  # folders in which the user's code may be
    downloads: Path | None = None  # another store, in which downloaded files are kept
    reads: Sequence[str] = ()  # what the encoder takes, if one has been chosen

    def anchored(self) -> "DatasetRequest":
        """With absolute paths, for a process that has another working folder."""
        path = self.settings.path
        if path and on_disk(path):
            path = str(Path(path).expanduser().absolute())
        settings = self.settings.model_copy(update={"path": path})
        mirror = self.mirror and self.mirror.absolute()
        modules = tuple(folder.absolute() for folder in (Path(), *self.modules))
        root, downloads = self.root.absolute(), self.downloads and self.downloads.absolute()
        return replace(
            self, root=root, downloads=downloads, settings=settings, mirror=mirror, modules=modules
        )

    def find_modules(self) -> None:
        """Lets this process import the user's code."""
        for folder in self.modules:
            search_in(folder)

    @property
    def published(self) -> Source | None:
        """The built-in dataset that is wanted, if it is one."""
        return published(self.settings.source_of(self.name))


@dataclass(frozen=True)
class OpenDataset:
    """A dataset, and what its items are."""

    dataset: Dataset
    content: Content
    modality: str

    def explain(self, name: str) -> None:
        """Says what was understood, and all that was left out."""
        dataset, metadata = self.dataset, self.dataset.metadata
        sizes = f"{len(dataset.train.ids):,} training and {len(dataset.test.ids):,} test rows"
        if metadata["limit"]:
            sizes = f"a sample of {sizes}"
        classes = dataset.class_names.values()
        lines = [
            f"Read {name} as {metadata.get('read_as') or 'the built-in dataset'}.",
            f"split: {metadata.get('split', 'the official one')}; {sizes}",
            f"{format_count(len(classes), 'class', 'classes')}: {format_names(classes)}",
        ]
        if domains := list((dataset.domain_names or {}).values()):
            lines.append(
                f"{format_count(len(domains), 'domain', 'domains')}: {format_names(domains)}"
            )
        if times := metadata.get("times"):
            lines.append(times)
        lines += [f"left out: {what}" for what in dict.fromkeys(metadata.get("left_out", ()))]
        if repeated := metadata.get("repeated_or_empty_rows"):
            lines.append(f"left out: {repeated:,} repeated or empty rows")
        skipped = metadata.get("skipped", [])
        lines += [f"skipped {each['row']}: {each['reason']}" for each in skipped[:SKIPPED_SHOWN]]
        logger.info("\n  ".join(map(printable, lines)))
        if skipped:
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
        return _open(request, FileScanner(pool, decode))


def _open(request: DatasetRequest, scanner: FileScanner) -> OpenDataset:
    from stream_store.prepare.user_data.plugin import read_plugin
    from stream_store.prepare.user_data.reading import read_own

    if request.published:
        dataset, content = _built_in(request, request.published), request.published.content
    elif source := request.settings.source_of(request.name):
        dataset, content = read_plugin(source, request.settings, scanner)
    else:
        dataset, content = read_own(request.settings, request.reads, scanner)
    limit = request.settings.limit
    sizes = {"train": len(dataset.train.ids), "test": len(dataset.test.ids)}
    for split, size in sizes.items():
        if not size and (split == "train" or request.settings.holdout != 0):
            raise StreamStoreError(f"{request.name} has no {split} rows. Check its files.")
    title = request.settings.path or request.name
    if not request.published or np.ptp(dataset.train.labels):  # a sample may hold a single class
        check_classes(title, dataset.class_names, dataset.train.labels, dataset.test.labels)
    dataset = replace(
        dataset,
        train=_sampled(dataset.train, limit, "train"),
        test=_sampled(dataset.test, limit, "test"),
        metadata={"dataset": request.name, **dataset.metadata, "rows": sizes, "limit": limit},
    )
    if request.published and request.settings.skip_unreadable and content == "images":
        dataset = _readable(dataset, scanner)
    modality = (request.settings.modality or _MODALITIES[content]).strip().lower()
    return OpenDataset(dataset, content, modality)


def _built_in(request: DatasetRequest, source: Source) -> Dataset:
    from stream_store.prepare.fetch import fetch

    name, settings = request.name, request.settings
    fetched = fetch(request.downloads or request.root, name, settings, request.mirror)
    try:
        dataset = fetched.copy.read(fetched.paths)
    except StreamStoreError:
        raise
    except Exception as error:  # tar, zip, pickle, MATLAB and Parquet readers share no base
        files = ", ".join(map(str, fetched.paths.values()))
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise StreamStoreError(f"cannot read {name} from {files}: {cause}") from error
    # Files that only borrow a layout are not that dataset, and do not get its credit.
    borrowed = settings.source and fetched.receipt.get("unofficial")
    origin = {"layout": settings.source} if borrowed else {"credit": source.credit}
    return replace(dataset, metadata=origin | fetched.receipt | dataset.metadata)


def _readable(dataset: Dataset, scanner: FileScanner) -> Dataset:
    """Returns the dataset without the image files that cannot be decoded, which it lists."""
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


def _sampled(rows: Rows, limit: int | None, split: str) -> Rows:
    if not limit or not len(rows.ids):
        return rows
    strata = rows.labels
    if rows.domains is not None:
        pairs = strata * (rows.domains.max() + 1) + rows.domains
        if len(np.unique(pairs)) <= limit:  # room for every domain of every class
            strata = pairs
    return rows.pick(stratified_sample(strata, limit, ("limit", split)))
