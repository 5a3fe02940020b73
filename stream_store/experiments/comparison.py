"""Runs a planned comparison: tunes every grid, and then tests the chosen options on every seed."""

from collections.abc import Mapping
from contextlib import closing
from numbers import Real
from typing import Any

from stream_store._util.messages import warn
from stream_store._util.text import format_options
from stream_store.evaluation.recordings import same_tasks
from stream_store.evaluation.scores import DETECTION
from stream_store.experiments.entry_facts import describe_entry
from stream_store.experiments.executors import ComparisonExecutor, ExecutorSettings
from stream_store.experiments.failure import Failure
from stream_store.experiments.method_config import DETECTOR_PREFIX
from stream_store.experiments.planning import ComparisonEntry
from stream_store.experiments.running import SeedOutcomes, run_seeds, warn_about_stream
from stream_store.experiments.titles import save_titles
from stream_store.experiments.tuning import ScoresBySeed, best_point, mean_score, tune


def run_comparison(
    entries: list[ComparisonEntry], settings: ExecutorSettings, fresh: bool
) -> dict[str, Any]:
    """Returns the `results`, `entries` and `failures` that `Comparison` documents."""
    for entry in {entry.stream_title: entry for entry in entries}.values():
        warn_about_stream(entry.experiment)
    with closing(ComparisonExecutor(settings, entries[0].experiment.streams[0].seed)) as executor:
        scores = tune([entry.search for entry in entries if entry.search], executor, fresh)
        chosen = {}  # An entry is left out if every point of its grid failed.
        for entry in entries:
            if entry.search is None:
                chosen[entry] = entry.experiment
            elif (index := best_point(entry.search, scores[entry.search])) is not None:
                chosen[entry] = entry.experiment_at(entry.search.points[index])
        tested = run_seeds(list(chosen.values()), executor, fresh, skip_equivalent_seeds=True)
    outcomes = dict(zip(chosen, tested, strict=True))

    comparison: dict[str, Any] = {"results": [], "entries": [], "failures": []}
    for entry in entries:
        outcome, experiment = outcomes.get(entry, SeedOutcomes({})), entry.experiment
        grid_scores = scores[entry.search] if entry.search else []
        choice = _describe_choice(entry, grid_scores)
        comparison["entries"].append(
            {
                "stream": entry.stream_title,
                "method": entry.method_title,
                "result": len(comparison["results"]) if outcome.runs else None,
                "seeds": [stream.seed for stream in experiment.streams],
                # With concept drift, training on all past data is not an upper bound.
                "upper_bound": experiment.learner.tags.upper_bound
                and not experiment.streams[0].ordered,
                "choice": choice,
                **describe_entry(entry, chosen.get(entry, experiment)),
            }
        )
        if outcome.runs:
            comparison["results"].append(outcome.results(chosen[entry]))
            save_titles(chosen[entry], entry.stream_title, entry.method_title)
        for index, by_seed in enumerate(grid_scores):
            options = _point_as_json(entry, index)
            comparison["failures"] += _list_failures(entry, "validation", options, by_seed)
        options = choice["options"] if choice else {}
        split = experiment.options.split
        comparison["failures"] += _list_failures(entry, split, options, outcome.failures)
    for failure in comparison["failures"]:
        warn("job-failed", describe_failure(failure))
    return comparison


def describe_failure(failure: dict[str, Any]) -> str:
    """Returns one line about an item of a comparison's `failures`."""
    job = f"seed {failure['seed']}"
    if failure["options"]:
        job += f" with {format_options(failure['options'])}"
    if failure["split"] == "validation":
        job += " on validation rows"
    return f"{failure['method']}, on {failure['stream']}: {job} failed: {failure['error']}"


def _list_failures(
    entry: ComparisonEntry, split: str, options: dict[str, Any], by_seed: Mapping[int, object]
) -> list[dict[str, Any]]:
    job: dict[str, Any] = {"stream": entry.stream_title, "method": entry.method_title}
    job |= {"split": split, "options": options}
    return [
        job | {"seed": seed, "error": outcome.message}
        for seed, outcome in sorted(by_seed.items())
        if isinstance(outcome, Failure)
    ]


def _describe_choice(entry: ComparisonEntry, scores: list[ScoresBySeed]) -> dict[str, Any] | None:
    """Returns which options were tried and which were chosen, or None if there was no grid."""
    if not (search := entry.search):
        return None
    tried = [
        {"options": _point_as_json(entry, index), "score": mean_score(by_seed)}
        for index, by_seed in enumerate(scores)
    ]
    best = best_point(search, scores)
    choice: dict[str, Any] = {"options": None, "score": None} if best is None else dict(tried[best])
    if search.score in DETECTION:
        # Alarms are scored on training batches, so holding out validation rows separates nothing.
        tested = entry.experiment.streams
        tuned = [tested[0].with_seed(stream.seed) for stream in search.streams]
        choice["on_same_tasks"] = any(same_tasks(a, b) for a in tuned for b in tested)
    return choice | {
        "by": search.score,
        "seeds": [stream.seed for stream in search.streams],
        "validation": search.streams[0].recipe.validation,
        "at_edge": [] if best is None else _options_at_edge(entry.config.grid, search.points[best]),
        "tried": tried,
    }


def _point_as_json(entry: ComparisonEntry, index: int) -> dict[str, Any]:
    """Returns the options of one point of the grid, as results store them."""
    assert entry.search
    metadata = entry.search.experiments[index].metadata
    options = dict(metadata["learner"]["options"])
    if detector := metadata["detector"]:
        options |= {DETECTOR_PREFIX + name: value for name, value in detector["options"].items()}
    return {name: options[name] for name in entry.config.grid}


def _options_at_edge(grid: dict[str, list[Any]], point: dict[str, Any]) -> list[str]:
    """Returns the options whose chosen value is the grid's lowest or highest."""
    names = []
    for name, values in grid.items():
        is_numeric_range = len(values) > 1 and all(isinstance(each, Real) for each in values)
        if is_numeric_range and point[name] in (min(values), max(values)):
            names.append(name)
    return names
