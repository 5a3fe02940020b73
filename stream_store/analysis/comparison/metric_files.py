"""A comparison as the files that `dvc metrics` and `dvc plots` read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stream_store._util.files import csv_text, write_json, write_text
from stream_store.analysis.comparison.method_results import method_results
from stream_store.evaluation.scores import SCORES
from stream_store.experiments.results import mean_curve

# `dvc exp show` has a column for each score of each experiment on each stream, so DVC gets only
# these. Most runs define two or three of them.
SUMMARY_SCORES = ("auc", "accuracy", "incremental_accuracy", "online_accuracy", "f1")


def write_metric_files(folder: Path, comparison: Mapping[str, Any] | None) -> None:
    """Writes summary.json, scores.json and curves.csv. DVC needs them even if they hold nothing.

    Args:
        folder: The folder for the files.
        comparison: The result of `compare`, or None if there are no experiments.
    """
    summary: dict[str, dict[str, Any]] = {}
    scores: dict[str, dict[str, Any]] = {}
    curves: list[list[Any]] = [["stream", "experiment", "task", "auc", "accuracy", "seen_accuracy"]]
    for each in method_results(comparison) if comparison else []:
        if not (results := each.results):
            continue
        means = {k: v for k, v in results["mean"].items() if k in SCORES and v is not None}
        scores.setdefault(each.stream, {})[each.method] = means
        main_scores = {key: means[key] for key in SUMMARY_SCORES if key in means}
        summary.setdefault(each.stream, {})[each.method] = main_scores
        curves += [[each.stream, each.method, *point.values()] for point in mean_curve(results)]
    write_json(folder / "summary.json", summary)
    write_json(folder / "scores.json", scores)
    write_text(folder / "curves.csv", csv_text(curves))
