"""Commands that measure a stream's gaps, audit it, and show it on a page."""

from pathlib import Path
from typing import Annotated

import typer

from stream_store._util.errors import StreamStoreError
from stream_store.api import Store
from stream_store.commands.common import Json, Root, figure, print_json, print_table
from stream_store.commands.running import Folder, work_folder
from stream_store.commands.seeds import Seeds, open_streams
from stream_store.commands.streaming import (
    Changes,
    Permutations,
    Rotations,
    Seed,
    StreamName,
    Tasks,
    check_replaceable,
    counts,
    open_stream,
)


def gaps(
    name: StreamName,
    seeds: Seeds = None,
    probe: Annotated[str, typer.Option(metavar="NAME", help="linear or resmlp.")] = "linear",
    permutations: Permutations = None,
    rotations: Rotations = None,
    tasks: Tasks = None,
    changes: Changes = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Measure the forward transfer from each task to the next."""
    from stream_store.analysis.gaps import gap_means, measure_gaps

    streams = open_streams(
        Store(root), name, seeds, counts(permutations, rotations, tasks), changes
    )
    runs = [measure_gaps(stream, probe) for stream in streams]
    means = gap_means(task for run in runs for task in run["tasks"])
    if as_json:
        print_json({"stream": streams[0].name, "probe": runs[0]["probe"], **means, "runs": runs})
        return
    print_table(
        ("seed", "task", "name", "gap", "transfer", "own auc"),
        (
            [run["seed"], task["index"], task["name"], task["gap"] or "-"]
            + [figure(task[key]) for key in ("transfer", "own")]
            for run in runs
            for task in run["tasks"]
        ),
    )
    if by_gap := means["by_gap"]:
        typer.echo()
        rows = ([gap, *map(figure, scores.values())] for gap, scores in by_gap.items())
        print_table(("gap", "transitions", "mean transfer"), rows)


def audit(
    name: StreamName,
    seed: Seed = None,
    changes: Changes = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Look for leaks and other faults in a stream's data. Exits with 1 on a leak."""
    from stream_store.analysis import auditing

    found = auditing.audit(open_stream(Store(root), name, seed, {}, changes))
    if as_json:
        print_json(found)
    elif found["findings"]:
        keys = ("level", "features", "kind", "message")
        print_table(keys, ([finding[key] for key in keys] for finding in found["findings"]))
    if found["leak"]:
        typer.echo("Leak: test rows are also training rows, so scores will be too high.", err=True)
        raise typer.Exit(1)
    if not as_json:
        typer.echo("No leak found.")


def report(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STREAM]...", help="[default: those that are built or have runs]"),
    ] = None,
    seed: Seed = None,
    changes: Changes = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="[default: report.html in the store]")
    ] = None,
    folder: Folder = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Write one self-contained page on streams and their runs, with tables as LaTeX and CSV."""
    from stream_store.analysis.report import write_report

    store = Store(root)
    if not names and (changes or seed is not None):
        raise StreamStoreError("--seed and --set need the name of a stream.")
    if not output and not isinstance(store.root, Path):
        raise StreamStoreError(f"{store.root} is only read. Give --output FILE.html.")
    output = output or work_folder(store, None) / "report.html"
    check_replaceable(output, output.suffix.lower() in (".html", ".htm"), "an .html file")
    streams = [open_stream(store, name, seed, {}, changes) for name in names or ()]
    written = [str(path) for path in write_report(store, output, streams or None, folder=folder)]
    if as_json:
        print_json({"output": written[0], "tables": written[1:]})
    else:
        typer.echo("\n".join(written))
