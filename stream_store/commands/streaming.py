"""Commands that make streams."""

from pathlib import Path
from typing import Annotated, Any

import typer

from stream_store._util.errors import StreamStoreError
from stream_store.api import Store
from stream_store.commands.common import Json, Root, pairs, print_json, print_table
from stream_store.store.caveats import caveats
from stream_store.streams.stream import Stream

TASKS_SHOWN = 100_000

StreamName = Annotated[
    str,
    typer.Argument(
        metavar="STREAM", help="A recipe, a lock file, or feature sets joined by commas."
    ),
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="[default: 0, or the lock file's]")]
Permutations = Annotated[int | None, typer.Option(metavar="N", help="Overrides the recipe's.")]
Rotations = Annotated[int | None, typer.Option(metavar="N", help="Overrides the recipe's.")]
Tasks = Annotated[int | None, typer.Option(metavar="N", help="How many tasks the stream has.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any other recipe option, such as blur=0.2."),
]


def emit(
    name: StreamName,
    seed: Seed = None,
    permutations: Permutations = None,
    rotations: Rotations = None,
    tasks: Tasks = None,
    changes: Changes = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a lock file.")] = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Print a stream's task sequence."""
    stream = open_stream(Store(root), name, seed, counts(permutations, rotations, tasks), changes)
    if output:
        check_replaceable(output, _holds_json(output), "a lock file")
        stream.save(output)
    described = stream._lock(TASKS_SHOWN)
    if as_json:
        print_json(described)
        return
    length, listed = described["length"], described["tasks"]
    title = f"{stream.name}, seed {stream.seed}: {length or 'endless'} tasks"
    typer.echo(f"{title} ({stream.fingerprint[:12]})")
    print_table(
        ("task", "name", "gap", "train", "test"),
        ((t["index"], t["name"], t["gap"] or "-", t["train_rows"], t["test_rows"]) for t in listed),
    )
    if length != len(listed):
        typer.echo(f"The stream goes on after task {len(listed) - 1}.", err=True)
    for features in stream._sets:
        if notes := caveats(features):
            typer.echo(f"{features.name}: {', '.join(notes)}", err=True)


def export(
    name: StreamName,
    output: Annotated[Path, typer.Option(metavar="FILE.h5")],
    seed: Seed = None,
    permutations: Permutations = None,
    rotations: Rotations = None,
    tasks: Tasks = None,
    changes: Changes = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Write every task's rows, transformed, to an HDF5 file."""
    from stream_store.interop import hdf5

    stream = open_stream(Store(root), name, seed, counts(permutations, rotations, tasks), changes)
    check_replaceable(output, output.suffix.lower() in (".h5", ".hdf5"), "an .h5 file")
    hdf5.export(stream, output)
    size = output.stat().st_size
    if as_json:
        facts = {"tasks": len(stream), "bytes": size, "fingerprint": stream.fingerprint}
        print_json({"output": str(output)} | facts)
    else:
        typer.echo(f"{output}: {len(stream)} tasks, {size / 1e6:,.1f} MB")


def counts(permutations: int | None, rotations: int | None, tasks: int | None) -> dict[str, Any]:
    return {"permutations": permutations, "rotations": rotations, "tasks": tasks}


def open_stream(
    store: Store, name: str, seed: int | None, given: dict[str, Any], changes: list[str] | None
) -> Stream:
    overrides = {key: value for key, value in given.items() if value is not None}
    overrides |= pairs("--set", changes, "blur=0.2")
    if not is_lock_file(name):
        return store._stream(name, seed or 0, overrides)
    stream = store.load(name)
    if seed not in (None, stream.seed) or overrides:
        raise StreamStoreError(
            f"{name} fixes its seed ({stream.seed}) and its tasks. Leave those options out, or "
            "name the recipe instead."
        )
    return stream


def is_lock_file(name: str) -> bool:
    return name.lower().endswith(".json") or _holds_json(Path(name))


def check_replaceable(path: Path, same_kind: bool, kind: str) -> None:
    if path.is_file() and path.stat().st_size and not same_kind:
        raise StreamStoreError(f"{path} exists and is not {kind}. Choose another --output.")


def _holds_json(path: Path) -> bool:
    """A stray file that shares a recipe's name must not hide the recipe."""
    if len(path.name) > 255 or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(1) == b"{"
