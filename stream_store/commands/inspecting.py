"""Commands that say what is stored and whether it is intact."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

import stream_store
from stream_store._util.errors import CorruptStoreError, StreamStoreError
from stream_store._util.messages import Notice, logger
from stream_store.commands.flags import Json, Root
from stream_store.commands.printing import print_json, print_summaries, print_table

NAMES_SHOWN = 20


def list_sets(root: Root = None, as_json: Json = False) -> None:
    """List the stored feature sets."""
    from stream_store.analysis import inventory

    store = stream_store.Store(root)
    summaries, failures = inventory.summaries(store)
    if as_json:
        print_json(summaries)
    elif summaries:
        print_summaries(summaries)
    if failures:
        raise StreamStoreError("\n".join(failures))
    if not summaries:
        logger.info(f"{store.root} has no feature sets. `dvc repro` builds them.")


def show(
    name: Annotated[str, typer.Argument(help="A feature set.")],
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Show a feature set's rows, classes and provenance."""
    from stream_store.analysis.inventory import summary

    features = stream_store.Store(root)[name]
    details: dict[str, Any] = summary(features) | {
        "path": str(features.path),
        "fingerprint": features.fingerprint,
        "class_names": features.class_names,
        "domain_names": features.domain_names,
        **features.provenance,
    }
    if as_json:
        print_json(details)
        return
    for key in ("class_names", "domain_names"):
        names = [f"{number}={text}" for number, text in details[key].items()]
        more = [f"and {len(names) - NAMES_SHOWN} more"] if len(names) > NAMES_SHOWN else []
        details[key] = names[:NAMES_SHOWN] + more
    skipped = details["source"].get("skipped", [])
    guesses = details["source"].get("guesses", [])
    details["source"] = details["source"] | dict.fromkeys(["skipped", "guesses", "feature_columns"])
    listed = [("skipped", f"{entry['row']}: {entry['reason']}") for entry in skipped]
    listed += [("guess", str(Notice(**guess))) for guess in guesses]
    print_table(("", ""), [*_flatten(details), *listed])


def _flatten(details: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yields nested values with dotted keys, and leaves out empty ones."""
    for key, value in details.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield prefix + key, ", ".join(map(str, value)) if isinstance(value, list) else value


def verify(
    names: Annotated[
        list[str] | None, typer.Argument(help="The feature sets to check. [default: all]")
    ] = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Hash every feature set and concept table. Exits with 1 if any is damaged."""
    from stream_store.analysis import inventory
    from stream_store.store.manifest import REMEDY

    problems = inventory.problems(stream_store.Store(root), names)
    if as_json:
        print_json(
            [{"name": n, "ok": not found, "problems": found} for n, found in problems.items()]
        )
    else:
        rows = [(name, line) for name, found in problems.items() for line in found or ["ok"]]
        print_table(("name", "state"), rows)
    if damaged := [name for name, found in problems.items() if found]:
        raise CorruptStoreError(f"damaged: {', '.join(damaged)}", REMEDY)
