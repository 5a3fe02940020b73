"""Arranges a comparison's results as lines of a score against an option, or against bytes."""

import os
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
        title = _common_title(streams, [name.removeprefix(STREAM_PREFIX)]) or streams[0]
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
            lines[repr(sorted(_fixed_options(each, varying).items())), each.split].append(each)
        for line in lines.values():
            titles = [table.titles.methods[each.method] for each in line]
            title = _common_title(titles, varying)
            if not title or title in (series.title for series in found):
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


def _common_title(titles: list[str], options: Sequence[str]) -> str:
    """Returns what some titles have in common, apart from the values of those options."""
    if len(set(titles)) == 1:
        return titles[0]
    shortened = set()
    for title in titles:
        for option in options:
            name = re.escape(option.rpartition(".")[2])
            title = re.sub(rf"\b{name}=(\[[^\]]*\]|[^,)\]]*)(, )?", "", title)
        title = re.sub(r", batches of \d+" if "batch_size" in options else "^$", "", title)
        shortened.add(re.sub(r" ?(\(\)|\[\])|, (?=[)\]])", "", title))
    if len(shortened) == 1:
        return shortened.pop()
    start = os.path.commonprefix(titles)  # noqa: RUF071 (these are not paths)
    return start.rstrip("0123456789.").rstrip(" -_=([,")
