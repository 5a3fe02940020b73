"""The commands that make a paper's table and its references."""

import os
import sys
import textwrap
from contextlib import redirect_stdout
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any

import typer

import stream_store
from stream_store._util.errors import StreamStoreError, require_baselines, unknown_choice
from stream_store._util.files import check_writable
from stream_store._util.messages import logger
from stream_store._util.text import format_options, printable
from stream_store.commands import flags, sharing
from stream_store.commands.command_line import command_line, typed_flags
from stream_store.commands.method_flags import built_in_modules, parse_methods
from stream_store.commands.printing import Bold, print_json, print_table
from stream_store.evaluation.options import DEFAULTS, RunOptions

_FORMS = ("terminal", "markdown", "csv", "latex", "tabular")
_FORM_ALIASES = {"md": "markdown", "tex": "latex"}
_TERMINAL_COLUMNS = 4  # This many scores fit a terminal beside the rows' titles.
# A shared comparison fixes what these parameters would set.
_FIXED_BY_SHARING = ("names", "seeds", "dummy", "validation_seeds")
# These parameters change no result, and are left out of the command that a comparison records.
_NOT_RECORDED = ("root", "folder", "fresh", "jobs", "as_json", "quiet")
_LEARNER = (
    "Once for each method: a name as for `run`, perhaps with a title and options, as in "
    "'Replay=er(memory=200, learning_rate=0.03,0.1, detector=z)'. Several values are a grid."
)


def _option(metavar: str, description: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=description)


def compare(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="STREAM...",
            help="Recipes, lock files or feature sets, perhaps with titles, as in 'DBpedia=dbp'.",
        ),
    ] = None,
    *,
    context: typer.Context,
    learners: Annotated[list[str] | None, _option("L", _LEARNER, "--learner")] = None,
    source: Annotated[
        str | None,
        _option("DIR_OR_URL", "Run a shared comparison again. --learner then adds rows.", "--from"),
    ] = None,
    tolerance: Annotated[
        float | None,
        _option("POINTS", "With --from, how far a matching score may differ. [default: 0.05]"),
    ] = None,
    seeds: Annotated[
        list[str] | None,
        _option("0-4", "One seed, a range, or several joined by commas.", "--seeds", "--seed"),
    ] = None,
    learner_options: Annotated[
        list[str] | None,
        _option(
            "KEY=A,B",
            "An option or a grid, for every learner that has this option.",
            "--learner-option",
            "--grid",
            "-L",
        ),
    ] = None,
    detector: Annotated[
        str | None, _option("D", "A detector, for every learner that it can watch.")
    ] = None,
    detector_options: flags.DetectorOptions = None,
    dummy: flags.Dummy = None,
    choose_by: Annotated[
        str | None,
        _option(
            "SCORE", "The validation score that chooses among a grid's values. [default: accuracy]"
        ),
    ] = None,
    validation_seeds: Annotated[
        str, _option("0-2", "The seeds with which each grid value is tried.")
    ] = "0",
    jobs: Annotated[int | None, _option("N", "How many jobs run at once. [default: 1]")] = None,
    threads: Annotated[int | None, _option("N", "The threads of each job. [default: 1]")] = None,
    engine: Annotated[
        str | None, _option("E", "Where jobs run: local or ray. [default: as in params.yaml]")
    ] = None,
    scores: Annotated[
        list[str] | None,
        _option("SCORE", "A score to show for each stream. It can be repeated.", "--score"),
    ] = None,
    spread: Annotated[str, _option("S", "What follows ±: interval (95%) or sd.")] = "interval",
    rank: Annotated[
        str, _option("R", "The rows: methods, or streams to rank encoders.")
    ] = "methods",
    label: Annotated[str | None, _option("TEXT", "The LaTeX label.", "--label")] = None,
    plot: Annotated[
        list[str] | None,
        _option(
            "OPTION", "Plot the first score against bytes, or against an option such as memory."
        ),
    ] = None,
    form: Annotated[
        str, _option("F", f"The printed format: {', '.join(_FORMS)}.", "--format")
    ] = "terminal",
    output: Annotated[
        Path | None,
        _option("DIR", "The folder for the table in every format, the runs and the curves."),
    ] = None,
    options: RunOptions,
    stream_flags: flags.StreamFlags,
    folder: flags.Folder = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Run finished jobs again.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Tune methods on validation rows, test them under each seed, and print the table."""
    typed = typed_flags(context)
    _check_flags(typed, source, output)
    if source:
        context.with_resource(sharing.without_imports_from_working_folder())
    if jobs and jobs > 1 and (engine or "local").lower() == "local":
        _start_workers(context, jobs, max(threads or 1, 1), learners or [])

    from stream_store.analysis.comparison import table
    from stream_store.evaluation.scores import score_key

    # These are checked now, so that a typing error is not reported only after all jobs.
    plotted = [n.strip().replace("-", "_") for given in plot or () for n in given.split(",")]
    layout: dict[str, Any] = {
        "scores": [score_key(name) for given in scores or () for name in given.split(",")],
        "spread": table.checked_choice("spread", spread, table.SPREADS),
        "rank": table.checked_choice("rank", rank, table.RANKS),
        "label": label and table.checked_label(label),
        "plot": plotted,
    }
    form = table.checked_choice("format", _FORM_ALIASES.get(form.lower(), form), _FORMS)

    given: dict[str, Any] = {"jobs": jobs, "threads": threads, "engine": engine and engine.lower()}
    given["tolerance"] = tolerance
    settings = {} if source else _project_settings(stream_flags)
    settings |= {key: value for key, value in given.items() if value is not None}
    if settings.get("engine") != "ray" and settings.get("jobs") is None:
        settings["jobs"] = 1  # A separate process lets us report a job that runs out of memory.
    with redirect_stdout(sys.stderr):  # Output of Ray or a learner must not mix with the table.
        methods = parse_methods(
            learners or (), learner_options, detector, detector_options, plotted
        )
        if source:
            changes = asdict(options) | {"choose_by": choose_by}
            changes = {key: value for key, value in changes.items() if key in typed}
            found = stream_store.reproduce(
                source,
                [changes | method for method in methods],
                device=options.device,
                folder=folder and stream_flags.work_folder(folder),
                fresh=fresh,
                **settings,
            )
            layout = found["table"] | {key: layout[key] for key in layout if key in typed}
        else:
            _check_plotted(plotted, methods)
            found = stream_store.compare(
                _open_streams(names or [], ",".join(seeds) if seeds else None, stream_flags),
                methods,
                choose_by=choose_by,
                validation_seeds=flags.parse_seeds(validation_seeds),
                dummy=stream_flags.dummies(dummy),
                folder=stream_flags.work_folder(folder),
                fresh=fresh,
                **settings,
                **asdict(options),
            )
    found["command"] = command_line(context, _NOT_RECORDED)
    _print_and_save(found, "json" if as_json else form, layout, output)


def _start_workers(context: typer.Context, jobs: int, threads: int, learners: list[str]) -> None:
    """Starts the worker processes now, so that their imports overlap those of this process."""
    from stream_store.experiments.worker_pools import processes_started_early

    require_baselines("loky", "psutil")
    modules = ["stream_store.experiments.tuning", "scipy.linalg", *built_in_modules(learners)]
    context.with_resource(processes_started_early(jobs, threads, modules))


def _check_flags(typed: dict[str, str], source: str | None, output: Path | None) -> None:
    """Refuses a combination of flags of which one would have no effect."""
    if output and output.is_file():
        raise StreamStoreError(f"--output takes a folder, and {output} is a file.")
    if output:
        check_writable(output, "Choose another --output.")
    elif "plot" in typed:
        raise StreamStoreError("--plot writes a file, so it needs --output DIR.")
    if source:
        _check_flags_with_source(typed, source, output)
    elif "names" not in typed or "learners" not in typed:
        raise StreamStoreError("name a stream and a --learner, or give --from DIR_OR_URL.")
    elif "tolerance" in typed:
        raise StreamStoreError("--tolerance needs --from.")


def _check_flags_with_source(typed: dict[str, str], source: str, output: Path | None) -> None:
    for name in (*_FIXED_BY_SHARING, *(field.name for field in fields(flags.StreamFlags))):
        if name in typed:
            raise StreamStoreError(
                f"a shared comparison has its own streams and seeds, so omit {typed[name]}. To "
                "change them, leave out --from and give the shared folder as --root."
            )
    for name in ("detector", "choose_by", *DEFAULTS):
        if name in typed and name != "device" and "learners" not in typed:
            raise StreamStoreError(f"with --from, {typed[name]} applies only to a new --learner.")
    if output and output.resolve() == Path(source, "paper").expanduser().resolve():
        raise StreamStoreError(f"{output} holds the published results. Choose another --output.")


def _check_plotted(plotted: list[str], methods: list[dict[str, Any]]) -> None:
    """Refuses to plot against a name that is not an option of any learner, run or stream."""
    from stream_store._util.methods import signature_of
    from stream_store.experiments.method_spec import learner_spec
    from stream_store.streams.recipe import Recipe

    known = ["bytes"]
    for method in methods if plotted else ():
        known += [*signature_of(learner_spec(method["learner"]).factory).parameters]
        known += [
            *method["learner_options"],
            *(f"detector.{k}" for k in method["detector_options"]),
        ]
    for name in plotted:
        if (
            name not in (*known, *DEFAULTS)
            and name.removeprefix("stream.") not in Recipe.model_fields
        ):
            raise StreamStoreError(unknown_choice("option to plot", name, dict.fromkeys(known)))


def _print_and_save(found: Any, form: str, layout: dict[str, Any], output: Path | None) -> None:
    """Prints and saves a `Comparison`, and then raises an error if it has a failure or a mismatch.

    `layout` holds the arguments of `Comparison.save`.
    """
    from stream_store.analysis.comparison.formats import WRITERS
    from stream_store.analysis.comparison.method_results import method_results
    from stream_store.analysis.comparison.table import PaperTable
    from stream_store.experiments.comparison import describe_failure

    table = PaperTable(method_results(found), **{k: v for k, v in layout.items() if k != "plot"})
    if form == "json":
        print_json(found)
    elif form == "terminal":
        _print_comparison(table)
    else:
        typer.echo(WRITERS[form](table), nl=False)
    if checks := found.get("checks"):
        with redirect_stdout(sys.stdout if form == "terminal" else sys.stderr):
            sharing.print_checks(checks, table)
    if output:
        saved = found.save(output, **layout)
        logger.info(f"{', '.join(path.name for path in saved)} are in {output}")
    if failures := found["failures"]:
        first = printable(describe_failure(failures[0]))
        raise StreamStoreError(f"jobs that failed: {len(failures)}. The first is {first}")
    if any(each["status"] == "differs" for each in checks or ()):
        raise StreamStoreError("some scores differ from the published ones.")


def _open_streams(names: list[str], seeds: str | None, stream_flags: flags.StreamFlags) -> Any:
    """Opens the streams. If flags change one that has no title, its title says how."""
    from stream_store.experiments.experiment import differ_only_in_seed

    changes = format_options(stream_flags.overrides())
    titled = [_split_title(name) for name in dict.fromkeys(names)]
    found = [(title, stream_flags.streams(name, seeds)) for title, name in titled]
    untitled = [stream for title, each in found if not title for stream in each]
    if not changes and not any(title for title, _ in found):
        return untitled
    by_title: dict[str, list[Any]] = {}
    for given, streams in found:
        title = given or streams[0].name + (f" [{changes}]" if changes else "")
        if title in by_title and not differ_only_in_seed(by_title[title][0], streams[0]):
            raise StreamStoreError(f"two streams have the title {title!r}. Give each its own.")
        by_title.setdefault(title, []).extend(streams)  # Lock files may give one seed each.
    return by_title


def _split_title(given: str) -> tuple[str, str]:
    """Splits `Title=stream`. An = within a URL or in the name of an existing file is kept."""
    title, equals, _ = given.partition("://")[0].rpartition("=")
    if not equals or os.path.isfile(given):  # noqa: PTH113 (it never raises)
        return "", given
    return title.strip(), given[len(title) + 1 :].strip()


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

    for columns in table.pages(lambda columns: len(columns) <= _TERMINAL_COLUMNS):
        groups = [table.group_title(column.group) for column in columns]
        group_headers = [name if name not in groups[:n] else "" for n, name in enumerate(groups)]
        rows = [["", *group_headers], [table.row_header, *(column.label for column in columns)]]
        for row in table.rows_with_gaps():
            if row is None:
                rows.append([""] * len(rows[0]))
                continue
            cells = [table.cell(row, column) for column in columns]
            shown = [Bold(f"{c.text} {c.lead.mark}") if c.lead else c.text for c in cells]
            rows.append([table.row_title(row), *shown])
        print_table([""] * len(rows[0]), rows)
        typer.echo()
    for sentence in table.caption(table.columns):
        typer.echo(textwrap.fill(printable(sentence), 100, break_on_hyphens=False))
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
