"""The report's tables. In HTML, LaTeX and CSV alike, users' text stays text."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from stream_store._util.files import csv_text
from stream_store._util.progress import printable
from stream_store.analysis.texts import capitalised, latex, layers_text, readable_bytes
from stream_store.evaluation import metrics, results
from stream_store.evaluation.scores import in_order
from stream_store.store.caveats import caveats
from stream_store.store.concepts import ConceptTable, class_key
from stream_store.store.views import chosen_blocks
from stream_store.streams.recipe import Recipe
from stream_store.streams.stream import Stream, task_sets

MOST_TASKS_LISTED = 1000


class Score(NamedTuple):
    """A mean, with half its 95% interval."""

    mean: float | None
    interval: float | None

    def __str__(self) -> str:
        return " ± ".join(f"{value:.3f}" for value in self if value is not None)


class Bytes(NamedTuple):
    """Readable on a page, and a number in CSV."""

    number: int

    def __str__(self) -> str:
        return readable_bytes(self.number)


@dataclass(frozen=True)
class Table:
    """Rows under headers, for the page, CSV and LaTeX."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]

    def texts(self) -> list[list[str]]:
        """Each cell as it is shown."""
        return [["" if cell is None else printable(cell) for cell in row] for row in self.rows]

    def csv(self) -> str:
        """A score takes two columns, so that both are numbers."""
        scores = [isinstance(cell, Score) for cell in self.rows[0]]
        headers = [(h, f"{h} ±95%") if s else h for h, s in zip(self.headers, scores, strict=True)]
        return csv_text(
            [part for cell in row for part in (cell if isinstance(cell, tuple) else [cell])]
            for row in (headers, *self.rows)
        )

    def latex(self) -> str:
        """A `tabular`, with every cell escaped."""
        heading, *body = (
            " & ".join(map(latex, row)) + r" \\" for row in (self.headers, *self.texts())
        )
        columns = "".join(map(_latex_column, zip(*self.rows, strict=True)))
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", heading, r"\hline", *body]
        return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def _latex_column(cells: tuple[object, ...]) -> str:
    longest = max(len(cell) if isinstance(cell, str) else 0 for cell in cells)
    return "p{11em}" if longest > 24 else "l" if longest else "r"


def results_table(summaries: list[results.Results], streams: Sequence[Stream]) -> Table:
    """A row for each experiment, with the scores that any of them has."""
    means: list[Any] = [each["mean"] for each in summaries]
    shown = {
        key: capitalised(score.label)
        for key, score in in_order(any(map(results.is_class_incremental, summaries))).items()
        if score.reported and any(each.get(key) is not None for each in means)
    }
    with_passes = any(map(results.passes, summaries))
    by_name, rows = {stream.name: stream for stream in streams}, []
    plain = [run for each in summaries if results.title(each) == "sgd" for run in each["runs"]]
    for each, mean in zip(summaries, means, strict=True):
        interval: Any = each["interval"]
        row = [each["stream"], method_title(each, by_name.get(each["stream"])), len(each["runs"])]
        row += [Score(mean.get(key), interval.get(key)) for key in shown]
        row += [results.passes(each)] if with_passes else []
        row += [Bytes(round(mean["bytes"])), round(mean["seconds"]["learning"], 2)]
        if plain:
            time = metrics.relative_time(each["runs"], plain)
            row.append(time and round(time, 2))
        rows.append(row)
    headers = ["Stream", "Method", "Seeds", *shown.values()]
    headers += ["Passes", "Bytes", "Seconds"] if with_passes else ["Bytes", "Seconds"]
    return Table([*headers, "Over sgd"] if plain else headers, rows)


def results_tables(summaries: list[results.Results], streams: Sequence[Stream]) -> dict[str, Table]:
    """By split. A validation score must not be taken for a test score."""
    by_split = defaultdict(list)
    for each in summaries:
        by_split[each["protocol"]["split"]].append(each)
    return {split: results_table(own, streams) for split, own in sorted(by_split.items())}


def method_title(summary: results.Results, stream: Stream | None) -> str:
    """With whatever sets its stream apart from the one on the page."""
    remarks = []
    if stream is not None:
        theirs, ours = summary["recipe"], stream.recipe.as_json()
        stated = Recipe.parse(theirs, summary["stream"]).stated() | stream.recipe.stated()
        changed = [key for key in stated if theirs.get(key) != ours.get(key)]
        remarks = [f"{key}={theirs.get(key, 'off')}"[:60] for key in changed]
        stored = {each.name: each.fingerprint for each in stream.feature_sets}
        if any(stored.get(name, used) != used for name, used in summary["features"].items()):
            remarks.append("features since replaced")
    spills = {"online", "blur"} & summary["recipe"].keys() and not summary["protocol"][
        "whole_tasks"
    ]
    if spills and "scoring" not in summary["runs"][0]:
        remarks.append("tested after rows of the next task: run it again")
    return results.title(summary) + (f" [{', '.join(remarks)}]" if remarks else "")


def concepts_table(stream: Stream, table: ConceptTable | None) -> Table:
    """The stream's own map. The table only names the concepts, where it still agrees."""
    members: dict[int, dict[str, None]] = defaultdict(dict)
    for features in stream.feature_sets:
        for label, concept in stream.concepts.get(features.name, {}).items():
            members[concept][features.class_names[label]] = None
    rows = []
    for number, names in sorted(members.items()):
        found = table and table.concepts.get(class_key(next(iter(names))))
        title = found.name if found and found.number == number else ""
        rows.append([number, title, ", ".join(names)])
    return Table(["Concept", "Name", "Classes"], rows)


def classes_table(stream: Stream) -> Table:
    """Each class of each set, with its numbers of rows."""
    rows = []
    for features in task_sets(stream):
        train, test = (Counter(each.labels().tolist()) for each in (features.train, features.test))
        names = features.class_names.items()
        rows += [[features.name, label, name, train[label], test[label]] for label, name in names]
    return Table(["Feature set", "Label", "Class", "Train", "Test"], rows)


def task_classes_table(stream: Stream) -> Table:
    """The classes that each task brings, in a class-incremental stream."""
    sets, rows = {features.name: features for features in task_sets(stream)}, []
    for task in islice(stream, MOST_TASKS_LISTED if stream.class_incremental else 0):
        named = sets[task.dataset].class_names
        names = [named[label] for label in np.unique(task.train.stored_labels()).tolist()]
        rows.append([task.index, len(task.train), len(names), ", ".join(names)])
    return Table(["Task", "Training rows", "Classes", "Names"], rows)


def provenance_table(stream: Stream) -> Table:
    """Where each set came from."""

    def rows() -> Iterator[list[Any]]:
        for each in stream.feature_sets:
            source, encoder = each.provenance["source"], each.provenance.get("encoder", {})
            model = " @ ".join(str(encoder[k]) for k in ("model", "revision") if encoder.get(k))
            made_by = model or encoder.get("kind", "")
            if blocks := chosen_blocks(each, stream.recipe.layers):
                made_by += f", {layers_text(blocks)}"
            yield [
                each.name,
                f"{len(each.train):,} / {len(each.test):,}",
                source.get("credit") or source.get("dataset", ""),
                made_by,
                ", ".join(caveats(each)),
                each.fingerprint[:12],
            ]

    headers = ["Feature set", "Train / test", "Source", "Encoder", "Caveats", "Fingerprint"]
    return Table(headers, list(rows()))


def audit_table(findings: list[dict[str, Any]]) -> Table:
    """The audit's findings."""
    keys = ("level", "features", "kind", "message")
    rows = [[finding[key] for key in keys] for finding in findings]
    return Table(["Level", "Feature set", "Kind", "Finding"], rows)
