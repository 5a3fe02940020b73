"""Sentences for a table's caption, about the conditions under which each method ran."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from stream_store._util.text import format_options
from stream_store.analysis.comparison.method_results import MethodResult
from stream_store.evaluation.metrics import mean
from stream_store.evaluation.options import DEFAULTS
from stream_store.experiments.results import Results
from stream_store.experiments.summaries import other_dummy_name, result_notices
from stream_store.streams.recipe import Recipe


def describe_conditions(results: list[MethodResult]) -> list[str]:
    """Returns a sentence for each unusual condition, which names the methods that it applies to."""
    by_condition, by_notice = defaultdict(list), defaultdict(list)
    for each in results:
        for condition in _conditions(each):
            by_condition[condition].append(each)
        if each.results:
            for notice in result_notices(each.results):
                by_notice[each.stream, notice.summary].append(each)

    def who(affected: list[MethodResult], everyone: str) -> str:
        several = len({each.method for each in affected}) > 1
        return everyone if several and _titles(affected) == _titles(results) else _titles(affected)

    sentences = []
    for text, affected in by_condition.items():
        methods = {each.method for each in affected}
        if len(affected) == sum(each.method in methods for each in results):
            sentences.append(f"{text}: {who(affected, 'all methods')}.")
            continue
        # For some method, the condition holds on only some of its streams.
        for stream in dict.fromkeys(each.stream for each in affected):
            on_stream = [each for each in affected if each.stream == stream]
            sentences.append(f"{text}, on {stream}: {who(on_stream, 'all methods')}.")
    sentences += [_describe_stream(each.stream, each.results) for each in results if each.results]
    for (stream, summary), affected in by_notice.items():
        sentences.append(f"{who(affected, 'All methods')}, on {stream}: {summary}")
    sentences += _unequal_batches(results)
    sentences += _exceeded_bounds(results)
    return list(dict.fromkeys(sentences))


def _conditions(result: MethodResult) -> Iterator[str]:
    """Yields the ways in which the runs differ from the usual ones, which a title may hide."""
    if result.upper_bound:
        yield "Upper bounds, which are not ranked"
    if result.runs and not result.is_complete:
        yield "Not ranked, since some seeds failed"
    if result.results:
        yield from _training_conditions(result, result.results)
    if result.choice and result.choice.get("on_same_tasks"):
        yield "Options chosen by alarms on the same tasks that are scored, which may inflate scores"
    networks = {run.get("chosen", {}).get("network") for run in result.runs}
    for network in sorted(filter(None, networks)):
        yield f"With the network {network}"
    if any("same_as_seed" in run for run in result.runs):
        yield "Run once for seeds that must agree"


def _training_conditions(result: MethodResult, results: Results) -> Iterator[str]:
    protocol, detector = results["protocol"], results["detector"]
    if protocol["whole_tasks"]:
        yield "Given whole tasks, and so their boundaries"
    if any(run.get("end_task") for run in result.runs):
        yield "Told when each task ends"
    # A default title names the detector and its dummy already. A user's own title may not.
    if detector and f"+ {detector['name']}" not in result.method:
        yield f"With the detector {detector['name']}"
    if (dummy := other_dummy_name(results)) and f"from {dummy}" not in result.method:
        yield f"With a detector tuned on {dummy}"
    size_matters = protocol["batch_size"] != DEFAULTS["batch_size"] or result.scores(
        "online_accuracy"
    )
    if size_matters and not protocol["whole_tasks"]:
        yield f"In batches of {protocol['batch_size']}"


def _unequal_batches(results: list[MethodResult]) -> Iterator[str]:
    """Without this sentence, an effect of the batches would be mistaken for one of a detector."""
    groups = defaultdict(list)
    for each in results:
        if each.results and not each.results["protocol"]["whole_tasks"]:
            groups[each.stream, each.results["protocol"]["batch_size"]].append(each)
    for (stream, _), group in groups.items():
        unsplit = [each for each in group if any(each.scores("late_rows").values())]
        if 0 < len(unsplit) < len(group):
            yield (
                f"On {stream}, batches were split at task boundaries for some methods, but not for "
                f"{_titles(unsplit)}. That can change every score. With whole_batches, no batch is "
                "split for any method."
            )


def _exceeded_bounds(results: list[MethodResult]) -> Iterator[str]:
    """Yields a sentence for each upper bound whose mean accuracy is below another method's."""
    scored = [(each, mean(each.scores("accuracy").values())) for each in results]
    for bound, limit in scored:
        if not bound.upper_bound or limit is None:
            continue
        higher = [
            each
            for each, accuracy in scored
            if (each.stream, each.split) == (bound.stream, bound.split)
            and not each.upper_bound
            and (accuracy or 0) > limit
        ]
        if higher:
            yield (
                f"On {bound.stream}, {bound.method} is less accurate than {_titles(higher)}. It "
                "forgets nothing, but another kind of classifier can fit the data better."
            )


def _describe_stream(title: str, results: Results) -> str:
    """Names the features and options, since a title may hide a changed option or a sample."""
    options = Recipe.parse(results["recipe"], title).stated()
    caveats = {name: f" ({', '.join(codes)})" for name, codes in results["caveats"].items()}
    sets = ", ".join(name + caveats.get(name, "") for name in options.pop("features"))
    for key, value in options.items():
        if isinstance(value, list | tuple):
            options[key] = f"[{', '.join(map(str, value))}]"
    return f"{title}: features {sets}{f' with {format_options(options)}' if options else ''}."


def _titles(results: Iterable[MethodResult]) -> str:
    return "; ".join(dict.fromkeys(each.method for each in results))
