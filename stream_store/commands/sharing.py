"""The command that shares a comparison, and the output of `compare --from`."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import stream_store
from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import logger
from stream_store.commands import flags
from stream_store.commands.printing import print_table


def share(
    paper: Annotated[
        Path, typer.Argument(metavar="PAPER", help="A folder that `compare --output` wrote.")
    ],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    terms: Annotated[
        list[str] | None,
        typer.Option(metavar="SET=TEXT", help="The terms of your own data: 'birds=CC BY 4.0'."),
    ] = None,
    root: flags.Root = None,
) -> None:
    """Write the features, recipes and results behind a table as a folder that others can run."""
    stated = {}
    for pair in terms or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise StreamStoreError(
                f"--terms takes SET=TEXT, as in 'birds=CC BY 4.0'; got {pair!r}."
            )
        stated[name.strip()] = text.strip()
    stream_store.share(stream_store.Store(root), paper, folder, terms=stated)
    logger.info(
        f"Wrote {folder}. Read its README.md before you publish it. "
        "`stream-store compare --from DIR_OR_URL` runs it again."
    )


def print_checks(checks: list[dict[str, Any]], table: Any) -> None:
    """Prints each score of a `PaperTable` beside the published one, and any other that differs."""
    from stream_store.evaluation.scores import SCORES

    shown = {(r.stream, r.method, key) for r in table.results for key in table.cells_of(r)}
    rows = []
    for each in checks:
        info, stream, method = SCORES[each["score"]], each["stream"], each["method"]
        if each["status"] == "differs" or (stream, method, each["score"]) in shown:
            values = [each[key] for key in ("published", "found", "difference")]
            scale = 100 if info.is_fraction else 1
            numbers = ["-" if value is None else f"{scale * value:.2f}" for value in values]
            titles = [
                table.titles.streams.get(stream, stream),
                table.titles.methods.get(method, method),
            ]
            rows.append([*titles, info.label, *numbers, each["status"]])
    typer.echo()
    headers = ["Stream", "Method", "Score", "Published", "Here", "Largest difference", "Result"]
    print_table(headers, rows)
    counts = Counter(each["status"] for each in checks)
    summary = f"{counts['matches']} of the {len(checks)} published scores match"
    if counts["differs"]:
        summary += f"; different: {counts['differs']}"
    if counts["not run"]:
        summary += f"; not run: {counts['not run']}"
    typer.echo(f"\n{summary}. This includes the scores that the table does not show.")


@contextmanager
def without_imports_from_working_folder() -> Iterator[None]:
    """Keeps new Python processes from searching the working folder, which may be a shared one."""
    name, earlier = "PYTHONSAFEPATH", os.environ.get("PYTHONSAFEPATH")
    os.environ[name] = "1"
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({} if earlier is None else {name: earlier})
