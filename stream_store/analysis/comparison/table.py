"""The content of a comparison's table: a row for each method, a column for each stream's score."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store._util.text import format_options
from stream_store.analysis.comparison.conditions import describe_conditions
from stream_store.analysis.comparison.method_results import MethodResult
from stream_store.analysis.comparison.significance import Lead, find_best
from stream_store.analysis.formatting import capitalise_first, format_bytes, format_ranges
from stream_store.evaluation import metrics
from stream_store.evaluation.scores import ONLINE, SCORES, Value, score_key
from stream_store.experiments.results import is_class_incremental

SPREADS = {"interval": "its 95% interval", "sd": "standard deviation"}
MAX_COLUMNS_PER_PAGE = 4  # This many scores fit a portrait page beside the methods' titles.
CHOICE_HEADERS = ("Stream", "Method", "Chosen", "On validation rows")


class ScoreColumn(NamedTuple):
    """The column for the score `key` on one stream."""

    stream: str
    key: str

    @property
    def label(self) -> str:
        """The score's name, with an arrow if lower is better."""
        info = SCORES[self.key]
        return capitalise_first(info.label) + (" ↓" if info.lower_is_better else "")


class ScoreCell(NamedTuple):
    """One method's score in one column. Fractions are in percent.

    Attributes:
        value: The mean and its spread as text, or a placeholder if there is no score.
        remark: A qualification such as "3 of 5 seeds". It may be empty.
        mean: The mean over seeds.
        spread: The confidence interval or the standard deviation.
        seeds: The number of seeds in the mean.
        lead: Is set only for the best method of the column.
    """

    value: str
    remark: str = ""
    mean: Value = None
    spread: Value = None
    seeds: int = 0
    lead: Lead | None = None

    @property
    def text(self) -> str:
        """The value, followed by the remark in brackets."""
        return f"{self.value} ({self.remark})" if self.remark else self.value


def checked_spread(name: str) -> str:
    """Returns the key of `SPREADS` that the user typed, or raises an error."""
    if name.lower() not in SPREADS:
        raise StreamStoreError(unknown_choice("spread", name, SPREADS))
    return name.lower()


class PaperTable:
    """A table of mean scores, independent of the output format.

    `Comparison.table` documents the arguments `scores`, `methods` and `spread`.

    Attributes:
        results: The results of the chosen methods.
        streams: The titles of the streams.
        methods: The titles of the ranked methods.
        upper_bounds: The titles of the methods that are listed apart and never ranked.
        columns: The columns, grouped by stream.
    """

    def __init__(
        self,
        results: list[MethodResult],
        scores: Sequence[str] | None,
        methods: Sequence[str] | None,
        spread: str,
    ) -> None:
        self.spread = checked_spread(spread)
        titles = list(dict.fromkeys(each.method for each in results))
        wanted = _as_list(methods) or titles
        for name in wanted:
            if name not in titles:
                raise StreamStoreError(unknown_choice("method", name, titles))
        self.results = [each for each in results if each.method in wanted]
        self.streams = list(dict.fromkeys(each.stream for each in self.results))
        upper_bounds = {each.method for each in self.results if each.upper_bound}
        self.methods = [name for name in wanted if name not in upper_bounds]
        self.upper_bounds = [name for name in wanted if name in upper_bounds]
        keys = list(dict.fromkeys(map(score_key, _as_list(scores))))
        if "online_accuracy" in keys and "blind_accuracy" not in keys:  # It needs its baseline.
            keys.insert(keys.index("online_accuracy") + 1, "blind_accuracy")
        self.columns = [
            ScoreColumn(stream, key)
            for stream in self.streams
            for key in keys or _default_scores(self._results_on(stream))
        ]
        self._cells = {column: self._make_cells(column) for column in self.columns}

    def cell(self, method: str, column: ScoreColumn) -> ScoreCell:
        """Returns a cell. It holds a dash if the method did not run or the score is undefined."""
        return self._cells[column].get(method, ScoreCell("-"))

    def spread_of(self, values: Sequence[float]) -> Value:
        """Returns the number that follows the ± sign, given the scores of the seeds."""
        if self.spread == "interval":
            return metrics.interval(values)
        return float(np.std(values, ddof=1)) if len(values) > 1 else None

    def pages(self) -> list[list[ScoreColumn]]:
        """Divides the columns into groups that fit a page, keeping streams together if possible."""
        pages: list[list[ScoreColumn]] = [[]]
        for stream in self.streams:
            columns = [column for column in self.columns if column.stream == stream]
            for start in range(0, len(columns), MAX_COLUMNS_PER_PAGE):
                group = columns[start : start + MAX_COLUMNS_PER_PAGE]
                if len(pages[-1]) + len(group) > MAX_COLUMNS_PER_PAGE:
                    pages.append([])
                pages[-1] += group
        return pages

    def caption(self, columns: Sequence[ScoreColumn]) -> list[str]:
        """Returns the sentences that a reader needs in order to understand those columns."""
        streams = {column.stream for column in columns}
        results = [each for each in self.results if each.stream in streams]
        sentences = [self._describe_values(results, columns)]
        leads = {cell.lead for column in columns for cell in self._cells[column].values()}
        if marks := [f"{lead.mark} {lead.meaning}" for lead in Lead if lead in leads]:
            sentences.append(f"The best of each column is in bold, and marked: {'; '.join(marks)}.")
        return sentences + describe_conditions(results)

    def choices(self) -> list[list[str]]:
        """Returns a row under `CHOICE_HEADERS` for each grid."""
        return [[r.stream, r.method, *_describe_choice(r.choice)] for r in self.results if r.choice]

    def _results_on(self, stream: str) -> list[MethodResult]:
        return [each for each in self.results if each.stream == stream]

    def _make_cells(self, column: ScoreColumn) -> dict[str, ScoreCell]:
        results, info = self._results_on(column.stream), SCORES[column.key]
        mixes_splits = {"test", "validation"} <= {each.split for each in results}
        ranked = {}
        for each in results:
            # A mean without its failed seeds may be too good, so it is shown but not ranked.
            is_ranked = each.is_complete and not each.upper_bound and column.key != "blind_accuracy"
            if is_ranked and each.scores(column.key) and (each.split == "test" or not mixes_splits):
                ranked[each.method] = each.scores(column.key)
        leads = find_best(ranked, info.lower_is_better)
        cells = {each.method: ScoreCell("failed") for each in results if not each.runs}
        for each in results:
            values = [
                v * (100 if info.is_fraction else 1) for v in each.scores(column.key).values()
            ]
            if not values:
                continue
            remark = ""
            if len(values) < len(each.seeds):
                remark = f"{len(values)} of {len(each.seeds)} seeds"
            elif mixes_splits and each.split == "validation":
                remark = "validation"
            mean, spread = float(np.mean(values)), self.spread_of(values)
            value, lead = _format_score(column.key, mean, spread), leads.get(each.method)
            cells[each.method] = ScoreCell(value, remark, mean, spread, len(values), lead)
        return cells

    def _describe_values(self, results: list[MethodResult], columns: Sequence[ScoreColumn]) -> str:
        """Returns a sentence that says which rows were scored, in which unit, over which seeds."""
        splits = sorted({each.split for each in results if each.split})
        text = f"Scores on {' or '.join(splits) or 'test'} rows"
        online_rows = "on rows that were predicted before they were learnt"
        is_online = [column.key in ONLINE for column in columns]
        if all(is_online):
            text = f"Scores {online_rows}"
        elif any(is_online):
            text += f", or if online, {online_rows}"
        is_fraction = [SCORES[column.key].is_fraction for column in columns]
        if any(is_fraction):
            text += ", in percent" if all(is_fraction) else ", with shares in percent"
        if all(len(each.seeds) == 1 for each in results):
            return f"{text}, under seed {format_ranges(each.seeds[0] for each in results)}."
        seeds = " or ".join(dict.fromkeys(format_ranges(each.seeds) for each in results))
        return f"{text}: mean ± {SPREADS[self.spread]} over seeds {seeds}."


def _default_scores(results: list[MethodResult]) -> list[str]:
    """Returns the scores that papers report for this kind of stream."""

    def is_defined(key: str) -> bool:
        return any(each.scores(key) for each in results)

    finished = [each.results for each in results if each.results]
    keys = ["auc", "accuracy"]
    if is_defined("online_accuracy"):
        keys = list(ONLINE)
    elif is_defined("new_accuracy"):
        keys = ["accuracy", "base_accuracy", "new_accuracy"]
    elif any(map(is_class_incremental, finished)):
        is_blurry = finished[0]["recipe"].get("si_blurry") and is_defined("anytime_accuracy")
        keys = ["accuracy", "anytime_accuracy" if is_blurry else "incremental_accuracy"]
    return list(filter(is_defined, keys)) or ["accuracy"]


def _format_score(key: str, mean: float, spread: Value) -> str:
    if key == "bytes":
        return format_bytes(mean)
    return f"{mean:z.1f}" if spread is None else f"{mean:z.1f} ± {spread:.1f}"


def _describe_choice(choice: dict[str, Any]) -> list[str]:
    """Returns the chosen options, and how they scored among the others."""
    if choice["options"] is None:
        return ["nothing", "every point failed"]
    scores, info = [each["score"] for each in choice["tried"]], SCORES[choice["by"]]
    best = _format_score(choice["by"], choice["score"] * (100 if info.is_fraction else 1), None)
    text = f"{info.label} {best}, the best of {len(scores)}"
    if None in scores:
        text += f"; {scores.count(None)} failed"
    if (tied := scores.count(choice["score"])) > 1:
        text += f"; the first of {tied} that tied"
    elif choice["at_edge"]:
        text += f"; at the edge of the grid in {', '.join(choice['at_edge'])}"
    return [format_options(choice["options"]), text]


def _as_list(names: Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))
