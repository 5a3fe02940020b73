"""Commands that make streams."""

from pathlib import Path
from typing import Annotated, Any

import typer

from stream_store.api import Store
from stream_store.commands.common import Json, Root, caveats, print_json, print_table
from stream_store.errors import StreamStoreError
from stream_store.streams.stream import Stream

StreamName = Annotated[
    str,
    typer.Argument(
        metavar="STREAM", help="A recipe, a lock file, or feature sets joined by commas."
    ),
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="[default: 0, or the lock file's]")]


def emit(
    name: StreamName,
    seed: Seed = None,
    permutations: Annotated[int | None, typer.Option(help="Overrides the recipe's.")] = None,
    rotations: Annotated[int | None, typer.Option(help="Overrides the recipe's.")] = None,
    concepts: Annotated[str | None, typer.Option(help="A concept table to apply.")] = None,
    group_by: Annotated[str | None, typer.Option(help="Split each set by class or domain.")] = None,
    experiences: Annotated[int | None, typer.Option(help="How many groups to make.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a lock file.")] = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Print a stream's task sequence."""
    stream = open_stream(
        Store(root),
        name,
        seed,
        permutations=permutations,
        rotations=rotations,
        concepts=concepts,
        group_by=group_by,
        experiences=experiences,
    )
    if output:
        stream.save(output)
    if as_json:
        print_json(stream._lock())
        return
    typer.echo(
        f"{stream.name}, seed {stream.seed}: {len(stream)} tasks ({stream.fingerprint[:12]})"
    )
    print_table(
        ("task", "name", "gap", "train", "test"),
        ((t.index, t.name, t.gap or "-", len(t.train), len(t.test)) for t in stream),
    )
    for features in stream._sets:
        if notes := caveats(features):
            typer.echo(f"{features.name}: {', '.join(notes)}", err=True)


def open_stream(store: Store, name: str, seed: int | None, **overrides: Any) -> Stream:
    if not (name.lower().endswith(".json") or _holds_json(Path(name))):
        return store.stream(name, seed or 0, **overrides)
    stream = store.load(name)
    if seed not in (None, stream.seed) or any(value is not None for value in overrides.values()):
        raise StreamStoreError(
            f"{name} fixes its seed ({stream.seed}) and its tasks. Leave those options out, or "
            "name the recipe instead."
        )
    return stream


def _holds_json(path: Path) -> bool:
    """A stray file that shares a recipe's name must not hide the recipe."""
    if len(path.name) > 255 or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(1) == b"{"
