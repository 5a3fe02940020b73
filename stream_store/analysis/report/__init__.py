"""One self-contained page on some streams and their runs.

The page has no script and fetches nothing. The last stage of `dvc repro` writes it to
`data/report/index.html`. In a store with no built streams and no runs, each feature set is shown as
a stream.

- For each stream, it shows the timeline (up to 100 tasks), t-SNE and the transfer matrix (40
  tasks), how well tasks can be told apart, concepts, provenance, classes and the audit. For a
  class-incremental stream, it lists each task's classes (1,000 tasks).
- For up to 20 methods, it shows learning curves and, for the first seed, the task matrix and the
  detector's scores against the true boundaries. Class-incremental streams show accuracy, and others
  show AUC. Ordered streams show online accuracy over time.
- The results table is also written beside the page, as `NAME-results.tex` and `NAME-results.csv`.
  Runs on validation rows are kept apart. A run with other stream options, or on features that have
  since been replaced, is marked in brackets.

Every table can be saved from the page as CSV or LaTeX. Names in non-Latin scripts need a LaTeX
engine that reads Unicode.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stream_store._util.errors import StreamStoreError, require_baselines
from stream_store._util.files import check_writable, write_text
from stream_store._util.messages import warn
from stream_store.api import Store
from stream_store.experiments.results import Results
from stream_store.experiments.run_store import RunStore
from stream_store.experiments.titles import results_with_titles
from stream_store.store.remote import children
from stream_store.streams.stream import Stream


def write_report(
    store: Store,
    output: str | os.PathLike[str],
    streams: Stream | Sequence[Stream] | None = None,
    *,
    folder: str | os.PathLike[str] | None = None,
) -> list[Path]:
    """Writes one self-contained page on some streams and their runs.

    Args:
        store: The store that holds them.
        output: The HTML file. The results go beside it, as LaTeX and CSV.
        streams: By default, those that the pipeline built or that have runs.
        folder: Where the runs are, if not in the store.

    Returns:
        The paths of the files that it wrote, the page first.
    """
    require_baselines("jinja2", "matplotlib", "sklearn")
    from stream_store.analysis.report import page, tables

    path = Path(output)
    check_writable(path.parent, "Choose another --output.")
    run_folder = Path(folder) if folder else store.root
    summaries = results_with_titles(RunStore(run_folder)) if isinstance(run_folder, Path) else []
    chosen = (
        [streams] if isinstance(streams, Stream) else streams or _default_streams(store, summaries)
    )
    if not chosen:
        raise StreamStoreError(f"{store.root} has nothing to report on. `dvc repro` builds it.")
    if streams:
        summaries = [each for each in summaries if each["stream"] in {s.name for s in chosen}]
    unmodified = list(chosen) if streams else [_unmodified_stream(store, each) for each in chosen]
    files = {path: page.render(store, list(chosen), unmodified, summaries)}
    if summaries:
        by_split = tables.results_tables(summaries, unmodified)
        latex = [f"% On {split} rows.\n{table.latex()}" for split, table in by_split.items()]
        files[path.with_name(f"{path.stem}-results.tex")] = "\n".join(latex)
        files[path.with_name(f"{path.stem}-results.csv")] = tables.results_table(
            summaries, unmodified
        ).csv()
    for file, text in files.items():
        write_text(file, text)
    return list(files)


def _default_streams(store: Store, summaries: list[Results]) -> list[Stream]:
    """Returns the streams that have a lock file or runs, or else a stream for each feature set."""
    locks = {}
    for folder in children(store.root / "streams"):
        seeds = [each for each in children(folder) if each.name.startswith("seed-")]
        if seeds:
            locks[folder.name] = min(seeds, key=lambda each: (len(each.name), each.name))
    results_by_stream: dict[str, list[Results]] = {}
    for summary in summaries:
        results_by_stream.setdefault(summary["stream"], []).append(summary)
    streams = []
    for name in sorted(locks | results_by_stream):
        try:
            streams.append(
                store.load(str(locks[name]))
                if name in locks
                else _stream_of_runs(store, results_by_stream[name])
            )
        except StreamStoreError as error:
            warn("stream-left-out", f"{name} is left out: {error}")
    return streams or [store.stream([name]) for name in store]


def _stream_of_runs(store: Store, summaries: list[Results]) -> Stream:
    """Rebuilds the stream of some runs. It prefers the recipe that now has the stream's name."""
    name, seed = summaries[-1]["stream"], summaries[-1]["runs"][0]["seed"]
    with suppress(StreamStoreError):
        named = store.stream(name, seed)
        if named.recipe.as_json() in [each["recipe"] for each in summaries]:
            return named
    options = dict(summaries[-1]["recipe"])
    stream = store.stream(options.pop("features", ()), seed, **options)
    stream.name = name
    return stream


def _unmodified_stream(store: Store, stream: Stream) -> Stream:
    """Returns the stream that the name alone stands for. Titles show how runs differ from it."""
    try:
        return store.stream(stream.name, stream.seed)
    except StreamStoreError:
        return stream
