"""Options and output that the commands share."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from stream_store._util.errors import StreamStoreError
from stream_store._util.progress import printable
from stream_store.store.caveats import caveats
from stream_store.store.reader import FeatureSet

Root = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="The store. [default: $STREAM_STORE_ROOT, then data]"),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def pairs(flag: str, given: Iterable[str] | None, example: str) -> dict[str, str]:
    found = {}
    for pair in given or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise StreamStoreError(f"{flag} takes KEY=VALUE, such as {example}; got {pair!r}.")
        found[key.strip().replace("-", "_")] = value.strip()
    return found


def figure(value: float | None, interval: float | None = None) -> str:
    if value is None:
        return "-"
    text = str(value) if isinstance(value, int) else f"{value:.3f}"
    return text if interval is None else f"{text} ± {interval:.3f}"


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*headers, box=None, pad_edge=False, show_header=any(headers))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # Names are for copying, so rich must not cut them to fit the terminal.
    console = Console(width=100_000)
    with console.capture() as captured:
        console.print(table)
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def summary(features: FeatureSet) -> dict[str, Any]:
    return {
        "name": features.name,
        "modality": features.modality,
        "shape": list(features.shape),
        "train_rows": len(features.train),
        "test_rows": len(features.test),
        "classes": len(features.class_names),
        "notes": caveats(features),
    }


def print_summaries(summaries: list[dict[str, Any]]) -> None:
    print_table(
        ("name", "modality", "shape", "train", "test", "classes", "notes"),
        (
            (s | {"shape": "x".join(map(str, s["shape"])), "notes": ", ".join(s["notes"])}).values()
            for s in summaries
        ),
    )
