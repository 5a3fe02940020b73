"""Runs on disk: a folder an experiment, with a file for each seed and a summary."""

import json
from pathlib import Path
from typing import Any

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.files import csv_text, file_name, write_text
from stream_store._util.progress import note
from stream_store.evaluation import metrics

FORMAT = 1
FIGURES = (
    "auc",
    "accuracy",
    "average_accuracy",
    "domain_accuracy",
    "forward_transfer",
    "backward_transfer",
    "forgetting",
    "f1",
    "precision",
    "recall",
    "delay",
    "false_alarms",
    "false_alarm_rate",
    "bytes",
)
Summary = dict[str, Any]


def summarised(runs: list[dict[str, Any]]) -> Summary:
    names = [name for name in FIGURES if name in runs[0]]
    means: dict[str, Any] = {name: metrics.mean(run[name] for run in runs) for name in names}
    if gaps := sorted({gap for run in runs for gap in run.get("by_gap", {})}):
        means["by_gap"] = {
            gap: _means([run["by_gap"][gap] for run in runs if gap in run["by_gap"]])
            for gap in gaps
        }
    means["seconds"] = _means([run["seconds"] for run in runs])
    intervals = {name: metrics.interval(run[name] for run in runs) for name in names}
    return {"mean": means, "interval": intervals, "runs": runs}


def _means(figures: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: metrics.mean(each[name] for each in figures) for name in figures[0]}


def mean_curve(summary: Summary) -> list[dict[str, Any]]:
    """The task, AUC and accuracy at each checkpoint, over the seeds."""
    checkpoints = zip(*(run["curve"] for run in summary["runs"]), strict=True)
    return [_means(list(points)) | {"task": points[0]["task"]} for points in checkpoints]


def title(summary: Summary) -> str:
    """The learner and detector, with whatever was changed from the defaults."""

    def named(method: dict[str, Any]) -> str:
        options = ", ".join(f"{k}={v}" for k, v in method["options"].items() if k != "hash")
        return f"{method['name']}({options})" if options else str(method["name"])

    text = " + ".join(named(each) for each in (summary["learner"], summary["detector"]) if each)
    if summary["dummy"] and summary["dummy"]["stream"] != summary["stream"]:
        text += f" from {summary['dummy']['stream']}"
    protocol = summary["protocol"]
    remarks = {
        "whole tasks": protocol["whole_tasks"],
        "validation rows": protocol["split"] == "validation",
        f"batches of {protocol['batch_size']}": protocol["batch_size"] != 64,
    }
    return ", ".join([text, *(remark for remark, applies in remarks.items() if applies)])


def experiment_folder(root: Path, heading: Summary) -> Path:
    keys = ("recipe", "learner", "detector", "dummy", "protocol")
    names = [each["name"] for each in (heading["learner"], heading["detector"]) if each]
    name = f"{file_name('-'.join(names))}-{seeding.digest([heading[key] for key in keys])[:8]}"
    return root / "runs" / file_name(heading["stream"]) / name


def finished_run(folder: Path, identity: dict[str, Any]) -> dict[str, Any] | None:
    run = _read(folder / f"seed-{identity['seed']}.json")
    return run if run and identity.items() <= run.items() else None


def write_run(folder: Path, run: dict[str, Any]) -> None:
    write_text(folder / f"seed-{run['seed']}.json", json.dumps(run) + "\n")


def write_summary(folder: Path, summary: Summary) -> None:
    write_text(folder / "results.json", json.dumps(summary) + "\n")
    figures, times = list(summary["interval"]), list(summary["mean"]["seconds"])
    rows: list[list[Any]] = [["stream", "method", "seed", "fingerprint", *figures]]
    rows[0] += [f"seconds_{name}" for name in times]
    for run in summary["runs"]:
        rows.append([summary["stream"], title(summary), run["seed"], run["fingerprint"]])
        rows[-1] += [*(run[name] for name in figures), *(run["seconds"][name] for name in times)]
    write_text(folder / "results.csv", csv_text(rows))


def stored_summaries(root: Path) -> list[Summary]:
    found = (_read(path) for path in sorted(root.glob("runs/*/*/results.json")))
    return sorted(filter(None, found), key=_tests_first)


def _tests_first(summary: Summary) -> tuple[str, str, str]:
    return summary["stream"], summary["protocol"]["split"], title(summary)


def _read(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > FORMAT:
            raise StreamStoreError(f"{path} has a newer format. Upgrade stream-store.")
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        note(f"{path} is damaged, and is left out.")
        return None
    return content
