"""`reproduce`, which runs a shared comparison again and checks its scores."""

import os
from collections.abc import Mapping
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn
from stream_store._util.validation import NotNegative, checked
from stream_store.analysis.comparison import COMPARISON_FILE, Comparison, compare
from stream_store.analysis.comparison.method_results import method_results
from stream_store.analysis.comparison.table import PaperTable, as_list
from stream_store.analysis.sharing.checks import DEFAULT_TOLERANCE, check_scores, check_shown_scores
from stream_store.analysis.sharing.index import PAPER_FOLDER, ShareIndex
from stream_store.analysis.sharing.published import (
    method_of,
    read_comparison,
    run_options_of,
    why_not_repeatable,
)
from stream_store.api import Store
from stream_store.evaluation.scores import DETECTION
from stream_store.experiments.method_spec import detector_spec, learner_spec
from stream_store.store.remote import Remote
from stream_store.streams.stream import Stream


def reproduce(
    source: str | os.PathLike[str] | Store,
    methods: Any = None,
    *,
    tolerance: float = DEFAULT_TOLERANCE,
    device: str = "cpu",
    jobs: int | None = None,
    threads: int = 1,
    engine: str = "local",
    ray_address: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    fresh: bool = False,
) -> Comparison:
    """Runs a comparison that `share` wrote again, and checks each score against the published one.

    It never runs code from the shared folder. A method that is the author's own code, or that
    needs a package which is not installed, is not run: its row shows the published scores, and a
    warning says so. A score that differs gives a warning but raises no error, so read `checks`.

    Args:
        source: The shared folder, its URL, or a `Store` for it if it needs `storage_options`.
        methods: Your own methods, as for `compare`. Each gets a new row, and is fed and tested
            like the published methods unless it sets other run options. One that has the title of
            a row which cannot be run takes that row's place, and is checked against it.
        tolerance: By how many percentage points a seed's score may differ and still match.
        device: The device of the neural networks.
        jobs: As for `compare`.
        threads: As for `compare`.
        engine: As for `compare`.
        ray_address: As for `compare`.
        folder: Where to keep finished jobs for a later call. By default every job is run.
        fresh: Whether to run the finished jobs in `folder` again.

    Returns:
        A `Comparison` with one more key, `checks`. It lists each published score with its
        `stream`, `method` and `score`, the `published` and the `found` mean, their largest
        `difference` under any seed, and a `status` of "matches", "differs" or "not run".
    """
    tolerance = checked(tolerance, NotNegative, "tolerance")
    store = source if isinstance(source, Store) else Store(source)
    index = ShareIndex.read(store.root)
    published = read_comparison(store.root / PAPER_FOLDER / COMPARISON_FILE)
    if {entry["stream"] for entry in published["entries"]} != index.streams.keys():
        raise StreamStoreError(f"{store.root}: the list of streams does not match the results.")
    arguments = {key: value for key, value in published["table"].items() if key != "plot"}
    check_shown_scores(store.root, PaperTable(method_results(published), **arguments))
    repeated, reasons = _repeatable_methods(published)
    added = _with_published_options(methods, published)
    if not repeated and not added:
        (_, title), reason = next(iter(reasons.items()))
        raise StreamStoreError(f"no published method can be run here. For {title}, {reason}.")
    choices = [entry["choice"] for entry in published["entries"] if entry["choice"]]
    uses_dummy = any(each.get("detector") for each in added) or any(
        published["results"][entry["result"]]["dummy"] and _key(entry) not in reasons
        for entry in published["entries"]
    )
    found = compare(
        {title: _load(store, paths) for title, paths in index.streams.items()},
        repeated + added,
        validation_seeds=choices[0]["seeds"] if choices else (0,),
        dummy=_load(store, index.dummy) if index.dummy and uses_dummy else None,
        device=device,
        jobs=jobs,
        threads=threads,
        engine=engine,
        ray_address=ray_address,
        folder=folder,
        fresh=fresh,
    )
    _add_published_rows(found, published, reasons)
    found["checks"] = check_scores(published, found, tolerance)
    if differing := [each for each in found["checks"] if each["status"] == "differs"]:
        first = differing[0]
        warn(
            "scores-differ",
            f"Scores that differ from the published ones: {len(differing)}. The first is "
            f"{first['score']} of {first['method']} on {first['stream']}.",
            "For a neural network, other hardware can cause a small difference.",
        )
    return found


def _key(entry: Mapping[str, Any]) -> tuple[str, str]:
    return entry["stream"], entry["method"]


def _load(store: Store, paths: list[str]) -> list[Stream]:
    if isinstance(root := store.root, Remote):
        return [store.load(root.connection.url_of(path)) for path in paths]
    return [store.load(root / path) for path in paths]


def _repeatable_methods(
    published: Comparison,
) -> tuple[list[dict[str, Any]], dict[tuple[str, str], str]]:
    """Returns the methods that can be run here, and a reason for each entry that cannot."""
    methods, reasons = [], {}
    for entry in published["entries"]:
        results = published["results"][entry["result"]]
        method = method_of(entry, results)
        if reason := why_not_repeatable(entry, results) or _why_not_loadable(method):
            reasons[_key(entry)] = reason
        else:
            methods.append(method)
    return methods, reasons


def _why_not_loadable(method: dict[str, Any]) -> str | None:
    """Imports a method's classes. Returns the error if that fails, as it does without torch."""
    try:
        learner_spec(method["learner"], method["learner_options"])
        if "detector" in method:
            detector_spec(method["detector"], method["detector_options"])
    except StreamStoreError as error:
        return str(error).rstrip(".")
    return None


def _with_published_options(methods: Any, published: Comparison) -> list[dict[str, Any]]:
    """Returns each of the reader's methods once for each stream, with its usual options."""
    if isinstance(methods, Mapping) and "learner" not in methods:
        given = [_as_dict(method) | {"title": str(title)} for title, method in methods.items()]
    else:
        listed = methods if isinstance(methods, list | tuple) else [methods]
        given = [_as_dict(method) for method in listed if method is not None]
    streams = dict.fromkeys(entry["stream"] for entry in published["entries"])
    return [
        _usual_options(published, stream) | method | {"streams": [stream]}
        for method in given
        for stream in as_list(method.get("streams")) or streams
    ]


def _as_dict(method: Any) -> dict[str, Any]:
    return dict(method) if isinstance(method, Mapping) else {"learner": method}


def _usual_options(published: Comparison, stream: str) -> dict[str, Any]:
    """Returns how most published methods were fed, tested and tuned on one stream."""
    entries = [entry for entry in published["entries"] if entry["stream"] == stream]
    protocols = [run_options_of(published["results"][entry["result"]]) for entry in entries]
    usual = max(protocols, key=protocols.count, default={})
    scores = {entry["choice"]["by"] for entry in entries if entry["choice"]} - set(DETECTION)
    return usual | ({"choose_by": scores.pop()} if len(scores) == 1 else {})


def _add_published_rows(
    found: Comparison, published: Comparison, reasons: dict[tuple[str, str], str]
) -> None:
    """Copies the entries that were not run into `found`, and restores the published order."""
    entries = {_key(entry): entry for entry in found["entries"]}
    not_run = {}
    for entry in published["entries"]:
        if _key(entry) not in entries:
            entries[_key(entry)] = entry | {"result": len(found["results"]), "copied": True}
            found["results"].append(published["results"][entry["result"]])
            not_run[entry["method"]] = reasons[_key(entry)]
    for title, reason in not_run.items():
        warn(
            "not-run-again",
            f"{title} was not run, because {reason}.",
            "Its row shows the published scores, which are not checked.",
        )
    order = list(dict.fromkeys([*map(_key, published["entries"]), *entries]))
    streams = list(dict.fromkeys(stream for stream, _ in order))
    found["entries"] = [entries[key] for key in sorted(order, key=lambda k: streams.index(k[0]))]
    found["table"] = dict(published["table"])
    if shown := found["table"].get("methods"):
        titles = {entry["method"] for entry in published["entries"]}
        found["table"]["methods"] = [*shown, *(m for _, m in order if m not in titles)]
