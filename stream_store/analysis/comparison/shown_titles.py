"""Shortens default titles, so that a condition is stated in the caption and not in every title."""

from dataclasses import dataclass
from typing import Self

from stream_store.analysis.comparison.method_results import MethodResult
from stream_store.experiments.titles import is_default_method_title, is_default_stream_title


@dataclass(frozen=True)
class ShownTitles:
    """How a table or a figure shows the titles of a comparison. A user's title is never changed.

    Attributes:
        methods: The shown title for each method's title.
        streams: The shown title for each stream's title.
    """

    methods: dict[str, str]
    streams: dict[str, str]

    @classmethod
    def of(cls, results: list[MethodResult]) -> Self:
        """Returns the titles for a table of those results."""
        finished = [(each, each.results) for each in results if each.results]
        shared = _conditions_in_titles(results)
        methods = {each.method: each.method for each in results}
        streams = {each.stream: each.stream for each in results}
        for each, found in finished:
            if is_default_method_title(each.method, found["learner"]["name"]):
                for text in shared:
                    methods[each.method] = methods[each.method].replace(text, "")
            if is_default_stream_title(each.stream, found["stream"]):
                streams[each.stream] = found["stream"]
        return cls(_without_clashes(methods), _without_clashes(streams))


def _conditions_in_titles(results: list[MethodResult]) -> list[str]:
    """Returns the parts of default titles that describe how all the methods were run."""
    protocols = [each.results["protocol"] for each in results if each.results]
    texts = []
    if len(sizes := {each["batch_size"] for each in protocols}) == 1:
        texts.append(f", batches of {sizes.pop()}")
    for key in ("whole_tasks", "whole_batches"):
        if all(each.get(key) for each in protocols):
            texts.append(f", {key.replace('_', ' ')}")
    if all(each["split"] == "validation" for each in protocols):
        texts.append(", validation rows")
    return texts


def _without_clashes(shown: dict[str, str]) -> dict[str, str]:
    """Restores the full titles wherever two short ones would be equal."""
    short = list(shown.values())
    return {full: title if short.count(title) == 1 else full for full, title in shown.items()}
