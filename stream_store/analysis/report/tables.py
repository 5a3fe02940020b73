"""The report's tables. In HTML, LaTeX and CSV alike, users' text stays text."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from stream_store._util.files import csv_text
from stream_store._util.text import printable
from stream_store.analysis.formatting import capitalise_first, format_bytes, format_layers
from stream_store.analysis.latex_text import escape_latex
from stream_store.analysis.table_writer import latex_row, latex_tabular
from stream_store.evaluation import metrics
from stream_store.evaluation.scores import scores_in_table_order
from stream_store.experiments.results import Results, is_class_incremental
from stream_store.experiments.summaries import format_passes, method_title
from stream_store.experiments.titles import given_title
from stream_store.store.caveats import caveats
from stream_store.store.concepts import ConceptTable, class_key
from stream_store.store.views import chosen_blocks
from stream_store.streams.recipe import Recipe
from stream_store.streams.stream import Stream, task_feature_sets

MAX_TASKS_LISTED = 1000


class MeanWithInterval(NamedTuple):
    """A mean, with half its 95% interval."""

    mean: float | None
    interval: float | None

    def __str__(self) -> str:
        return " ± ".join(f"{value:.3f}" for value in self if value is not None)


class ByteCount(NamedTuple):
    """A size that the page shows with a unit, and that CSV holds as a number."""

    number: int

    def __str__(self) -> str:
        return format_bytes(self.number)


@dataclass(frozen=True)
class ReportTable:
    """A table that can be shown on the page, or written as CSV or LaTeX."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]

    def texts(self) -> list[list[str]]:
        """Returns each cell as the page shows it."""
        return [["" if cell is None else printable(cell) for cell in row] for row in self.rows]

    def csv(self) -> str:
        """Returns CSV, in which a mean and its interval are two numeric columns."""
        scores = [isinstance(cell, MeanWithInterval) for cell in self.rows[0]]
        headers = [(h, f"{h} ±95%") if s else h for h, s in zip(self.headers, scores, strict=True)]
        return csv_text(
            [part for cell in row for part in (cell if isinstance(cell, tuple) else [cell])]
            for row in (headers, *self.rows)
        )

    def latex(self) -> str:
        """Returns a `tabular` that needs no LaTeX package."""
        header, *body = (latex_row(map(escape_latex, row)) for row in (self.headers, *self.texts()))
        columns = "".join(map(_latex_column, zip(*self.rows, strict=True)))
        return latex_tabular(columns, [[header], body], booktabs=False)


def _latex_column(cells: tuple[object, ...]) -> str:
    longest = max(len(cell) if isinstance(cell, str) else 0 for cell in cells)
    return "p{11em}" if longest > 24 else "l" if longest else "r"


def results_table(summaries: list[Results], streams: Sequence[Stream]) -> ReportTable:
    """Returns a row for each experiment, with the main scores that any of them has."""
    means: list[Any] = [each["mean"] for each in summaries]
    labels = {
        key: capitalise_first(info.label)
        for key, info in scores_in_table_order(any(map(is_class_incremental, summaries))).items()
        if info.main and any(each.get(key) is not None for each in means)
    }
    with_passes = any(map(format_passes, summaries))
    sgd_runs = [run for each in summaries if method_title(each) == "sgd" for run in each["runs"]]
    streams_by_name, rows = {stream.name: stream for stream in streams}, []
    for each, mean in zip(summaries, means, strict=True):
        interval: Any = each["interval"]
        title = title_with_stream_changes(each, streams_by_name.get(each["stream"]))
        stream_title = given_title(each, "stream")
        name = f"{stream_title}: {each['stream']}" if stream_title else each["stream"]
        row = [name, title, len(each["runs"])]
        row += [MeanWithInterval(mean.get(key), interval.get(key)) for key in labels]
        row += [format_passes(each)] if with_passes else []
        row += [ByteCount(round(mean["bytes"])), round(mean["seconds"]["learning"], 2)]
        if sgd_runs:
            ratio = metrics.relative_time(each["runs"], sgd_runs)
            row.append(ratio and round(ratio, 2))
        rows.append(row)
    headers = ["Stream", "Method", "Seeds", *labels.values()]
    headers += ["Passes", "Bytes", "Seconds"] if with_passes else ["Bytes", "Seconds"]
    return ReportTable([*headers, "Over sgd"] if sgd_runs else headers, rows)


def results_tables(summaries: list[Results], streams: Sequence[Stream]) -> dict[str, ReportTable]:
    """Returns a table for each split, so that validation and test scores are never mixed."""
    by_split = defaultdict(list)
    for each in summaries:
        by_split[each["protocol"]["split"]].append(each)
    return {split: results_table(own, streams) for split, own in sorted(by_split.items())}


def title_with_stream_changes(summary: Results, stream: Stream | None) -> str:
    """Returns a method's title, followed by the ways in which its stream differs from `stream`."""
    remarks = []
    if stream is not None:
        used, shown = summary["recipe"], stream.recipe.as_json()
        stated = Recipe.parse(used, summary["stream"]).stated() | stream.recipe.stated()
        changed = [key for key in stated if used.get(key) != shown.get(key)]
        remarks = [f"{key}={used.get(key, 'off')}"[:60] for key in changed]
        current = {each.name: each.fingerprint for each in stream.feature_sets}
        if any(current.get(name, old) != old for name, old in summary["features"].items()):
            remarks.append("features since replaced")
    # Scoring version 1 tested a task after the whole batch that contained its last row.
    batches_mix_tasks = "online" in summary["recipe"] or "blur" in summary["recipe"]
    is_version_1 = "scoring" not in summary["runs"][0]
    if is_version_1 and batches_mix_tasks and not summary["protocol"]["whole_tasks"]:
        remarks.append("tested after rows of the next task: run it again")
    start = f"{title}: " if (title := given_title(summary, "method")) else ""
    return start + method_title(summary) + (f" [{', '.join(remarks)}]" if remarks else "")


def concepts_table(stream: Stream, table: ConceptTable | None) -> ReportTable:
    """Lists the classes of each concept. `table` supplies the names, if it still matches."""
    members: dict[int, dict[str, None]] = defaultdict(dict)
    for features in stream.feature_sets:
        for label, concept in stream.concepts.get(features.name, {}).items():
            members[concept][features.class_names[label]] = None
    rows = []
    for number, names in sorted(members.items()):
        found = table and table.concepts.get(class_key(next(iter(names))))
        title = found.name if found and found.number == number else ""
        rows.append([number, title, ", ".join(names)])
    return ReportTable(["Concept", "Name", "Classes"], rows)


def classes_table(stream: Stream) -> ReportTable:
    """Lists each class of each set, with its numbers of rows."""
    rows = []
    for features in task_feature_sets(stream):
        train, test = (Counter(each.labels().tolist()) for each in (features.train, features.test))
        names = features.class_names.items()
        rows += [[features.name, label, name, train[label], test[label]] for label, name in names]
    return ReportTable(["Feature set", "Label", "Class", "Train", "Test"], rows)


def task_classes_table(stream: Stream) -> ReportTable:
    """Lists the classes of each task, if the stream is class-incremental."""
    sets, rows = {features.name: features for features in task_feature_sets(stream)}, []
    for task in islice(stream, MAX_TASKS_LISTED if stream.class_incremental else 0):
        named = sets[task.dataset].class_names
        names = [named[label] for label in np.unique(task.train.stored_labels()).tolist()]
        rows.append([task.index, len(task.train), len(names), ", ".join(names)])
    return ReportTable(["Task", "Training rows", "Classes", "Names"], rows)


def provenance_table(stream: Stream) -> ReportTable:
    """Lists the source and the encoder of each feature set."""

    def rows() -> Iterator[list[Any]]:
        for each in stream.feature_sets:
            source, encoder = each.provenance["source"], each.provenance.get("encoder", {})
            model = " @ ".join(str(encoder[k]) for k in ("model", "revision") if encoder.get(k))
            made_by = model or encoder.get("kind", "")
            if blocks := chosen_blocks(each, stream.recipe.layers):
                made_by += f", {format_layers(blocks)}"
            yield [
                each.name,
                f"{len(each.train):,} / {len(each.test):,}",
                source.get("credit") or source.get("dataset", ""),
                made_by,
                ", ".join(caveats(each)),
                each.fingerprint[:12],
            ]

    headers = ["Feature set", "Train / test", "Source", "Encoder", "Caveats", "Fingerprint"]
    return ReportTable(headers, list(rows()))


def audit_table(findings: list[dict[str, Any]]) -> ReportTable:
    """Lists the audit's findings."""
    keys = ("level", "features", "kind", "message")
    rows = [[finding[key] for key in keys] for finding in findings]
    return ReportTable(["Level", "Feature set", "Kind", "Finding"], rows)
