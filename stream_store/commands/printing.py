"""Prints the results of commands."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import typer

from stream_store._util.text import printable


class Bold(str):
    """A cell that a terminal shows in bold."""


def format_score(value: float | None, interval: float | None = None) -> str:
    """Formats a score, with its interval if it has one."""
    if value is None:
        return "-"
    text = str(value) if isinstance(value, int) else f"{value:.3f}"
    return text if interval is None else f"{text} ± {interval:.3f}"


def print_json(value: object) -> None:
    """Prints a value as JSON on standard output."""
    typer.echo(json.dumps(value, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Prints aligned columns. Users' text is never interpreted as markup."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*headers, box=None, pad_edge=False, show_header=any(headers))
    for row in rows:
        table.add_row(*(Text(printable(c), "bold" if isinstance(c, Bold) else "") for c in row))
    # Users copy names from the table, so rich must not shorten them to fit the terminal.
    console = Console(width=100_000)
    with console.capture() as captured:
        console.print(table)
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_summaries(summaries: list[dict[str, Any]]) -> None:
    """Prints a table with one line for each feature set."""
    from stream_store.analysis.formatting import format_layers

    rows = []
    for summary in summaries:
        each = dict(summary)
        layers = each.pop("layers", None)
        texts = {"shape": "x".join(map(str, each["shape"])), "notes": ", ".join(each["notes"])}
        if layers:
            texts["shape"] += f" ({format_layers(layers)})"
        rows.append((each | texts).values())
    print_table(("name", "modality", "shape", "train", "test", "classes", "notes"), rows)
