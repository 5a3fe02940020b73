"""Sentences for a table's caption that say what each stream is, since its title may hide that."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from stream_store._util.text import format_count
from stream_store.analysis.comparison.method_results import MethodResult
from stream_store.analysis.comparison.shown_titles import ShownTitles
from stream_store.analysis.formatting import format_layers, join_words
from stream_store.experiments.results import Results
from stream_store.streams.recipe import Recipe


def _increments(sizes: list[int]) -> str:
    *first, later = sizes
    if not first:
        return f"{format_count(later, 'class', 'classes')} per task"
    return f"tasks of {', '.join(map(str, first))} and then {later} classes"


# Each phrase completes "The stream has ...". An option without one is shown as KEY=VALUE.
_PHRASES: dict[str, Callable[[Any], str]] = {
    "increments": _increments,
    "class_order": lambda order: (
        f"class order {order}" if isinstance(order, int) else "a given class order"
    ),
    "domain_order": lambda order: f"the domains {', '.join(map(str, order))} in turn",
    "shuffle": lambda on: "a random order for each seed" if on else "a fixed order",
    "shots": lambda count: f"{format_count(count, 'training row', 'training rows')} per new class",
    "experiences": lambda count: format_count(count, "task", "tasks"),
    "tasks": lambda count: f"a length of {format_count(count, 'task', 'tasks')}",
    "group_by": lambda kind: f"tasks divided by {kind}",
    "ordered": lambda _: "rows in time order",
    "online": lambda _: "one pass over each task",
    "epochs": lambda count: f"at least {format_count(count, 'epoch', 'epochs')} per task",
    "permutations": lambda count: format_count(count, "permutation", "permutations"),
    "rotations": lambda count: format_count(count, "rotation", "rotations"),
    "layers": format_layers,
    "concat": lambda _: "its features joined side by side",
    "standardise": lambda how: f"{'whitened' if how == 'whiten' else 'standardised'} features",
    "validation": lambda share: f"{100 * share:g}% of the training rows held out",
    "si_blurry": lambda shares: "Si-Blurry shares of {:.3g} and {:.3g}".format(*shares),
    "concepts": lambda table: f"labels from the concept table {table}",
}


def describe_streams(results: list[MethodResult], titles: ShownTitles) -> list[str]:
    """Returns sentences on the streams' features and options. What streams share is said once."""
    by_stream: dict[str, list[MethodResult]] = defaultdict(list)
    for each in results:
        if each.results:
            by_stream[titles.streams[each.stream]].append(each)
    streams_by_phrase, features, unscored = defaultdict(list), [], list[str]()
    for title, on_stream in by_stream.items():
        first = on_stream[0].results
        assert first
        for phrase in _option_phrases(title, first):
            streams_by_phrase[phrase].append(title)
        if (names := _feature_names(first)) != first["stream"] or not title.startswith(names):
            features.append(f"{names} for {title}" if len(by_stream) > 1 else names)
        unscored += _unscored_rows(title, on_stream)
    all_names = {_feature_names(each.results) for each in results if each.results}
    if features and len(all_names) == 1:
        features = list(all_names)
    phrases_by_streams = defaultdict(list)
    for phrase, streams in streams_by_phrase.items():
        phrases_by_streams[tuple(streams)].append(phrase)
    sentences = [f"The features are {join_words(features)}."] if features else []
    for group, phrases in phrases_by_streams.items():
        subject = f"{group[0]} has" if len(group) == 1 else f"{join_words(group)} have"
        if len(group) == len(by_stream):
            subject = "The stream has" if len(group) == 1 else "Each stream has"
        sentences.append(f"{subject} {join_words(phrases)}.")
    return sentences + unscored


def _feature_names(results: Results) -> str:
    caveats = {name: f" ({', '.join(codes)})" for name, codes in results["caveats"].items()}
    return " + ".join(name + caveats.get(name, "") for name in results["recipe"]["features"])


def _option_phrases(title: str, results: Results) -> Iterator[str]:
    """Yields a phrase for each option that is not at its default, unless the title states it."""
    for key, value in Recipe.parse(results["recipe"], title).stated().items():
        is_in_title = any(f"{start}{key}=" in title for start in ("[", ", "))
        if key != "features" and not is_in_title:
            yield _PHRASES[key](value) if key in _PHRASES else f"{key}={value}"


def _unscored_rows(title: str, results: list[MethodResult]) -> Iterator[str]:
    """Yields a sentence for each split in which some rows belong to no task."""
    for split in dict.fromkeys(each.split for each in results):
        on_split = [each for each in results if each.split == split]
        counts = [int(n) for each in on_split for n in each.scores("unscored_rows").values()]
        if any(counts):
            count = " to ".join(f"{n:,}" for n in sorted({min(counts), max(counts)}))
            total = on_split[0].test_rows if split == "test" else None
            yield (
                f"On {title}, {count}{f' of {total:,}' if total else ''} {split} rows are not "
                "scored, because no task trains on their class or domain."
            )
