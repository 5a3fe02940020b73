"""The report's view of mistakes: accuracy by class, confused pairs, and the wrong rows."""

import base64
import io
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from stream_store._util.errors import StreamStoreError
from stream_store.analysis.report.tables import MeanWithInterval, ReportTable
from stream_store.evaluation.final_predictions import Mistake
from stream_store.experiments.results import Results, Run
from stream_store.prepare.sources.audio import AudioFile
from stream_store.prepare.sources.images import as_image
from stream_store.prepare.stored_inputs import find_inputs
from stream_store.streams.stream import Stream

MAX_CLASSES = 1000
MAX_TEXT_CHARACTERS = 400
THUMBNAIL_SIDE = 96


class ShownMistake(NamedTuple):
    """A mistake, with its text or its picture as a data URL if the data is at hand."""

    mistake: Mistake
    text: str = ""
    thumbnail: str = ""


class MethodMistakes(NamedTuple):
    """The confused pairs and the most confident mistakes of one run."""

    pairs: ReportTable
    rows: list[ShownMistake]


def class_accuracy_table(results_by_title: dict[str, Results]) -> ReportTable:
    """Returns each method's accuracy on each class over all seeds, with the hardest class first."""
    accuracies: dict[str, dict[str, float]] = defaultdict(dict)
    for title, results in results_by_title.items():
        correct, rows = Counter[str](), Counter[str]()
        for run in results["runs"]:
            for name, hits, count in run["mistakes"]["by_class"] if "mistakes" in run else ():
                correct[str(name)] += int(hits)
                rows[str(name)] += int(count)
        for name, count in rows.items():
            accuracies[name][title] = correct[name] / count
    titles = [t for t in results_by_title if any(t in each for each in accuracies.values())]
    names = sorted(accuracies, key=lambda n: sum(accuracies[n].values()) / len(accuracies[n]))
    return ReportTable(
        ["Class", *titles],
        [
            [name, *(MeanWithInterval(accuracies[name].get(title), None) for title in titles)]
            for name in names[:MAX_CLASSES]
        ],
    )


def method_mistakes(stream: Stream, runs_by_title: dict[str, Run]) -> dict[str, MethodMistakes]:
    """Returns the mistakes of each run that has some. Each dataset is opened only once."""
    found = {t: run["mistakes"] for t, run in runs_by_title.items() if "mistakes" in run}
    row_ids = defaultdict(list)
    for each in found.values():
        for mistake in each["most_confident"]:
            row_ids[mistake["features"]].append(mistake["row_id"])
    sets = {features.name: features for features in stream.feature_sets}
    items: dict[str, dict[int, Any]] = {}
    for name, ids in row_ids.items():
        features = sets.get(name.partition("+")[0])  # Joined sets have the same inputs.
        items[name] = find_inputs(features, "test", ids) if features else {}
    return {
        title: MethodMistakes(
            ReportTable(["Class", "Predicted as", "Rows"], each["confused_pairs"]),
            [_show(m, items[m["features"]].get(m["row_id"])) for m in each["most_confident"]],
        )
        for title, each in found.items()
        if each["most_confident"]
    }


def _show(mistake: Mistake, item: Any) -> ShownMistake:
    if isinstance(item, str):
        ending = "…" if len(item) > MAX_TEXT_CHARACTERS else ""
        return ShownMistake(mistake, text=" ".join(item[:MAX_TEXT_CHARACTERS].split()) + ending)
    if item is None or isinstance(item, AudioFile) or getattr(item, "dtype", "uint8") != "uint8":
        return ShownMistake(mistake)
    try:
        image = as_image(item, THUMBNAIL_SIDE)
    except StreamStoreError:
        return ShownMistake(mistake)
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(content := io.BytesIO(), "JPEG", quality=85)
    encoded = base64.b64encode(content.getvalue()).decode()
    return ShownMistake(mistake, thumbnail=f"data:image/jpeg;base64,{encoded}")
