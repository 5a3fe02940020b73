"""What `evaluate` gives: plain dicts, with their types, and their means over seeds."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import median_low
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict

from stream_store.detectors.recording import WINDOW
from stream_store.evaluation import metrics
from stream_store.evaluation.options import DEFAULTS
from stream_store.evaluation.scores import SCORES, Scores, Value

FORMAT = 1
SCORING = 2  # raised when runs are fed or scored in a new way, so that stored ones are not reused


class Seconds(TypedDict):
    """Where a run's time went."""

    loading: float
    learning: float
    predicting: float


class TaskResult(TypedDict):
    """A task's AUC just before and just after it was learnt, and its scores at the end."""

    name: str
    gap: str | None
    auc_before: Value
    auc_learned: Value
    auc: Value
    accuracy: Value


class Checkpoint(TypedDict):
    """After a task: the AUC on the tasks so far, and accuracy on all tasks and on seen classes."""

    task: int
    auc: Value
    accuracy: Value
    seen_accuracy: NotRequired[Value]


class Anytime(TypedDict):
    """The accuracy on the classes seen so far, after `every` so many training rows."""

    every: int
    accuracies: list[Value]


class GapScores(TypedDict):
    """A detector's scores on one kind of gap."""

    f1: Value
    precision: Value
    recall: Value
    delay: Value
    false_alarms: Value


class Detection(TypedDict):
    """Batch numbers, and (batch, score) pairs for plotting."""

    boundaries: list[int]
    alarms: list[int]
    scores: list[list[float]]
    threshold: NotRequired[float]


class Run(Scores):
    """One seed's scores. A matrix has a row for each checkpoint and a column for each task."""

    format: int
    seed: int
    fingerprint: str  # of the stream
    code: str  # a hash of the methods' source files
    batches: int
    tasks: list[TaskResult]
    curve: list[Checkpoint]
    auc_matrix: list[list[Value]]
    accuracy_matrix: list[list[Value]]
    seconds: Seconds
    scoring: NotRequired[int]  # absent in version 1, as are the next five keys
    seen_accuracy: NotRequired[list[Value]]  # after each task
    passes: NotRequired[list[float]]  # over each task's training rows
    late_rows: NotRequired[int]  # the most rows by which a task's test came before its end
    class_incremental: NotRequired[bool]
    end_task: NotRequired[bool]  # whether the learner was told when each task ended
    anytime: NotRequired[Anytime]
    chosen: NotRequired[dict[str, Any]]  # the settings that the learner chose for itself
    same_as_seed: NotRequired[int]  # its scores are that seed's, since they could not differ
    periods: NotRequired[list[dict[str, Any]]]  # of an ordered stream, with their online scores
    over_time: NotRequired[list[dict[str, Any]]]  # the same for windows, each up to its `row`
    domain_confusion: NotRequired[list[list[str | int]]]
    by_gap: NotRequired[dict[str, GapScores]]
    detection: NotRequired[Detection]


class Means(Scores):
    """Means over seeds."""

    seconds: Seconds
    by_gap: NotRequired[dict[str, GapScores]]


class MethodDescription(TypedDict):
    """A learner or detector."""

    name: str
    options: dict[str, Any]  # as given
    changed: NotRequired[dict[str, Any]]  # those that differ from the defaults
    object: NotRequired[str]  # a hash of a filed method that no name would find again


class Dummy(TypedDict):
    """The streams that the detector was tuned on."""

    stream: str
    fingerprints: list[str]


class Heading(TypedDict):
    """What the runs of one experiment share: all but the seed."""

    format: int
    stream: str
    recipe: dict[str, Any]
    features: dict[str, str]
    label_maps: NotRequired[str]  # a hash, where concepts or `labels` change the stored ones
    names: NotRequired[str]  # A hash of the class or domain names by which tasks were chosen.
    caveats: dict[str, list[str]]
    learner: MethodDescription
    detector: MethodDescription | None
    dummy: Dummy | None
    tuned_on_same_tasks: NotRequired[bool]  # the dummy's tasks are the scored stream's
    protocol: dict[str, Any]


class Results(Heading):
    """An experiment's `runs`, their `mean`, and half its 95% confidence `interval`."""

    mean: Means
    interval: Scores
    runs: list[Run]


def summarised(heading: Heading, runs: list[Run]) -> Results:
    """Adds the runs, and their means and intervals, to a heading."""
    values: dict[str, Any] = {
        key: [run.get(key) for run in runs] for key in SCORES if any(key in run for run in runs)
    }
    means: dict[str, Any] = {key: metrics.mean(values[key]) for key in values}
    by_gap = [run.get("by_gap", {}) for run in runs]
    if gaps := sorted({gap for each in by_gap for gap in each}):
        means["by_gap"] = {gap: _means([s[gap] for s in by_gap if gap in s]) for gap in gaps}
    means["seconds"] = _means([run["seconds"] for run in runs])
    intervals = {key: metrics.interval(values[key]) for key in values}
    return cast(Results, {**heading, "mean": means, "interval": intervals, "runs": runs})


def mean_curve(results: Results) -> list[dict[str, Any]]:
    """The task and its scores at each checkpoint, over the seeds."""
    checkpoints = zip(*(run["curve"] for run in results["runs"]), strict=True)
    return [_means(points) | {"task": points[0]["task"]} for points in checkpoints]


def methods_of(heading: Heading) -> list[MethodDescription]:
    """The learner, and the detector if there is one."""
    return [each for each in (heading["learner"], heading["detector"]) if each]


def is_class_incremental(results: Results) -> bool:
    """Whether its accuracy scores matter most."""
    return any(run.get("class_incremental") for run in results["runs"])


def passes(results: Results) -> str:
    """How often a task's training rows were given, such as 1 or 2.1 to 19.2."""
    given = [each for run in results["runs"] for each in run.get("passes", ())]
    ends = (min(given), max(given)) if given else ()
    return " to ".join(dict.fromkeys(f"{round(each, 1):g}" for each in ends))


def remarks(results: Results) -> list[str]:
    """What a reader of the scores should know of how they came about."""
    found, first = [], results["runs"][0]
    if any(each != int(each) for run in results["runs"] for each in run.get("passes", ())):
        found.append(
            f"Tasks had {passes(results)} passes over their rows, since `epochs` and "
            "`switch_probability` set their lengths. online=true gives every row once."
        )
    if late := max(run.get("late_rows", 0) for run in results["runs"]):
        found.append(
            f"Tasks were scored up to {late:,} rows before their end, to keep the next task's rows "
            "out. That comes with blur, whole_batches, or a detector that reads the learner's "
            "steps; it lowers the scores taken along the way."
        )
    undefined = first.get("seen_accuracy") and first.get("incremental_accuracy") is None
    if undefined and first["curve"] and len(first["curve"]) < len(first["tasks"]):
        found.append(
            "Incremental accuracy and its forgetting need a test after every task. Set "
            f"checkpoints to {len(first['tasks'])} for them."
        )
    return found + _detection_remarks(results)


def _detection_remarks(results: Results) -> list[str]:
    found, first = [], results["runs"][0]
    if results.get("tuned_on_same_tasks"):
        found.append(
            "The detector was tuned on the very tasks that score it, so its scores may be too "
            "high. The seed does not change this stream's tasks; give a dummy stream of other "
            "data, or a threshold."
        )
    if boundaries := "detection" in first and first["detection"]["boundaries"]:
        if results["recipe"].get("ordered"):
            found.append(
                "Alarms were scored against the cuts between periods, where the data need not "
                "change. So F1 and delay say little about the detector."
            )
        lengths = [end - start for start, end in pairwise([0, *boundaries, first["batches"]])]
        if median_low(lengths) < 2 * WINDOW:
            found.append(
                f"Half the tasks or more lasted under {2 * WINDOW} batches, too few to judge a "
                f"detector. Any alarm in a task's first {WINDOW} counts as right, and most "
                "detectors begin with a silent warm-up. A smaller batch size gives more batches."
            )
    return found


def dummy_name(heading: Heading) -> str | None:
    """The stream that the detector was tuned on, if that is not the scored one's recipe."""
    dummy = heading["dummy"]
    return dummy["stream"] if dummy and dummy["stream"] != heading["stream"] else None


def title(heading: Heading) -> str:
    """The learner and detector, with whatever was changed from the defaults."""
    text = " + ".join(map(_method_title, methods_of(heading)))
    if tuned_on := dummy_name(heading):
        text += f" from {tuned_on}"
    protocol = heading["protocol"]
    if protocol["whole_tasks"]:
        text += ", whole tasks"
    if protocol.get("whole_batches"):
        text += ", whole batches"
    if any(run.get("end_task") for run in cast(Results, heading).get("runs", ())):
        text += ", told when tasks end"
    if protocol.get("test_every") is not None:
        text += f", test_every={protocol['test_every']}"
    if protocol["split"] == "validation":
        text += ", validation rows"
    if protocol["batch_size"] != DEFAULTS["batch_size"]:
        text += f", batches of {protocol['batch_size']}"
    return text


def _method_title(method: MethodDescription) -> str:
    options = method.get("changed", method["options"])
    listed = ", ".join(f"{key}={value}" for key, value in options.items() if key != "hash")
    text = f"{method['name']}({listed})" if listed else method["name"]
    return f"{text} #{method['object'][:6]}" if "object" in method else text


def _means(figures: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: metrics.mean(each[name] for each in figures) for name in figures[0]}
