"""A comparison's table, in no format yet: a row for each method, a column for a stream's score."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_store._util.errors import StreamStoreError, unknown
from stream_store.analysis.comparison.leads import Lead, leaders
from stream_store.analysis.comparison.lines import Line, conditions_of
from stream_store.analysis.texts import capitalised, ranges, readable_bytes
from stream_store.evaluation import metrics
from stream_store.evaluation.contender import spelt
from stream_store.evaluation.results import is_class_incremental
from stream_store.evaluation.scores import ONLINE, SCORES, Value, score_key

SPREADS = {"interval": "its 95% interval", "sd": "standard deviation"}
MOST_COLUMNS = 4  # that fit a portrait page beside the methods' names
CHOICE_HEADERS = ("Stream", "Method", "Chosen", "On validation rows")


class Column(NamedTuple):
    """A score on a stream."""

    stream: str
    key: str

    @property
    def label(self) -> str:
        """The score's name."""
        shown = SCORES[self.key]
        return capitalised(shown.label) + (" ↓" if shown.lower_is_better else "")


class Cell(NamedTuple):
    """Shares are in percent. A `lead` belongs to the best of its column."""

    text: str
    mean: Value = None
    spread: Value = None
    seeds: int = 0
    lead: Lead | None = None


def checked_spread(name: str) -> str:
    """One of `SPREADS`."""
    if name.lower() not in SPREADS:
        raise StreamStoreError(unknown("spread", name, SPREADS))
    return name.lower()


class PaperTable:
    """Upper bounds stand apart, and are never the best. The arguments are `Comparison.table`'s."""

    def __init__(
        self,
        lines: list[Line],
        scores: Sequence[str] | None,
        methods: Sequence[str] | None,
        spread: str,
    ) -> None:
        self.spread = checked_spread(spread)
        titles = list(dict.fromkeys(line.method for line in lines))
        for name in (wanted := _listed(methods) or titles):
            if name not in titles:
                raise StreamStoreError(unknown("method", name, titles))
        self.lines = [line for line in lines if line.method in wanted]
        self.streams = list(dict.fromkeys(line.stream for line in self.lines))
        bounds = {line.method for line in self.lines if line.upper_bound}
        self.methods = [name for name in wanted if name not in bounds]
        self.upper_bounds = [name for name in wanted if name in bounds]
        keys = list(dict.fromkeys(map(score_key, _listed(scores))))
        if "online_accuracy" in keys and "blind_accuracy" not in keys:  # it means little alone
            keys.insert(keys.index("online_accuracy") + 1, "blind_accuracy")
        self.columns = [
            Column(stream, key)
            for stream in self.streams
            for key in keys or _usual_scores(self.on(stream))
        ]
        self._cells = {column: self._column(column) for column in self.columns}

    def on(self, stream: str) -> list[Line]:
        """The lines of one stream."""
        return [line for line in self.lines if line.stream == stream]

    def cell(self, method: str, column: Column) -> Cell:
        """A dash where the method did not run, or the score is not defined."""
        return self._cells[column].get(method, Cell("-"))

    def spread_of(self, values: Sequence[float]) -> Value:
        """What follows ±."""
        if self.spread == "interval":
            return metrics.interval(values)
        return float(np.std(values, ddof=1)) if len(values) > 1 else None

    def parts(self) -> list[list[Column]]:
        """The columns in groups that fit a page. A stream is divided only if it must be."""
        parts: list[list[Column]] = [[]]
        for stream in self.streams:
            own = [column for column in self.columns if column.stream == stream]
            for start in range(0, len(own), MOST_COLUMNS):
                piece = own[start : start + MOST_COLUMNS]
                if len(parts[-1]) + len(piece) > MOST_COLUMNS:
                    parts.append([])
                parts[-1] += piece
        return parts

    def notes(self, columns: Sequence[Column]) -> list[str]:
        """All that a reader needs in order to read those columns, as sentences."""
        streams = {column.stream for column in columns}
        lines = [line for line in self.lines if line.stream in streams]
        notes = [self._what_figures_are(lines, columns)]
        leads = {cell.lead for column in columns for cell in self._cells[column].values()}
        if marks := [f"{lead.mark} {lead.meaning}" for lead in Lead if lead in leads]:
            notes.append(f"The best of each column is in bold, and marked: {'; '.join(marks)}.")
        return notes + conditions_of(lines)

    def choices(self) -> list[list[str]]:
        """A row under `CHOICE_HEADERS` for each grid."""
        return [[x.stream, x.method, *_choice_texts(x.choice)] for x in self.lines if x.choice]

    def _column(self, column: Column) -> dict[str, Cell]:
        lines, shown = self.on(column.stream), SCORES[column.key]
        values = {line.method: line.values(column.key) for line in lines}
        # A mean that lacks its failed seeds may be too good, so it is shown but not ranked.
        whole = [x for x in lines if not x.upper_bound and len(x.runs) == len(x.seeds)]
        mixed = {"test", "validation"} <= {line.split for line in lines}
        ranked = {line.method for line in whole if not mixed or line.split == "test"}
        rivals = {name: own for name, own in values.items() if own and name in ranked}
        best = {} if column.key == "blind_accuracy" else leaders(rivals, shown.lower_is_better)
        cells = {line.method: Cell("failed") for line in lines if not line.runs}
        for line in lines:
            if own := [v * (100 if shown.share else 1) for v in values[line.method].values()]:
                mean, spread = float(np.mean(own)), self.spread_of(own)
                text = _figure(column.key, mean, spread)
                if len(own) < len(line.seeds):
                    text += f" ({len(own)} of {len(line.seeds)} seeds)"
                elif mixed and line.split == "validation":
                    text += " (validation)"
                cells[line.method] = Cell(text, mean, spread, len(own), best.get(line.method))
        return cells

    def _what_figures_are(self, lines: list[Line], columns: Sequence[Column]) -> str:
        splits = sorted({line.split for line in lines if line.split})
        text = f"Scores on {' or '.join(splits) or 'test'} rows"
        if online := [column.key in ONLINE for column in columns if column.key in ONLINE]:
            before = "on rows that were predicted before they were learnt"
            text = (
                f"Scores {before}"
                if len(online) == len(columns)
                else f"{text}, or if online, {before}"
            )
        if shares := [SCORES[column.key].share for column in columns if SCORES[column.key].share]:
            text += ", in percent" if len(shares) == len(columns) else ", with shares in percent"
        if all(len(line.seeds) == 1 for line in lines):
            return f"{text}, under seed {ranges(line.seeds[0] for line in lines)}."
        seeds = " or ".join(dict.fromkeys(ranges(line.seeds) for line in lines))
        return f"{text}: mean ± {SPREADS[self.spread]} over seeds {seeds}."


def _usual_scores(lines: list[Line]) -> list[str]:
    """Those that papers give for that kind of stream."""
    results = [line.results for line in lines if line.results]
    keys = ["auc", "accuracy"]
    if any(line.values("online_accuracy") for line in lines):
        keys = list(ONLINE)
    elif any(map(is_class_incremental, results)):
        keys = ["accuracy", "incremental_accuracy"]
        blurry = results[0]["recipe"].get("si_blurry")
        if blurry and any(line.values("anytime_accuracy") for line in lines):
            keys = ["accuracy", "anytime_accuracy"]
    return [key for key in keys if any(line.values(key) for line in lines)] or ["accuracy"]


def _figure(key: str, mean: float, spread: Value) -> str:
    if key == "bytes":
        return readable_bytes(mean)
    return f"{mean:z.1f}" if spread is None else f"{mean:z.1f} ± {spread:.1f}"


def _choice_texts(choice: dict[str, Any]) -> list[str]:
    if choice["options"] is None:
        return ["nothing", "every point failed"]
    scores, shown = [each["score"] for each in choice["tried"]], SCORES[choice["by"]]
    best = _figure(choice["by"], choice["score"] * (100 if shown.share else 1), None)
    text = f"{shown.label} {best}, the best of {len(scores)}"
    if None in scores:
        text += f"; {scores.count(None)} failed"
    if (tied := scores.count(choice["score"])) > 1:
        text += f"; the first of {tied} that tied"
    elif choice["at_edge"]:
        text += f"; at the edge of the grid in {', '.join(choice['at_edge'])}"
    return [spelt(choice["options"]), text]


def _listed(names: Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))
