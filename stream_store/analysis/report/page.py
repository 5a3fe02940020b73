"""Renders the report's HTML page from the pictures and tables of each stream."""

import base64
from contextlib import suppress
from typing import Any

import jinja2

from stream_store._util.errors import StreamStoreError
from stream_store._util.text import printable
from stream_store.analysis import drawing
from stream_store.analysis.auditing import audit
from stream_store.analysis.report import mistakes, run_pictures, stream_pictures, tables
from stream_store.analysis.task_cue import cue_sentence
from stream_store.api import Store
from stream_store.experiments.results import Results, Run
from stream_store.store.concepts import ConceptTable
from stream_store.streams.stream import Stream

MAX_DRAWN = 20  # The plots show this many methods for each stream. The table has all.


def render(
    store: Store, streams: list[Stream], unmodified: list[Stream], summaries: list[Results]
) -> str:
    """Returns the HTML. A run's title shows how its stream differs from the `unmodified` one."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"embedded": _embedded, "printable": printable, "svg": drawing.svg}
    with drawing.style():
        sections = [
            _section(store, stream, base, [s for s in summaries if s["stream"] == stream.name])
            for stream, base in zip(streams, unmodified, strict=True)
        ]
        return environment.get_template("page.html").render(
            sections=sections,
            results=tables.results_tables(summaries, unmodified),
            limits=stream_pictures,
            most_drawn=MAX_DRAWN,
        )


def _section(
    store: Store, stream: Stream, unmodified: Stream, summaries: list[Results]
) -> dict[str, Any]:
    """Returns the pictures and tables for one stream, by their names in the template."""
    audited, names = audit(stream), None
    with suppress(StreamStoreError):  # A lock file may outlive its concept table.
        names = ConceptTable.read(store.root, stream.recipe.concepts or "")
    summaries = [each for each in summaries if each["protocol"]["split"] == "test"]
    drawn = {
        tables.title_with_stream_changes(each, unmodified): each for each in summaries[:MAX_DRAWN]
    }
    with_curves = {title: each for title, each in drawn.items() if _was_tested(each["runs"][0])}
    online = {title: each for title, each in drawn.items() if "over_time" in each["runs"][0]}
    first_runs = {
        f"{title}, seed {each['runs'][0]['seed']}": each["runs"][0] for title, each in drawn.items()
    }
    # In a run on other features, a row's number may have stood for another input.
    stored = {features.name: features.fingerprint for features in stream.feature_sets}
    runs_on_these_rows = {
        title: run
        for (title, run), each in zip(first_runs.items(), drawn.values(), strict=True)
        if each["features"].items() <= stored.items()
    }
    return {
        "stream": stream,
        "timeline": stream_pictures.timeline(stream),
        "embedding": stream_pictures.embedding(stream),
        "transfers": stream_pictures.transfers(stream)
        if any(len(each.test) for each in stream.feature_sets)
        else None,
        "concepts": tables.concepts_table(stream, names),
        "classes": tables.classes_table(stream),
        "task_classes": tables.task_classes_table(stream),
        "provenance": tables.provenance_table(stream),
        "leak": audited["leak"],
        "cue": audited["task_cue"] and cue_sentence(audited["task_cue"]),
        "audit": tables.audit_table(audited["findings"]),
        "methods": len(summaries),
        "curves": run_pictures.curves(with_curves) if with_curves else None,
        "over_time": run_pictures.over_time(online) if online else None,
        "matrices": {
            t: run_pictures.task_matrix(run) for t, run in first_runs.items() if _was_tested(run)
        },
        "class_accuracy": mistakes.class_accuracy_table(drawn),
        "mistakes": mistakes.method_mistakes(stream, runs_on_these_rows),
        "detectors": {
            title: run_pictures.detector_scores(run)
            for title, run in first_runs.items()
            if "detection" in run
        },
    }


def _was_tested(run: Run) -> bool:
    return bool(run["curve"]) and run["accuracy"] is not None


def _embedded(text: str, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(text.encode()).decode()}"
