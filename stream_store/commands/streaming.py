"""Commands that make streams."""

import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from stream_store._util.messages import logger
from stream_store._util.text import format_count, format_names
from stream_store.commands import flags
from stream_store.commands.printing import print_json, print_table

TASKS_SHOWN = 100_000


def emit(
    name: flags.StreamName,
    *,
    seed: flags.Seed = None,
    stream_flags: flags.StreamFlags,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a lock file.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Print a stream's task sequence."""
    from stream_store.analysis.formatting import format_layers
    from stream_store.analysis.task_names import task_contents
    from stream_store.store.caveats import caveats
    from stream_store.store.views import chosen_blocks
    from stream_store.streams.stream import emit_stream_warnings

    stream = stream_flags.stream(name, seed)
    if output:
        flags.check_replaceable(output, flags.holds_json(output), "a lock file")
        stream.save(output)
        logger.info(f"The lock file is {output}")
    emit_stream_warnings(stream)
    described = stream.describe(TASKS_SHOWN)
    length, listed = described["length"], described["tasks"]
    for listing, contents in zip(listed, task_contents(stream, len(listed)), strict=True):
        listing.update(contents)
    if as_json:
        print_json(described)
        return
    tasks = format_count(length, "task", "tasks") if length else "endless tasks"
    typer.echo(f"{stream.name}, seed {stream.seed}: {tasks} ({stream.fingerprint[:12]})")
    _print_tasks(listed)
    if length != len(listed):
        logger.info(f"The stream goes on after task {len(listed) - 1}.")
    for features in stream.feature_sets:
        notes = caveats(features)
        if blocks := chosen_blocks(features, stream.recipe.layers):
            notes.append(format_layers(blocks))
        if notes:
            logger.info(f"{features.name}: {', '.join(notes)}")


def export(
    name: flags.StreamName,
    *,
    output: Annotated[Path, typer.Option(metavar="FILE.h5")],
    seed: flags.Seed = None,
    stream_flags: flags.StreamFlags,
    as_json: flags.Json = False,
) -> None:
    """Write every task's rows, transformed, to an HDF5 file."""
    from stream_store.interop import hdf5

    stream = stream_flags.stream(name, seed)
    flags.check_replaceable(output, output.suffix.lower() in (".h5", ".hdf5"), "an .h5 file")
    hdf5.export(stream, output)
    size = output.stat().st_size
    if as_json:
        written = {"tasks": len(stream), "bytes": size, "fingerprint": stream.fingerprint}
        print_json({"output": str(output)} | written)
    else:
        typer.echo(f"{output}: {format_count(len(stream), 'task', 'tasks')}, {size / 1e6:,.1f} MB")


def _print_tasks(tasks: list[dict[str, Any]]) -> None:
    """Prints a line for each task, with its classes or domains if it lists them."""
    columns = {
        "task": [task["index"] for task in tasks],
        "name": [task["name"] for task in tasks],
        "gap": [task["gap"] or "-" for task in tasks],
        "train": [task["train_rows"] for task in tasks],
        "test": [task["test_rows"] for task in tasks],
    }
    if any("domain_names" in task for task in tasks):
        columns["domains"] = [format_names(task.get("domain_names", "-")) for task in tasks]
    if "classes" in tasks[0]:
        labels = [list(map(str, task["classes"])) for task in tasks]
        names = [task["class_names"] for task in tasks]
        columns["classes"] = [textwrap.shorten(", ".join(each), 250) for each in labels]
        if names != labels:
            columns["class names"] = list(map(format_names, names))
    print_table(list(columns), zip(*columns.values(), strict=True))
