"""A comparison as the files that `dvc metrics` and `dvc plots` read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stream_store._util.files import csv_text, write_json, write_text
from stream_store.analysis.comparison.method_results import method_results
from stream_store.evaluation.scores import SCORES
from stream_store.experiments.results import mean_curve


def write_metric_files(folder: Path, comparison: Mapping[str, Any] | None) -> None:
    """Writes scores.json and curves.csv, which DVC needs even when they hold nothing."""
    scores: dict[str, dict[str, Any]] = {}
    curves: list[list[Any]] = [["stream", "experiment", "task", "auc", "accuracy", "seen_accuracy"]]
    for each in method_results(comparison) if comparison else []:
        if not (results := each.results):
            continue
        means = {k: v for k, v in results["mean"].items() if k in SCORES and v is not None}
        scores.setdefault(each.stream, {})[each.method] = means
        curves += [[each.stream, each.method, *point.values()] for point in mean_curve(results)]
    write_json(folder / "scores.json", scores)
    write_text(folder / "curves.csv", csv_text(curves))
