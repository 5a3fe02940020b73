"""The commands that make a paper's table and its references."""

import sys
import textwrap
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import stream_store
from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store._util.files import check_writable
from stream_store._util.messages import logger
from stream_store._util.text import printable
from stream_store.commands import flags
from stream_store.commands.method_flags import parse_methods
from stream_store.commands.printing import Bold, print_json, print_table
from stream_store.evaluation.options import RunOptions

_FORMS = ("terminal", "markdown", "csv", "latex")
_LEARNER = (
    "Once for each method: a name as for `run`, perhaps with a title and options, as in "
    "'Replay=er(memory=200, learning_rate=0.03,0.1, detector=z)'. Several values are a grid."
)


def _option(metavar: str, description: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=description)


def compare(
    names: Annotated[
        list[str],
        typer.Argument(metavar="STREAM...", help="Recipes, lock files or feature sets."),
    ],
    *,
    learners: Annotated[list[str], _option("L", _LEARNER, "--learner")],
    seeds: Annotated[list[str] | None, _option("0-4", "As for `run`.", "--seeds", "--seed")] = None,
    learner_options: Annotated[
        list[str] | None,
        _option("KEY=A,B", "For each learner that has it.", "--learner-option", "--grid", "-L"),
    ] = None,
    detector: Annotated[str | None, _option("D", "Watches every learner that it can.")] = None,
    detector_options: flags.DetectorOptions = None,
    dummy: flags.Dummy = None,
    choose_by: Annotated[
        str | None, _option("SCORE", "Picks a point of a grid. [default: accuracy]")
    ] = None,
    validation_seeds: Annotated[str, _option("0-2", "Each point is tried under these.")] = "0",
    jobs: Annotated[int | None, _option("N", "How many jobs run at once. [default: 1]")] = None,
    threads: Annotated[int | None, _option("N", "The threads of each job. [default: 1]")] = None,
    engine: Annotated[str | None, _option("E", "local or ray. [default: params.yaml's]")] = None,
    scores: Annotated[
        list[str] | None, _option("SCORE", "A column for each stream; repeat it.", "--score")
    ] = None,
    spread: Annotated[str, _option("S", "What follows ±: interval (95%) or sd.")] = "interval",
    form: Annotated[str, _option("F", f"Prints {', '.join(_FORMS)}.", "--format")] = "terminal",
    output: Annotated[
        Path | None, _option("DIR", "Saves the table in each format, the runs and the curves.")
    ] = None,
    options: RunOptions,
    stream_flags: flags.StreamFlags,
    folder: flags.Folder = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Run finished jobs again.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Tune methods on validation rows, test them under each seed, and print the table."""
    from stream_store.analysis.comparison.method_results import method_results
    from stream_store.analysis.comparison.table import PaperTable, checked_spread
    from stream_store.evaluation.scores import score_key
    from stream_store.experiments.comparison import describe_failure

    # These are checked now, so that a typing error is not reported only after all jobs.
    keys = [score_key(name) for given in scores or () for name in given.split(",")]
    spread = checked_spread(spread)
    form = {"md": "markdown", "tex": "latex"}.get(form.lower(), form.lower())
    if form not in _FORMS:
        raise StreamStoreError(unknown_choice("format", form, _FORMS))
    if output and output.is_file():
        raise StreamStoreError(f"--output takes a folder, and {output} is a file.")
    if output:
        check_writable(output, "Choose another --output.")

    given: dict[str, Any] = {"jobs": jobs, "threads": threads, "engine": engine and engine.lower()}
    settings = _project_settings(stream_flags) | {
        key: value for key, value in given.items() if value is not None
    }
    if settings.get("engine") != "ray" and settings.get("jobs") is None:
        settings["jobs"] = 1  # A separate process lets us report a job that runs out of memory.
    with redirect_stdout(sys.stderr):  # Output of Ray or a learner must not mix with the table.
        found = stream_store.compare(
            _open_streams(names, ",".join(seeds) if seeds else None, stream_flags),
            parse_methods(learners, learner_options, detector, detector_options),
            choose_by=choose_by,
            validation_seeds=flags.parse_seeds(validation_seeds),
            dummy=stream_flags.dummies(dummy),
            folder=stream_flags.work_folder(folder),
            fresh=fresh,
            **settings,
            **asdict(options),
        )
    if as_json:
        print_json(found)
    elif form == "terminal":
        _print_comparison(PaperTable(method_results(found), keys, None, spread))
    else:
        typer.echo(found.table(form, keys, spread=spread), nl=False)
    if output:
        saved = found.save(output, keys, spread=spread)
        logger.info(f"{', '.join(path.name for path in saved)} are in {output}")
    if failures := found["failures"]:
        first = printable(describe_failure(failures[0]))
        raise StreamStoreError(f"jobs that failed: {len(failures)}. The first is {first}")


def _open_streams(names: list[str], seeds: str | None, stream_flags: flags.StreamFlags) -> Any:
    """Opens the streams. If flags change them, their titles say how."""
    found = [stream_flags.streams(name, seeds) for name in dict.fromkeys(names)]
    if changes := ", ".join(f"{key}={value}" for key, value in stream_flags.overrides().items()):
        return {f"{each[0].name} [{changes}]": each for each in found}
    return [stream for each in found for stream in each]


def _project_settings(stream_flags: flags.StreamFlags) -> dict[str, Any]:
    """Returns the executor's settings from the params.yaml beside the store."""
    from stream_store.experiments.executors import ExecutorSettings
    from stream_store.project.params_file import params_beside

    root = stream_flags.store.root
    params = params_beside(root) if isinstance(root, Path) else {}
    return {key: params[key] for key in ExecutorSettings.model_fields if key in params}


def _print_comparison(table: Any) -> None:
    """Prints a `PaperTable` for a terminal."""
    from stream_store.analysis.comparison.table import CHOICE_HEADERS

    for columns in table.pages():
        streams = [column.stream for column in columns]
        stream_headers = [name if name not in streams[:n] else "" for n, name in enumerate(streams)]
        rows = [["", *stream_headers], ["Method", *(column.label for column in columns)]]
        for method in (*table.methods, *table.upper_bounds):
            cells = [table.cell(method, column) for column in columns]
            shown = [Bold(f"{c.text} {c.lead.mark}") if c.lead else c.text for c in cells]
            rows.append([method, *shown])
        print_table([""] * len(rows[0]), rows)
        typer.echo()
    for sentence in table.caption(table.columns):
        typer.echo(textwrap.fill(printable(sentence), 100))
    if choices := table.choices():
        typer.echo()
        print_table(CHOICE_HEADERS, choices)


def cite(
    used: Annotated[
        list[str],
        typer.Argument(
            metavar="RESULT...",
            help="A folder from `compare --output` or in runs/, a file of results, or a stream.",
        ),
    ],
    root: flags.Root = None,
    as_json: flags.Json = False,
) -> None:
    """Print the references of the datasets, models and methods that a result used."""
    from stream_store.analysis import citations

    stream_flags = flags.StreamFlags(root=root)
    given = [name if citations.holds_results(name) else stream_flags.stream(name) for name in used]
    found = citations.cite(stream_flags.store, *given)
    if as_json:
        print_json(found)
        return
    for section, lines in found.items():
        if lines:
            typer.echo("\n".join([section.capitalize(), *(f"  {printable(n)}" for n in lines)]))
