"""Options and output that the commands share."""

import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from stream_store.progress import printable
from stream_store.store.reader import FeatureSet

Root = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="The store. [default: $STREAM_STORE_ROOT, then data]"),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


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


def caveats(features: FeatureSet) -> list[str]:
    """What sets these features apart from the published ones."""
    source, encoder = features.provenance["source"], features.provenance.get("encoder", {})
    rows = len(features.train) + len(features.test)
    flags = {
        "generated": source.get("generated"),
        "unofficial": source.get("unofficial"),
        "sample": source.get("limit") and rows < sum(source["rows"].values()),
        "rows skipped": source.get("skipped"),
        "substitute model": encoder.get("substitute"),
    }
    return [caveat for caveat, applies in flags.items() if applies]


def print_summaries(summaries: list[dict[str, Any]]) -> None:
    print_table(
        ("name", "modality", "shape", "train", "test", "classes", "notes"),
        (
            (s | {"shape": "x".join(map(str, s["shape"])), "notes": ", ".join(s["notes"])}).values()
            for s in summaries
        ),
    )
