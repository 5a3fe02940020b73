"""The types of the plain dicts that `evaluate` returns, and their means over seeds.

Besides its scores, each of the `runs` has these keys:

- `tasks` and `curve`: the scores of each task, and at each checkpoint. `isolated` has only `tasks`.
- `seen_accuracy`: the accuracy on the classes seen so far, after each task.
- `auc_matrix` and `accuracy_matrix`: a row for each checkpoint and a column for each task. Here the
  learner chooses among all classes.
- `mistakes`: the counts and the wrong rows of the last test, which the report shows.
- `passes`: how often each task's training rows were given.
- `end_task`: whether the learner was told when tasks end.
- `chosen`: what a built-in learner chose for itself, such as its network, its ridge or its number
  of contexts.
- `same_as_seed`: the seed whose scores a comparison copied, because they could not differ.

A stored run without the key `scoring` lacks the scores on seen classes, and `run` computes it
again. If its stream had `online` or `blur`, its forward transfer is too high, and the report marks
it.

If every task has one class, `auc` is that of all test rows together. In `by_gap`, a false alarm
counts against the previous boundary. For `domain_accuracy`, a component represents the domain of
most of its training rows. `bytes` counts the learner's arrays and tensors.

Rows are predicted in blocks, so memory does not grow with rows times classes. If that product
exceeds 67 million in one task, the learner predicts its rows a second time for the AUC.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, cast

from typing_extensions import TypedDict

from stream_store.evaluation import metrics
from stream_store.evaluation.final_predictions import Mistakes
from stream_store.evaluation.scores import SCORES, Scores, Value

FORMAT = 1
# Raise this when runs are fed or scored in a new way, so that stored runs are not reused.
SCORING_VERSION = 3


class Seconds(TypedDict):
    """How a run's time was spent."""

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


class CurvePoint(TypedDict):
    """After a task: the AUC on the tasks so far, and accuracy on all tasks and on seen classes."""

    task: int
    auc: Value
    accuracy: Value
    seen_accuracy: NotRequired[Value]


class AnytimeAccuracies(TypedDict):
    """The accuracy on the classes seen so far, measured once in `every` training rows."""

    every: int
    accuracies: list[Value]


class GapScores(TypedDict):
    """A detector's scores on one kind of gap."""

    f1: Value
    precision: Value
    recall: Value
    delay: Value
    false_alarms: Value


class DetectionTrace(TypedDict):
    """The batch numbers of true boundaries and of alarms, and (batch, score) pairs for plots."""

    boundaries: list[int]
    alarms: list[int]
    scores: list[list[float]]
    threshold: NotRequired[float]


class Run(Scores):
    """One seed's scores. A matrix has a row for each checkpoint and a column for each task."""

    format: int
    seed: int
    fingerprint: str  # The stream's fingerprint.
    code: str  # A hash of the source files of the learner and the detector.
    batches: int
    tasks: list[TaskResult]
    curve: list[CurvePoint]
    auc_matrix: list[list[Value]]
    accuracy_matrix: list[list[Value]]
    seconds: Seconds
    scoring: NotRequired[int]  # Runs of scoring version 1 lack this key and the next five.
    seen_accuracy: NotRequired[list[Value]]  # One value after each task.
    passes: NotRequired[list[float]]  # How often each task's training rows were given.
    late_rows: NotRequired[int]  # The largest number of a task's rows learnt after its test.
    class_incremental: NotRequired[bool]
    end_task: NotRequired[bool]  # Whether the learner was told when each task ended.
    anytime: NotRequired[AnytimeAccuracies]
    chosen: NotRequired[dict[str, Any]]  # The settings that the learner chose for itself.
    same_as_seed: NotRequired[int]  # The scores were copied from this equivalent seed.
    periods: NotRequired[list[dict[str, Any]]]  # The online scores of each period.
    over_time: NotRequired[list[dict[str, Any]]]  # The online scores of each window of rows.
    domain_confusion: NotRequired[list[list[str | int]]]
    mistakes: NotRequired[Mistakes]
    by_gap: NotRequired[dict[str, GapScores]]
    detection: NotRequired[DetectionTrace]


class MeanScores(Scores):
    """The means over seeds."""

    seconds: Seconds
    by_gap: NotRequired[dict[str, GapScores]]


class MethodDescription(TypedDict):
    """A learner or detector in stored results."""

    name: str
    options: dict[str, Any]  # The options as the user gave them.
    changed: NotRequired[dict[str, Any]]  # The options that differ from their defaults.
    object: NotRequired[str]  # A hash of a method that cannot be identified by its name.


class DummyDescription(TypedDict):
    """The streams on which the detector was tuned."""

    stream: str
    fingerprints: list[str]


class ExperimentMetadata(TypedDict):
    """What all runs of one experiment have in common."""

    format: int
    stream: str
    recipe: dict[str, Any]
    features: dict[str, str]
    label_maps: NotRequired[str]  # A hash, if concepts or `labels` change the stored labels.
    names: NotRequired[str]  # A hash of the class or domain names by which tasks were chosen.
    caveats: dict[str, list[str]]
    learner: MethodDescription
    detector: MethodDescription | None
    dummy: DummyDescription | None
    tuned_on_same_tasks: NotRequired[bool]  # Whether the dummy has the scored stream's tasks.
    protocol: dict[str, Any]


class Results(ExperimentMetadata):
    """An experiment's `runs`, their `mean`, and half the width of its 95% `interval`."""

    mean: MeanScores
    interval: Scores
    runs: list[Run]


def summarise(metadata: ExperimentMetadata, runs: list[Run]) -> Results:
    """Returns the metadata together with the runs, their means and their intervals."""
    values: dict[str, Any] = {
        key: [run.get(key) for run in runs] for key in SCORES if any(key in run for run in runs)
    }
    means: dict[str, Any] = {key: metrics.mean(values[key]) for key in values}
    by_gap = [run.get("by_gap", {}) for run in runs]
    if gaps := sorted({gap for each in by_gap for gap in each}):
        means["by_gap"] = {gap: _mean_by_key([s[gap] for s in by_gap if gap in s]) for gap in gaps}
    means["seconds"] = _mean_by_key([run["seconds"] for run in runs])
    intervals = {key: metrics.interval(values[key]) for key in values}
    return cast(Results, {**metadata, "mean": means, "interval": intervals, "runs": runs})


def mean_curve(results: Results) -> list[dict[str, Any]]:
    """Returns the task and the mean scores over seeds at each checkpoint."""
    checkpoints = zip(*(run["curve"] for run in results["runs"]), strict=True)
    return [_mean_by_key(points) | {"task": points[0]["task"]} for points in checkpoints]


def methods_of(metadata: ExperimentMetadata) -> list[MethodDescription]:
    """Returns the learner, and the detector if there is one."""
    return [each for each in (metadata["learner"], metadata["detector"]) if each]


def is_class_incremental(results: Results) -> bool:
    """Returns whether the runs were on a class-incremental stream."""
    return any(run.get("class_incremental") for run in results["runs"])


def _mean_by_key(dicts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {key: metrics.mean(each[key] for each in dicts) for key in dicts[0]}
