"""Describes results in words: titles, and notices about how the scores were obtained."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median_low
from typing import cast

from stream_store._util.messages import Notice
from stream_store._util.text import format_options
from stream_store.detectors.recording import DETECTION_WINDOW
from stream_store.evaluation.options import DEFAULTS
from stream_store.experiments.results import (
    ExperimentMetadata,
    MethodDescription,
    Results,
    methods_of,
)


def method_title(metadata: ExperimentMetadata) -> str:
    """Returns the learner and the detector, with every setting that differs from its default."""
    title = " + ".join(map(_name_with_options, methods_of(metadata)))
    if dummy := other_dummy_name(metadata):
        title += f" from {dummy}"
    protocol = metadata["protocol"]
    if protocol["whole_tasks"]:
        title += ", whole tasks"
    if protocol.get("whole_batches"):
        title += ", whole batches"
    if any(run.get("end_task") for run in cast(Results, metadata).get("runs", ())):
        title += ", told when tasks end"
    if protocol.get("test_every") is not None:
        title += f", test_every={protocol['test_every']}"
    if protocol.get("tune_on"):
        title += f", scored after the first {100 * protocol['tune_on']:g}%"
    if protocol["split"] == "validation":
        title += ", validation rows"
    if protocol["batch_size"] != DEFAULTS["batch_size"]:
        title += f", batches of {protocol['batch_size']}"
    return title


def other_dummy_name(metadata: ExperimentMetadata) -> str | None:
    """Returns the stream on which the detector was tuned, unless that is the scored recipe."""
    dummy = metadata["dummy"]
    return dummy["stream"] if dummy and dummy["stream"] != metadata["stream"] else None


def format_passes(results: Results) -> str:
    """Returns how often a task's training rows were given, such as "1" or "2.1 to 19.2"."""
    passes = [each for run in results["runs"] for each in run.get("passes", ())]
    if not passes:
        return ""
    lowest, highest = (f"{round(each, 1):g}" for each in (min(passes), max(passes)))
    return lowest if lowest == highest else f"{lowest} to {highest}"


def result_notices(results: Results) -> Iterator[Notice]:
    """Yields what a reader of the scores should know. Table captions repeat the summaries."""
    runs, first = results["runs"], results["runs"][0]
    if any(each != int(each) for run in runs for each in run.get("passes", ())):
        yield Notice(
            "partial-passes",
            f"Tasks had {format_passes(results)} passes over their rows, since `epochs` and "
            "`switch_probability` set their lengths.",
            "online=true gives every row once.",
        )
    if late_rows := max(run.get("late_rows", 0) for run in runs):
        yield Notice(
            "tested-before-task-end",
            f"Tasks were scored up to {late_rows:,} rows before their end, to keep the next task's "
            "rows out.",
            "This happens with blur, whole_batches, or a detector that reads the learner's steps. "
            "It lowers the intermediate scores.",
        )
    is_undefined = first.get("seen_accuracy") and first.get("incremental_accuracy") is None
    if is_undefined and 0 < len(first["curve"]) < len(first["tasks"]):
        yield Notice(
            "too-few-checkpoints",
            "Incremental accuracy and its forgetting need a test after every task.",
            f"Set checkpoints to {len(first['tasks'])} for them.",
        )
    if share := results["protocol"].get("tune_on"):
        summary = f"The first {100 * share:g}% of the rows were learnt, but not scored."
        yield Notice("first-rows-not-scored", summary)
    yield from _detection_notices(results)


def _detection_notices(results: Results) -> Iterator[Notice]:
    if results.get("tuned_on_same_tasks"):
        yield Notice(
            "tuned-on-same-tasks",
            "The detector was tuned on the same tasks that score it, so scores may be too high.",
            "The seed does not change this stream's tasks. Give a dummy stream of other data, or "
            "a threshold.",
        )
    first = results["runs"][0]
    if "detection" not in first or not (boundaries := first["detection"]["boundaries"]):
        return
    if results["recipe"].get("ordered"):
        yield Notice(
            "periods-are-not-changes",
            "Alarms were scored against the cuts between periods, where the data need not change.",
            "F1 and delay therefore say little about the detector.",
        )
    lengths = [end - start for start, end in pairwise([0, *boundaries, first["batches"]])]
    if median_low(lengths) < 2 * DETECTION_WINDOW:
        yield Notice(
            "tasks-too-short",
            f"Half the tasks or more lasted under {2 * DETECTION_WINDOW} batches, too few to "
            "judge a detector.",
            f"Any alarm in a task's first {DETECTION_WINDOW} batches counts as correct, and most "
            "detectors are silent while they warm up. A smaller batch size gives more batches.",
        )


def _name_with_options(method: MethodDescription) -> str:
    options = method.get("changed", method["options"])
    listed = format_options({key: value for key, value in options.items() if key != "hash"})
    title = f"{method['name']}({listed})" if listed else method["name"]
    return f"{title} #{method['object'][:6]}" if "object" in method else title
