"""Arranges a comparison's results as lines of a score against an option, or against bytes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store.analysis.comparison.method_results import MethodResult
from stream_store.analysis.comparison.run_rows import STREAM_PREFIX, all_options
from stream_store.analysis.comparison.table import PaperTable
from stream_store.analysis.formatting import join_words

BYTES = "bytes"


class Series(NamedTuple):
    """Results that differ only in the plotted option, each with its value on the x axis.

    The value is None for a method that does not have the option.
    """

    title: str
    points: list[tuple[Any, MethodResult]]


def series_by_panel(
    table: PaperTable, name: str, plotted: Sequence[str]
) -> dict[str, list[Series]]:
    """Returns the title and the lines of each panel.

    Args:
        table: The results. Those with failed seeds are left out.
        name: What is on the x axis: `bytes`, or an option of a method, a run or a stream.
        plotted: The names of all plots. In a plot of bytes, a line may vary in these options.
    """
    results = [each for each in table.results if each.is_complete]
    known = dict.fromkeys(option for each in results for option in all_options(each))
    if name not in known and STREAM_PREFIX + name in known:
        name = STREAM_PREFIX + name
    if name != BYTES and name not in known:
        raise StreamStoreError(unknown_choice("option to plot", name, [BYTES, *known]))
    panels = defaultdict(list)
    for each in results:
        panels[_panel_key(each, name)].append(each)
    found: dict[str, list[Series]] = {}
    for in_panel in panels.values():
        streams = [table.titles.streams[each.stream] for each in in_panel]
        stems = {_stem(*pair, [name]) for pair in zip(streams, in_panel, strict=True)}
        title = stems.pop() if len(stems) == 1 else ""
        if len(set(streams)) == 1 or len(title) < 2:
            title = join_words(dict.fromkeys(streams))
        found[streams[0] if title in found else title] = _series(table, in_panel, name, plotted)
    return found


def _panel_key(result: MethodResult, name: str) -> str:
    """Streams share a panel only if the x axis shows the one option in which they differ."""
    if not name.startswith(STREAM_PREFIX):
        return result.stream
    options = all_options(result).items()
    return repr([item for item in options if item[0].startswith(STREAM_PREFIX) and item[0] != name])


def _series(
    table: PaperTable, results: list[MethodResult], name: str, plotted: Sequence[str]
) -> list[Series]:
    by_kind = defaultdict(list)
    for each in results:
        assert each.results
        detector = each.results["detector"]
        by_kind[each.results["learner"]["name"], detector and detector["name"]].append(each)
    found: list[Series] = []
    for of_kind in by_kind.values():
        varying = [name] if name != BYTES else _varying_with_bytes(of_kind, plotted)
        lines = defaultdict(list)
        for each in of_kind:
            # Methods to which the user gave different titles are never joined by a line.
            stem = _stem(table.titles.methods[each.method], each, varying)
            lines[stem, repr(sorted(_fixed_options(each, varying).items())), each.split].append(
                each
            )
        for (title, *_), line in lines.items():
            titles = [table.titles.methods[each.method] for each in line]
            if len(set(titles)) == 1 or not title or title in (each.title for each in found):
                title = titles[0]
            found.append(Series(title, [(_x_value(each, name), each) for each in line]))
    return found


def _varying_with_bytes(results: list[MethodResult], plotted: Sequence[str]) -> list[str]:
    """Returns the options along one line: the plotted ones, or else the only number that varies."""
    options = [_fixed_options(each, ()) for each in results]
    names = {name for each in options for name in each}
    varied = [name for name in names if len({repr(each.get(name)) for each in options}) > 1]
    if len(varied) == 1 and all(isinstance(each.get(varied[0]), Real) for each in options):
        return varied
    return list(plotted)


def _fixed_options(result: MethodResult, varying: Sequence[str]) -> dict[str, Any]:
    """Returns a method's options, without those that vary along a line or that a grid chose."""
    chosen = result.choice["options"] if result.choice else {}
    return {
        name: "chosen" if name in chosen else value
        for name, value in all_options(result).items()
        if name not in varying and not name.startswith(STREAM_PREFIX)
    }


def _x_value(result: MethodResult, name: str) -> Any:
    if name == BYTES:
        return float(np.mean(sizes)) if (sizes := list(result.scores(BYTES).values())) else None
    return all_options(result).get(name)


def _stem(title: str, result: MethodResult, options: Sequence[str]) -> str:
    """Returns a title without the values of those options, as in "er(memory=200)" or "ER 200"."""
    for option in options:
        name, value = re.escape(option.rpartition(".")[2]), str(all_options(result).get(option))
        title = re.sub(rf"\b{name}=(\[[^\]]*\]|[^,)\]]*)(, )?", "", title)
        title = re.sub(r", batches of \d+" if option == "batch_size" else "^$", "", title)
        title = re.sub(rf"[ _-]*(?<![\d.]){re.escape(value)}$", "", title)
    return re.sub(r" ?(\(\)|\[\])|, (?=[)\]])", "", title)
