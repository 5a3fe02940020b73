"""Commands that measure a stream's gaps, audit it, and show it on a page."""

from pathlib import Path
from typing import Annotated

import typer

import stream_store
from stream_store._util.errors import StreamStoreError
from stream_store._util.text import printable
from stream_store.commands import flags
from stream_store.commands.printing import format_score, print_json, print_table


def gaps(
    name: flags.StreamName,
    *,
    seeds: flags.Seeds = None,
    probe: Annotated[
        str,
        typer.Option(metavar="NAME", help="The model that measures transfer: linear or resmlp."),
    ] = "linear",
    stream_flags: flags.StreamFlags,
    as_json: flags.Json = False,
) -> None:
    """Measure the forward transfer from each task to the next."""
    from stream_store.analysis.gaps import gap_means, measure_gaps

    streams = stream_flags.streams(name, seeds)
    runs = [measure_gaps(stream, probe) for stream in streams]
    means = gap_means(task for run in runs for task in run["tasks"])
    if as_json:
        print_json({"stream": streams[0].name, "probe": runs[0]["probe"], **means, "runs": runs})
        return
    print_table(
        ("seed", "task", "name", "gap", "transfer", "own auc"),
        (
            [run["seed"], task["index"], task["name"], task["gap"] or "-"]
            + [format_score(task[key]) for key in ("transfer", "own")]
            for run in runs
            for task in run["tasks"]
        ),
    )
    if by_gap := means["by_gap"]:
        typer.echo()
        rows = ([gap, *map(format_score, scores.values())] for gap, scores in by_gap.items())
        print_table(("gap", "transitions", "mean transfer"), rows)


def audit(
    name: flags.StreamName,
    *,
    seed: flags.Seed = None,
    stream_flags: flags.StreamFlags,
    as_json: flags.Json = False,
) -> None:
    """Look for leaks and other faults in a stream's data. Exits with 1 on a leak."""
    found = stream_store.audit(stream_flags.stream(name, seed))
    if as_json:
        print_json(found)
    elif found["findings"]:
        keys = ("level", "features", "kind", "message")
        print_table(keys, ([finding[key] for key in keys] for finding in found["findings"]))
    if found["task_cue"] and not as_json:
        from stream_store.analysis.task_cue import cue_sentence

        typer.echo(cue_sentence(found["task_cue"]))
    if found["leak"]:
        typer.echo(
            "Leak: test rows are related to training rows, so scores will be too high.", err=True
        )
        raise typer.Exit(1)
    if not as_json:
        typer.echo(
            "No leak found in what could be checked." if found["not_checked"] else "No leak found."
        )
        for text in found["not_checked"]:
            typer.echo(printable(f"Not checked: {text}"))


def report(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[STREAM]...",
            help="The streams to show. [default: those that are built or have runs]",
        ),
    ] = None,
    *,
    seed: flags.Seed = None,
    stream_flags: flags.StreamFlags,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.html", help="The page to write. [default: report.html in the store]"
        ),
    ] = None,
    folder: flags.Folder = None,
    as_json: flags.Json = False,
) -> None:
    """Write one self-contained page on streams and their runs, with tables as LaTeX and CSV."""
    store = stream_flags.store
    if not names and (stream_flags.overrides() or seed is not None):
        raise StreamStoreError("--seed and --set need the name of a stream.")
    if not output and not isinstance(store.root, Path):
        raise StreamStoreError(f"{store.root} is only read. Give --output FILE.html.")
    output = output or stream_flags.work_folder(None) / "report.html"
    flags.check_replaceable(output, output.suffix.lower() in (".html", ".htm"), "an .html file")
    streams = [stream_flags.stream(name, seed) for name in names or ()]
    paths = stream_store.write_report(store, output, streams or None, folder=folder)
    written = [str(path) for path in paths]
    if as_json:
        print_json({"output": written[0], "tables": written[1:]})
    else:
        typer.echo("\n".join(written))
