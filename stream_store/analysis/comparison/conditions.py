"""Sentences for a table's caption, about the conditions under which each method ran."""

from collections import defaultdict
from collections.abc import Iterator

from stream_store.analysis.comparison.method_results import MethodResult
from stream_store.analysis.comparison.shown_titles import ShownTitles
from stream_store.analysis.formatting import join_words
from stream_store.evaluation.metrics import mean
from stream_store.evaluation.options import DEFAULTS
from stream_store.experiments.results import Results
from stream_store.experiments.summaries import format_passes, other_dummy_name, result_notices


def describe_conditions(
    results: list[MethodResult], titles: ShownTitles, ranks_methods: bool
) -> list[str]:
    """Returns a sentence for each unusual condition, which names the methods that it applies to.

    Args:
        results: The results in the table.
        titles: How the table shows their titles. A condition that a title states is left out.
        ranks_methods: Whether the table ranks methods, as opposed to streams.
    """
    by_action, by_notice = defaultdict(list), defaultdict(list)
    for each in results:
        for action in _actions(each, titles.methods[each.method]):
            by_action[action].append(each)
        for notice in result_notices(each.results) if each.results else ():
            if notice.code != "partial-passes":  # `_actions` says this in fewer words.
                by_notice[notice.summary].append(each)
    sentences = []
    if bounds := list(dict.fromkeys(titles.methods[r.method] for r in results if r.upper_bound)):
        verb, noun = ("is", "an upper bound") if len(bounds) == 1 else ("are", "upper bounds")
        ending = f" and {verb} not ranked." if ranks_methods else "."
        sentences.append(f"{join_words(bounds)} {verb} {noun}{ending}")
    for action, affected in by_action.items():
        sentences.append(f"{_subject(affected, results, titles)} {action}.")
    for summary, affected in by_notice.items():
        if len(affected) < len(results):
            summary = f"For {_subject(affected, results, titles, 'all')}, {_uncapitalise(summary)}"
        sentences.append(summary)
    return [*sentences, *_unequal_batches(results, titles), *_exceeded_bounds(results, titles)]


def _subject(
    affected: list[MethodResult],
    results: list[MethodResult],
    titles: ShownTitles,
    all_word: str = "All",
) -> str:
    """Names some methods, and also their streams unless they are affected on every stream."""
    methods = {each.method for each in affected}
    on_all_streams = len(affected) == sum(each.method in methods for each in results)
    by_stream: dict[str | None, list[MethodResult]] = defaultdict(list)
    for each in affected:
        by_stream[None if on_all_streams else each.stream].append(each)
    streams_by_names: dict[str, list[str]] = defaultdict(list)
    for stream, group in by_stream.items():
        everyone = {each.method for each in results if stream in (None, each.stream)}
        is_everyone = len(everyone) > 1 and everyone == {each.method for each in group}
        names = f"{all_word} methods" if is_everyone else _methods(group, titles)
        streams_by_names[names] += [titles.streams[stream]] if stream else []
    return join_words(
        f"{names} on {join_words(streams)}" if streams else names
        for names, streams in streams_by_names.items()
    )


def _actions(result: MethodResult, title: str) -> Iterator[str]:
    """Yields what a method did differently from usual, as phrases that can follow its name."""
    if result.copied:
        yield "did not run here, so the published scores are shown"
    if result.runs and not result.is_complete:
        yield "failed on some seeds and cannot be ranked"
    if result.results:
        yield from _training_actions(result, result.results, title)
    if result.choice and result.choice.get("on_same_tasks"):
        yield "had options chosen by alarms on the same tasks that are scored, which may help"
    networks = {run.get("chosen", {}).get("network") for run in result.runs}
    for network in sorted(filter(None, networks)):
        if f"network={network}" not in title:
            yield f"used the {network} network"
    if any("same_as_seed" in run for run in result.runs):
        yield "ran once for all seeds that give the same tasks"


def _training_actions(result: MethodResult, results: Results, title: str) -> Iterator[str]:
    protocol, detector = results["protocol"], results["detector"]
    if protocol["whole_tasks"] and ", whole tasks" not in title:
        yield "received whole tasks, which reveals the task boundaries"
    if protocol.get("whole_batches") and ", whole batches" not in title:
        yield "received batches that may span two tasks"
    if any(run.get("end_task") for run in result.runs):
        yield "knew when each task ended"
    if detector and f"+ {detector['name']}" not in title:
        yield f"used the detector {detector['name']}"
    if (dummy := other_dummy_name(results)) and f"from {dummy}" not in title:
        yield f"used a detector that was tuned on {dummy}"
    batches = f"batches of {protocol['batch_size']}"
    is_usual = protocol["batch_size"] == DEFAULTS["batch_size"]
    size_matters = not is_usual or result.scores("online_accuracy")
    is_in_title = title.endswith(batches) or f"batch_size={protocol['batch_size']}" in title
    if size_matters and not protocol["whole_tasks"] and not is_in_title:
        yield f"used {batches}"
    if any(passes != int(passes) for run in result.runs for passes in run.get("passes", ())):
        yield f"made {format_passes(results)} passes over each task"


def _unequal_batches(results: list[MethodResult], titles: ShownTitles) -> Iterator[str]:
    """Without this sentence, an effect of the batches would be mistaken for one of a detector."""
    groups = defaultdict(list)
    for each in results:
        if each.results and not each.results["protocol"]["whole_tasks"]:
            groups[each.stream, each.results["protocol"]["batch_size"]].append(each)
    exceptions = []
    for group in groups.values():
        unsplit = [each for each in group if any(each.scores("late_rows").values())]
        exceptions += unsplit if len(unsplit) < len(group) else []
    if exceptions:
        yield (
            "Batches were split at task boundaries for some methods, but not for "
            f"{_subject(exceptions, results, titles, 'all')}, which can change the scores."
        )


def _exceeded_bounds(results: list[MethodResult], titles: ShownTitles) -> Iterator[str]:
    """Yields one sentence if the mean accuracy of an upper bound is below another method's."""
    scored = [(each, mean(each.scores("accuracy").values())) for each in results]
    exceeded = [
        bound
        for bound, limit in scored
        if bound.upper_bound and limit is not None
        for each, accuracy in scored
        if (each.stream, each.split) == (bound.stream, bound.split)
        and not each.upper_bound
        and (accuracy or 0) > limit
    ]
    if distinct := [each for each in results if any(each is bound for bound in exceeded)]:
        yield (
            f"Other methods can beat {_subject(distinct, results, titles, 'all')}, because they "
            "use another kind of classifier."
        )


def _methods(results: list[MethodResult], titles: ShownTitles) -> str:
    return join_words(titles.methods[each.method] for each in results)


def _uncapitalise(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]
