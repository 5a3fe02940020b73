"""Gathers the pictures and tables of each stream, and fills the page in."""

import base64
from contextlib import suppress
from typing import Any

import jinja2

from stream_store._util.errors import StreamStoreError
from stream_store._util.text import printable
from stream_store.analysis import drawing
from stream_store.analysis.auditing import audit
from stream_store.analysis.report import run_pictures, stream_pictures, tables
from stream_store.analysis.task_cue import cue_sentence
from stream_store.api import Store
from stream_store.experiments.results import Results, Run
from stream_store.store.concepts import ConceptTable
from stream_store.streams.stream import Stream

MAX_DRAWN = 20  # methods of a stream; the table has them all


def rendered(
    store: Store, streams: list[Stream], usual: list[Stream], summaries: list[Results]
) -> str:
    """The page's HTML. A run's title has the options in which it differs from a `usual` stream."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"embedded": _embedded, "printable": printable, "svg": drawing.svg}
    with drawing.style():
        sections = [
            _section(store, stream, plain, [s for s in summaries if s["stream"] == stream.name])
            for stream, plain in zip(streams, usual, strict=True)
        ]
        return environment.get_template("page.html").render(
            sections=sections,
            results=tables.results_tables(summaries, usual),
            limits=stream_pictures,
            most_drawn=MAX_DRAWN,
        )


def _section(
    store: Store, stream: Stream, usual: Stream, summaries: list[Results]
) -> dict[str, Any]:
    found, names = audit(stream), None
    with suppress(StreamStoreError):  # a lock file outlives its table
        names = ConceptTable.read(store.root, stream.recipe.concepts or "")
    summaries = [each for each in summaries if each["protocol"]["split"] == "test"]
    drawn = {tables.title_with_stream_changes(each, usual): each for each in summaries[:MAX_DRAWN]}
    curved = {title: each for title, each in drawn.items() if _was_tested(each["runs"][0])}
    timed = {title: each for title, each in drawn.items() if "over_time" in each["runs"][0]}
    firsts = {
        f"{title}, seed {each['runs'][0]['seed']}": each["runs"][0] for title, each in drawn.items()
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
        "leak": found["leak"],
        "cue": found["task_cue"] and cue_sentence(found["task_cue"]),
        "audit": tables.audit_table(found["findings"]),
        "methods": len(summaries),
        "curves": run_pictures.curves(curved) if curved else None,
        "over_time": run_pictures.over_time(timed) if timed else None,
        "matrices": {
            t: run_pictures.task_matrix(run) for t, run in firsts.items() if _was_tested(run)
        },
        "detectors": {
            title: run_pictures.detector_scores(run)
            for title, run in firsts.items()
            if "detection" in run
        },
    }


def _was_tested(run: Run) -> bool:
    return bool(run["curve"]) and run["accuracy"] is not None


def _embedded(text: str, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(text.encode()).decode()}"
