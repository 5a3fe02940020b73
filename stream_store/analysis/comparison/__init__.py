"""`compare`: methods by streams by seeds, tuned on validation rows, as a table for a paper."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, require_baselines, unknown_choice
from stream_store._util.files import csv_text, write_bytes, write_json, write_text
from stream_store._util.signatures import keyword_options
from stream_store._util.text import format_options
from stream_store.analysis.comparison import formats
from stream_store.analysis.comparison.method_results import MethodResult, method_results
from stream_store.analysis.comparison.table import PaperTable
from stream_store.evaluation.options import DEFAULTS, DESCRIPTIONS, RunOptions
from stream_store.evaluation.scores import SCORES
from stream_store.experiments.comparison import run_comparison
from stream_store.experiments.executors import ExecutorSettings
from stream_store.experiments.planning import plan_entries, streams_by_title
from stream_store.streams.stream import Stream

FILES = ("table.md", "table.csv", "table.tex", "runs.csv", "comparison.json", "curves.pdf")


class Comparison(dict[str, Any]):
    """The dict that `compare` returns. `Comparison(json.load(file))` restores a saved one.

    Its keys are:

    - `results`: the results of each method on each stream, as `evaluate` returns them.
    - `entries`: for each stream and method, their titles, the index of its `result` in that list
      (None if it has none), its `seeds`, whether it is an `upper_bound`, and its `choice`: the
      options that were tried, their validation scores, and the one that was taken.
    - `failures`: each job that failed, with its `error`.
    """

    def __init__(self, content: Mapping[str, Any] | None = None, **keys: Any) -> None:
        super().__init__(content or {}, **keys)

    def table(
        self,
        form: str = "markdown",
        scores: Sequence[str] | None = None,
        methods: Sequence[str] | None = None,
        spread: str = "interval",
    ) -> str:
        """Returns the table of scores, its caption, and the options that were chosen.

        Args:
            form: markdown, latex (which needs the booktabs package) or csv.
            scores: The scores to show, by key. By default the two that suit each stream.
            methods: The titles of the rows to show. By default, all.
            spread: What follows ±: the mean's 95% `interval`, or `sd`, the standard deviation.
        """
        if form not in formats.WRITERS:
            raise StreamStoreError(unknown_choice("format", form, formats.WRITERS))
        return formats.WRITERS[form](PaperTable(method_results(self), scores, methods, spread))

    def rows(self) -> list[dict[str, Any]]:
        """Returns a flat dict of unrounded scores for each run, ready for `pandas.DataFrame`."""
        results = method_results(self)
        keys = [key for key in SCORES if any(each.scores(key) for each in results)]
        return [_flat_row(each, run, keys) for each in results for run in each.runs]

    def save(
        self,
        folder: str | os.PathLike[str],
        scores: Sequence[str] | None = None,
        methods: Sequence[str] | None = None,
        spread: str = "interval",
    ) -> list[Path]:
        """Writes table.md, table.csv, table.tex, runs.csv, comparison.json and curves.pdf.

        Args:
            folder: The folder for the files.
            scores: As for `table`.
            methods: As for `table`. Only these methods get a curve.
            spread: As for `table`. It also sets the band around each curve.

        Returns:
            The files' paths. There is no PDF if no run has a curve.
        """
        require_baselines("matplotlib")
        from stream_store.analysis.comparison.figure import curves_pdf

        table, rows = PaperTable(method_results(self), scores, methods, spread), self.rows()
        markdown, csv, latex, runs, everything, curves = paths = [
            Path(folder, name) for name in FILES
        ]
        write_text(markdown, formats.as_markdown(table))
        write_text(csv, formats.as_csv(table))
        write_text(latex, formats.as_latex(table))
        write_text(runs, csv_text([*rows[:1], *(row.values() for row in rows)]))
        write_json(everything, self)
        if pdf := curves_pdf(table):
            write_bytes(curves, pdf)
        else:
            curves.unlink(missing_ok=True)  # An older figure would be mistaken for this table's.
        return [path for path in paths if path.exists()]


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
    return Comparison(run_comparison(entries, settings, fresh))


def _flat_row(result: MethodResult, run: Any, keys: list[str]) -> dict[str, Any]:
    return {
        "stream": result.stream,
        "method": result.method,
        "chosen": format_options(result.choice["options"]) if result.choice else "",
        "split": result.split,
        "seed": run["seed"],
        "same_as_seed": run.get("same_as_seed"),
        **{key: run.get(key) for key in keys},
        **{f"seconds_{part}": seconds for part, seconds in run["seconds"].items()},
        "fingerprint": run["fingerprint"],
    }
