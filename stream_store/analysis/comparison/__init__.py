"""`compare`: methods by streams by seeds, tuned on validation rows, as a table for a paper."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, require_baselines, unknown
from stream_store._util.files import csv_text, write_bytes, write_json, write_text
from stream_store._util.signatures import keyword_options
from stream_store.analysis.comparison import formats
from stream_store.analysis.comparison.lines import Line, lines_of
from stream_store.analysis.comparison.table import PaperTable
from stream_store.evaluation import comparing
from stream_store.evaluation.contender import spelt
from stream_store.evaluation.engines import Workers
from stream_store.evaluation.entry import Entry
from stream_store.evaluation.options import DEFAULTS, DESCRIPTIONS, RunOptions
from stream_store.evaluation.scores import SCORES
from stream_store.streams.stream import Stream

FILES = ("table.md", "table.csv", "table.tex", "runs.csv", "comparison.json", "curves.pdf")


class Comparison(dict[str, Any]):
    """What `compare` gives. `Comparison(json.load(file))` brings a saved one back.

    Its keys are:

    - `results`: each method's on each stream, as `evaluate` gives them.
    - `entries`: for each stream and method, their titles, the place of its `result` in that list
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
        """The table, its notes, and the options that were chosen.

        Args:
            form: markdown, latex (which needs the booktabs package) or csv.
            scores: The scores to show, by key. By default the two that suit each stream.
            methods: The titles of the rows to show. By default, all.
            spread: What follows ±: the mean's 95% `interval`, or `sd`, the standard deviation.
        """
        if form not in formats.WRITERS:
            raise StreamStoreError(unknown("format", form, formats.WRITERS))
        return formats.WRITERS[form](PaperTable(lines_of(self), scores, methods, spread))

    def rows(self) -> list[dict[str, Any]]:
        """A flat dict for each run, with unrounded scores: `pandas.DataFrame(found.rows())`."""
        lines = [line for line in lines_of(self) if line.results]
        keys = [key for key in SCORES if any(line.values(key) for line in lines)]
        return [_flat(line, run, keys) for line in lines for run in line.runs]

    def save(
        self,
        folder: str | os.PathLike[str],
        scores: Sequence[str] | None = None,
        methods: Sequence[str] | None = None,
        spread: str = "interval",
    ) -> list[Path]:
        """Writes table.md, table.csv, table.tex, runs.csv, comparison.json and curves.pdf.

        Args:
            folder: Where they go.
            scores: As for `table`.
            methods: As for `table`; the curves are theirs too.
            spread: As for `table`; it is also the band around each curve.

        Returns:
            The files' paths. There is no PDF if no run has a curve.
        """
        require_baselines("matplotlib")
        from stream_store.analysis.comparison.curves import curves_pdf

        table, rows = PaperTable(lines_of(self), scores, methods, spread), self.rows()
        markdown, csv, latex, runs, whole, curves = paths = [Path(folder, name) for name in FILES]
        write_text(markdown, formats.as_markdown(table))
        write_text(csv, formats.as_csv(table))
        write_text(latex, formats.as_latex(table))
        write_text(runs, csv_text([*rows[:1], *(row.values() for row in rows)]))
        write_json(whole, self)
        if pdf := curves_pdf(table):
            write_bytes(curves, pdf)
        else:
            curves.unlink(missing_ok=True)  # it would pass for this table's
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

    A job that fails is listed under `failures`, and the others go on. It raises no error, so
    check that list.

    Args:
        streams: A stream, a list of streams, or a dict of them by title.
        methods: A list of methods, or a dict of them by title. A method is a learner as `evaluate`
            takes it, or a dict with its `learner` and any of `detector`, `learner_options`,
            `detector_options`, `grid`, `choose_by`, `streams`, `title` and the run options below.
            A grid maps options to lists of values, as in {"shrinkage": [0.001, 0.1]}. A
            detector's option is spelt `detector.NAME`.
        seeds: Those that are tested. By default, the streams' own.
        choose_by: The validation score that picks a point of each grid. By default accuracy; for
            the options of a detector that only watches, F1.
        validation_seeds: The seeds under which each point is tried.
        dummy: The streams on which untrained detectors are tuned first. By default, each scored
            recipe under other seeds.
        jobs: How many jobs run at once, each in a process of its own. By default they run in turn
            in this process, or as many at once as Ray can hold.
        threads: The threads of each job.
        engine: local or ray.
        ray_address: The cluster to join. By default, one is started on this machine.
        folder: A store in which to keep finished jobs, so that a later call goes on from them.
        fresh: Runs finished jobs again.
        **options: Those of `RunOptions`.

    Returns:
        A `Comparison`: a dict of the results, which also makes their table and curves.
    """
    require_baselines("scipy")
    RunOptions.parse(options, "compare")
    where = {"jobs": jobs, "threads": threads, "engine": engine, "ray_address": ray_address}
    workers = Workers.parse(where, "compare")
    titled = comparing.titled_streams(streams, seeds)
    shared = options | {"choose_by": choose_by}
    entries = comparing.planned(titled, methods, shared, validation_seeds, folder, fresh, dummy)
    comparing.carry_out(entries, workers, folder)
    return _gathered(entries)


def _gathered(entries: Mapping[comparing.Cell, Entry]) -> Comparison:
    found = Comparison(results=[], entries=[], failures=[])
    for (stream, method), entry in entries.items():
        results = entry.sweep.results() if entry.sweep and entry.sweep.runs else None
        found["entries"].append(
            {
                "stream": stream,
                "method": method,
                "result": len(found["results"]) if results else None,
                "seeds": [each.seed for each in entry.streams],
                "upper_bound": entry.upper_bound,
                "choice": entry.choice(),
            }
        )
        found["results"] += [results] if results else []
        found["failures"] += comparing.failures_of((stream, method), entry)
    return found


def _flat(line: Line, run: Any, keys: list[str]) -> dict[str, Any]:
    return {
        "stream": line.stream,
        "method": line.method,
        "chosen": spelt(line.choice["options"]) if line.choice else "",
        "split": line.split,
        "seed": run["seed"],
        "same_as_seed": run.get("same_as_seed"),
        **{key: run.get(key) for key in keys},
        **{f"seconds_{part}": seconds for part, seconds in run["seconds"].items()},
        "fingerprint": run["fingerprint"],
    }
