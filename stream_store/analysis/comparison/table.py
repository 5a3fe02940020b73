"""The content of a comparison's table, which ranks either methods or streams."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store._util.text import format_options
from stream_store.analysis.comparison.conditions import describe_conditions
from stream_store.analysis.comparison.method_results import MethodResult
from stream_store.analysis.comparison.shown_titles import ShownTitles
from stream_store.analysis.comparison.significance import ALPHA, Lead, find_best
from stream_store.analysis.comparison.stream_phrases import describe_streams
from stream_store.analysis.formatting import capitalise_first, format_bytes, join_words
from stream_store.evaluation import metrics
from stream_store.evaluation.scores import ONLINE, SCORES, Value, score_key
from stream_store.experiments.results import is_class_incremental

SPREADS = {"interval": "95% confidence interval", "sd": "standard deviation"}
RANKS = ("methods", "streams")
CHOICE_HEADERS = ("Stream", "Method", "Chosen", "On validation rows")


class ScoreColumn(NamedTuple):
    """The column for the score `key`. Its `group` is a stream, or a method if streams are rows."""

    group: str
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


def checked_choice(kind: str, name: str, choices: Collection[str]) -> str:
    """Returns the choice that the user typed in any case, or raises an error."""
    if str(name).lower() not in choices:
        raise StreamStoreError(unknown_choice(kind, name, choices))
    return name.lower()


class PaperTable:
    """A table of mean scores, independent of the output format.

    `Comparison.table` documents the arguments other than `results`.

    Attributes:
        results: The results of the chosen methods.
        streams: The titles of the streams.
        methods: The titles of the methods that are not upper bounds.
        upper_bounds: The titles of the methods that are never ranked against other methods.
        titles: How those titles are shown.
        row_header: "Method" or "Stream", whichever the rows are.
        sections: The titles of the rows, in groups. A row is ranked only within its group.
        columns: The columns. Those of one stream, or of one method, are adjacent.
        label: The table's LaTeX label.
    """

    def __init__(
        self,
        results: list[MethodResult],
        scores: Sequence[str] | None = None,
        methods: Sequence[str] | None = None,
        spread: str = "interval",
        rank: str = "methods",
        label: str | None = None,
    ) -> None:
        self.spread = checked_choice("spread", spread, SPREADS)
        self._ranks_streams = checked_choice("rank", rank, RANKS) == "streams"
        titles = list(dict.fromkeys(each.method for each in results))
        wanted = as_list(methods) or titles
        for name in wanted:
            if name not in titles:
                raise StreamStoreError(unknown_choice("method", name, titles))
        self.results = [each for each in results if each.method in wanted]
        self.streams = list(dict.fromkeys(each.stream for each in self.results))
        upper_bounds = {each.method for each in self.results if each.upper_bound}
        self.methods = [name for name in wanted if name not in upper_bounds]
        self.upper_bounds = [name for name in wanted if name in upper_bounds]
        self.titles = ShownTitles.of(self.results)
        if self._ranks_streams:
            self.row_header, self.sections = "Stream", _streams_with_equal_tasks(self.results)
            groups = self.methods + self.upper_bounds
        else:
            self.row_header = "Method"
            self.sections = [rows for rows in (self.methods, self.upper_bounds) if rows]
            groups = self.streams
        keys = list(dict.fromkeys(map(score_key, as_list(scores))))
        if "online_accuracy" in keys and "blind_accuracy" not in keys:  # It needs its baseline.
            keys.insert(keys.index("online_accuracy") + 1, "blind_accuracy")
        self.columns = [
            ScoreColumn(group, key)
            for group in groups
            for key in keys or _default_scores(self._results_in(group))
        ]
        self._cells = {column: self._make_cells(column) for column in self.columns}
        words = re.findall(
            r"[a-z0-9]+", " ".join(map(self.titles.streams.__getitem__, self.streams)).lower()
        )
        words = ["ranked", *words] if self._ranks_streams else words
        self.label = checked_label(label or f"tab:{'-'.join(words)[:60] or 'comparison'}")

    def rows_with_gaps(self) -> list[str | None]:
        """Returns the rows, with None between two groups of streams that are ranked separately."""
        gap = [None] if self._ranks_streams else []
        return [row for section in self.sections for row in (*gap, *section)][len(gap) :]

    def row_title(self, row: str) -> str:
        """Returns a row's title as it is shown."""
        return (self.titles.streams if self._ranks_streams else self.titles.methods)[row]

    def group_title(self, group: str) -> str:
        """Returns the title above a group of columns as it is shown."""
        return (self.titles.methods if self._ranks_streams else self.titles.streams)[group]

    def cell(self, row: str, column: ScoreColumn) -> ScoreCell:
        """Returns a cell. It holds a dash if the method did not run or the score is undefined."""
        return self._cells[column].get(row, ScoreCell("-"))

    def cells_of(self, result: MethodResult) -> dict[str, ScoreCell]:
        """Returns the cells of one method on one stream, by the keys of their scores."""
        row, group = self._row_and_group(result)
        return {each.key: self.cell(row, each) for each in self.columns if each.group == group}

    def spread_of(self, values: Sequence[float]) -> Value:
        """Returns the number that follows the ± sign, given the scores of the seeds."""
        if self.spread == "interval":
            return metrics.interval(values)
        return float(np.std(values, ddof=1)) if len(values) > 1 else None

    def pages(self, fits: Callable[[list[ScoreColumn]], bool]) -> list[list[ScoreColumn]]:
        """Divides the columns into lists that `fits` accepts. Groups stay together if they can."""
        pages: list[list[ScoreColumn]] = []
        for _, in_group in groupby(self.columns, lambda column: column.group):
            group = list(in_group)
            for part in [group] if fits(group) else [[column] for column in group]:
                if pages and fits(pages[-1] + part):
                    pages[-1] += part
                else:
                    pages.append(part)
        return pages

    def caption(self, columns: Sequence[ScoreColumn]) -> list[str]:
        """Returns the sentences that a reader needs in order to understand those columns."""
        groups = dict.fromkeys(column.group for column in columns)
        results = [each for group in groups for each in self._results_in(group)]
        sentences = [self._describe_values(results, columns)]
        leads = {cell.lead for column in columns for cell in self._cells[column].values()}
        if marks := [f"{lead.mark} {lead.meaning}" for lead in Lead if lead in leads]:
            marks[0] = marks[0].replace(" ", " marks ", 1)
            if leads & {Lead.CLEAR, Lead.NOISE}:  # One of these is the first mark.
                marks[0] += f" (paired t-test at the {ALPHA:.0%} level)"
            sentences.append(f"The best score is in bold; {join_words(marks)}.")
        if self._ranks_streams and len(self.sections) > 1:
            sentences.append("Only streams with the same rows and tasks are ranked together.")
        sentences += describe_streams(results, self.titles)
        return sentences + describe_conditions(results, self.titles, not self._ranks_streams)

    def choices(self) -> list[list[str]]:
        """Returns a row under `CHOICE_HEADERS` for each grid."""
        return [
            [
                self.titles.streams[r.stream],
                self.titles.methods[r.method],
                *_describe_choice(choice),
            ]
            for r in self.results
            if (choice := r.choice)
        ]

    def _row_and_group(self, result: MethodResult) -> tuple[str, str]:
        if self._ranks_streams:
            return result.stream, result.method
        return result.method, result.stream

    def _results_in(self, group: str) -> list[MethodResult]:
        return [each for each in self.results if self._row_and_group(each)[1] == group]

    def _make_cells(self, column: ScoreColumn) -> dict[str, ScoreCell]:
        results = {self._row_and_group(each)[0]: each for each in self._results_in(column.group)}
        info = SCORES[column.key]
        mixes_splits = {"test", "validation"} <= {each.split for each in results.values()}
        ranked = {}
        for row, each in results.items():
            # A mean without its failed seeds may be too good, so it is shown but not ranked.
            is_ranked = each.is_complete and column.key != "blind_accuracy"
            if is_ranked and each.scores(column.key) and (each.split == "test" or not mixes_splits):
                ranked[row] = each.scores(column.key)
        leads: dict[str, Lead] = {}
        for rows in self.sections if self._ranks_streams else [self.methods]:
            leads |= find_best({r: ranked[r] for r in rows if r in ranked}, info.lower_is_better)
        cells = {row: ScoreCell("failed") for row, each in results.items() if not each.runs}
        for row, each in results.items():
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
            elif each.copied:
                remark = "published"
            mean, spread = float(np.mean(values)), self.spread_of(values)
            value = format_score(column.key, mean, spread)
            cells[row] = ScoreCell(value, remark, mean, spread, len(values), leads.get(row))
        return cells

    def _describe_values(self, results: list[MethodResult], columns: Sequence[ScoreColumn]) -> str:
        """Returns a text that says which rows were scored, in which unit, over which seeds."""
        splits = sorted({each.split for each in results if each.split})
        is_online = [column.key in ONLINE for column in columns]
        kind = "online" if all(is_online) else " or ".join(splits) or "test"
        text = f"{kind.capitalize()} scores"
        if any(SCORES[column.key].is_fraction for column in columns):
            text += " (%)"
        counts = sorted({len(each.seeds) for each in results})
        if counts == [1]:
            text += " with one seed."
        else:
            text += (
                f", as mean ± {SPREADS[self.spread]} over {' or '.join(map(str, counts))} seeds."
            )
        if any(is_online):
            text += " For online scores, each" if not all(is_online) else " Each"
            text += " row is predicted before it is learnt."
        return text


def checked_label(label: str) -> str:
    """Returns a LaTeX label, or raises an error if it has a character that LaTeX would run."""
    if not re.fullmatch(r"[A-Za-z0-9:._-]+", label):
        raise StreamStoreError(
            f"a label may contain letters, digits and the signs : . _ - only; got {label!r}."
        )
    return label


def _streams_with_equal_tasks(results: list[MethodResult]) -> list[list[str]]:
    """Groups the streams whose scores can be compared, because only their features differ."""
    groups: dict[object, dict[str, None]] = {}
    for each in results:
        if each.tasks_hash is None:
            raise StreamStoreError(
                "an earlier release saved this comparison, without what is needed to rank its "
                "streams. Run `compare` again."
            )
        groups.setdefault((each.tasks_hash, *sorted(each.seeds)), {})[each.stream] = None
    return [list(streams) for streams in groups.values()]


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


def format_score(key: str, mean: float, spread: Value) -> str:
    """Returns a mean and its spread as a table shows them. Fractions must be in percent."""
    if key == "bytes":
        return format_bytes(mean)
    return f"{mean:z.1f}" if spread is None else f"{mean:z.1f} ± {spread:.1f}"


def _describe_choice(choice: dict[str, Any]) -> list[str]:
    """Returns the chosen options, and how they scored among the others."""
    if choice["options"] is None:
        return ["nothing", "every point failed"]
    scores, info = [each["score"] for each in choice["tried"]], SCORES[choice["by"]]
    best = format_score(choice["by"], choice["score"] * (100 if info.is_fraction else 1), None)
    text = f"{info.label} {best}, the best of {len(scores)}"
    if None in scores:
        text += f"; {scores.count(None)} failed"
    if (tied := scores.count(choice["score"])) > 1:
        text += f"; the first of {tied} that tied"
    elif choice["at_edge"]:
        text += f"; at the edge of the grid in {', '.join(choice['at_edge'])}"
    return [format_options(choice["options"]), text]


def as_list(names: Sequence[str] | None) -> list[str]:
    """Returns one name, several names or None as a list without repeats."""
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))
