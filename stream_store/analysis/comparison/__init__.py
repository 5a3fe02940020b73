"""`compare`: methods by streams by seeds, tuned on validation rows, as a table for a paper."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, require_baselines, unknown_choice
from stream_store._util.files import csv_text, file_name, parse_json, write_bytes, write_text
from stream_store._util.signatures import keyword_options
from stream_store.analysis.comparison import formats
from stream_store.analysis.comparison.method_results import method_results
from stream_store.analysis.comparison.run_rows import run_rows
from stream_store.analysis.comparison.table import PaperTable, as_list
from stream_store.evaluation.options import DEFAULTS, DESCRIPTIONS, RunOptions
from stream_store.experiments.comparison import run_comparison
from stream_store.experiments.executors import ExecutorSettings
from stream_store.experiments.experiment import as_streams
from stream_store.experiments.planning import plan_entries, streams_by_title
from stream_store.streams.stream import Stream

TABLE_FILES = {
    "table.md": "markdown",
    "table.csv": "csv",
    "table.tex": "latex",
    "tabular.tex": "tabular",
}
COMPARISON_FILE = "comparison.json"


class Comparison(dict[str, Any]):
    """The dict that `compare` returns. `Comparison(json.load(file))` restores a saved one.

    Its keys are:

    - `results`: the results of each method on each stream, as `evaluate` returns them.
    - `entries`: for each stream and method, their titles, the index of its `result` in that list
      (None if it has none), its `seeds`, whether it is an `upper_bound`, and its `choice`: the
      options that were tried, their validation scores, and the one that was taken. An entry also
      has the `defaults` of its options, whether it was run `from_object` instead of from a name or
      a class, the number of `test_rows`, and a `tasks_hash` that is equal for streams that differ
      only in their features. It is marked `copied` if `reproduce` could not run it.
    - `failures`: each job that failed, with its `error`.
    - `dummy`: the name, seed and recipe of each dummy stream, if any was given.
    - `command`: the command line, if the `compare` command made the comparison.
    - `table`: the arguments of `save`, in a saved comparison.
    """

    def __init__(self, content: Mapping[str, Any] | None = None, **keys: Any) -> None:
        super().__init__(content or {}, **keys)

    def table(
        self,
        form: str = "markdown",
        scores: Sequence[str] | None = None,
        methods: Sequence[str] | None = None,
        spread: str = "interval",
        rank: str = "methods",
        label: str | None = None,
    ) -> str:
        """Returns the table of scores, its caption, and the options that were chosen.

        Args:
            form: markdown, csv, latex, or tabular for LaTeX without a float and a caption. LaTeX
                needs the booktabs package.
            scores: The scores to show, by key. By default the two that suit each stream.
            methods: The titles of the methods to show. By default, all.
            spread: What follows ±: the mean's 95% `interval`, or `sd`, the standard deviation.
            rank: What the rows are: `methods`, or `streams` to rank encoders against each other.
            label: The LaTeX label. By default it is made from the titles above the columns.
        """
        if form not in formats.WRITERS:
            raise StreamStoreError(unknown_choice("format", form, formats.WRITERS))
        table = PaperTable(method_results(self), scores, methods, spread, rank, label)
        return formats.WRITERS[form](table)

    def rows(self) -> list[dict[str, Any]]:
        """Returns a flat dict of unrounded scores for each run, ready for `pandas.DataFrame`.

        Each option that any method sets is a key, such as `memory`, `detector.threshold` or
        `stream.increments`. Its value is None for a method that does not have the option.
        """
        return run_rows(method_results(self))

    def save(
        self,
        folder: str | os.PathLike[str],
        scores: Sequence[str] | None = None,
        methods: Sequence[str] | None = None,
        spread: str = "interval",
        rank: str = "methods",
        label: str | None = None,
        plot: Sequence[str] | None = None,
    ) -> list[Path]:
        """Writes the table in each format, runs.csv, comparison.json and curves.pdf.

        Args:
            folder: The folder for the files.
            scores: As for `table`.
            methods: As for `table`. Only these methods get a curve.
            spread: As for `table`. It also sets the band around each curve.
            rank: As for `table`.
            label: As for `table`.
            plot: Options, or `bytes`. For each, the table's first score is plotted against it in
                a file such as by-memory.pdf.

        Returns:
            The files' paths. There is no curves.pdf if no run has a curve.
        """
        require_baselines("matplotlib")
        from stream_store.analysis.comparison.figure import curves_pdf
        from stream_store.analysis.comparison.option_figure import option_pdf

        table, rows = (
            PaperTable(method_results(self), scores, methods, spread, rank, label),
            self.rows(),
        )
        plotted = as_list(plot)
        arguments = {"scores": as_list(scores), "methods": as_list(methods), "spread": spread}
        saved = self | {"table": arguments | {"rank": rank, "label": label, "plot": plotted}}
        texts = {name: formats.WRITERS[form](table) for name, form in TABLE_FILES.items()}
        texts["runs.csv"] = csv_text([*rows[:1], *(row.values() for row in rows)])
        texts[COMPARISON_FILE] = json.dumps(saved, indent=2) + "\n"
        outdated = ["curves.pdf", *map(_plot_file, _earlier_plots(Path(folder)))]
        for name, text in texts.items():  # These come first, so a mistyped plot loses no result.
            write_text(Path(folder, name), text)
        for name in outdated:  # An older figure would be mistaken for this table's.
            Path(folder, name).unlink(missing_ok=True)
        figures = {"curves.pdf": curves_pdf(table)}
        if any(each.is_complete for each in table.results):
            figures |= {_plot_file(name): option_pdf(table, name, plotted) for name in plotted}
        for name, pdf in figures.items():
            if pdf:
                write_bytes(Path(folder, name), pdf)
        return [Path(folder, name) for name, content in (texts | figures).items() if content]


@keyword_options(DESCRIPTIONS, DEFAULTS)
def compare(
    streams: Stream | Sequence[Stream] | Mapping[str, Any],
    methods: Any,
    *,
    seeds: Sequence[int] | None = None,
    choose_by: str | None = None,
    validation_seeds: Sequence[int] = (0,),
    dummy: Stream | Sequence[Stream] | None = None,
    jobs: int | None = None,
    threads: int = 1,
    engine: str = "local",
    ray_address: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    fresh: bool = False,
    **options: Any,
) -> Comparison:
    """Runs each method on each stream under each seed, with options chosen on validation rows.

    A job that fails is listed under `failures`, and the others continue. It gives a warning but
    raises no error, so check that list.

    Args:
        streams: A stream, a list of streams, or a dict of them by title.
        methods: A list of methods, or a dict of them by title. A method is a learner as `evaluate`
            takes it, or a dict with its `learner` and any of `detector`, `learner_options`,
            `detector_options`, `grid`, `choose_by`, `streams`, `title` and the run options below.
            A grid maps options to lists of values, as in {"shrinkage": [0.001, 0.1]}. A
            detector's option is spelt `detector.NAME`.
        seeds: The seeds that are tested. By default, the streams' own.
        choose_by: The validation score that picks a point of each grid. By default accuracy; for
            the options of a detector that only watches, F1.
        validation_seeds: The seeds under which each point is tried.
        dummy: The streams on which untrained detectors are tuned first. By default, each scored
            recipe under other seeds.
        jobs: How many jobs run at once, each in a process of its own. By default they run in turn
            in this process, or as many at once as Ray can hold.
        threads: The number of threads of each job.
        engine: local or ray.
        ray_address: The cluster to join. By default, one is started on this machine.
        folder: A store in which to keep finished jobs, so that a later call reuses them.
        fresh: Whether to run finished jobs again.
        **options: The fields of `RunOptions`.

    Returns:
        A `Comparison`: a dict of the results, which also makes their table and curves.
    """
    require_baselines("scipy")
    RunOptions.parse(options, "compare")
    settings = ExecutorSettings.parse(
        {"jobs": jobs, "threads": threads, "engine": engine, "ray_address": ray_address}, "compare"
    )
    shared = options | {"choose_by": choose_by}
    titled_streams = streams_by_title(streams, seeds)
    entries = plan_entries(titled_streams, methods, shared, validation_seeds, dummy, folder)
    found = Comparison(run_comparison(entries, settings, fresh))
    if dummy is not None:
        found["dummy"] = [
            {"name": each.name, "seed": each.seed, "recipe": each.recipe.as_json()}
            for each in as_streams(dummy, "dummy")
        ]
    return found


def _plot_file(option: str) -> str:
    return f"by-{file_name(option)}.pdf"


def _earlier_plots(folder: Path) -> list[str]:
    """Returns the options that were plotted when a comparison was last saved in a folder."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return list(map(str, parse_json((folder / COMPARISON_FILE).read_bytes())["table"]["plot"]))
    return []
