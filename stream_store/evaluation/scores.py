"""The scores of a run. One that is declared here is averaged, stored and shown."""

from dataclasses import dataclass
from typing import Annotated, NotRequired, get_type_hints

from typing_extensions import TypedDict

from stream_store._util.errors import StreamStoreError, unknown

Value = float | None  # None where a score is not defined


@dataclass(frozen=True)
class Shown:
    """What a score is called, and whether `run` and the report's table show it."""

    label: str
    printed: bool = False
    reported: bool = False
    lower_is_better: bool = False
    share: bool = True  # so that a paper gives it in percent


class Scores(TypedDict):
    """docs/scores.md defines each. Those of detection need a detector."""

    auc: Annotated[Value, Shown("AUC", True, True)]
    accuracy: Annotated[Value, Shown("accuracy", True, True)]
    average_accuracy: Annotated[Value, Shown("average accuracy, all tasks")]
    domain_accuracy: Annotated[NotRequired[Value], Shown("domain accuracy", True, True)]
    forward_transfer: Annotated[Value, Shown("forward transfer, AUC", True, True)]
    backward_transfer: Annotated[Value, Shown("backward transfer, AUC")]
    forgetting: Annotated[Value, Shown("forgetting, AUC", True, True, lower_is_better=True)]
    f1: Annotated[NotRequired[Value], Shown("F1", True, True)]
    precision: Annotated[NotRequired[Value], Shown("precision")]
    recall: Annotated[NotRequired[Value], Shown("recall")]
    delay: Annotated[NotRequired[Value], Shown("delay", True, lower_is_better=True, share=False)]
    false_alarms: Annotated[
        NotRequired[Value], Shown("false alarms", True, lower_is_better=True, share=False)
    ]
    false_alarm_rate: Annotated[NotRequired[Value], Shown("false alarm rate", lower_is_better=True)]
    bytes: Annotated[Value, Shown("bytes", lower_is_better=True, share=False)]
    unscored_rows: Annotated[
        NotRequired[Value], Shown("unscored rows", lower_is_better=True, share=False)
    ]
    incremental_accuracy: Annotated[NotRequired[Value], Shown("incremental accuracy", True, True)]
    accuracy_forgetting: Annotated[
        NotRequired[Value], Shown("forgetting, accuracy", True, True, lower_is_better=True)
    ]
    task_aware_accuracy: Annotated[NotRequired[Value], Shown("task-aware accuracy", True, True)]
    anytime_accuracy: Annotated[NotRequired[Value], Shown("anytime accuracy", True, True)]
    online_accuracy: Annotated[NotRequired[Value], Shown("online accuracy", True, True)]
    blind_accuracy: Annotated[NotRequired[Value], Shown("blind accuracy", True, True)]
    next_period_accuracy: Annotated[NotRequired[Value], Shown("next-period accuracy", True, True)]


SCORES: dict[str, Shown] = {
    key: hint.__metadata__[0] for key, hint in get_type_hints(Scores, include_extras=True).items()
}
_CLASS_INCREMENTAL = (
    "accuracy",
    "incremental_accuracy",
    "accuracy_forgetting",
    "task_aware_accuracy",
    "anytime_accuracy",
)
DETECTION = ("f1", "precision", "recall", "delay", "false_alarms", "false_alarm_rate")
ONLINE = ("online_accuracy", "blind_accuracy", "next_period_accuracy")


def in_order(class_incremental: bool) -> dict[str, Shown]:
    """The scores as a table has them. Where classes repeat, knowing the task adds nothing."""
    if class_incremental:
        return {key: SCORES[key] for key in _CLASS_INCREMENTAL} | SCORES
    return {key: SCORES[key] for key in (*ONLINE, *SCORES) if key != "task_aware_accuracy"}


def score_key(name: str) -> str:
    """The key of a score whose name was typed in any case, or with hyphens or spaces."""
    key = str(name).strip().lower().replace("-", "_").replace(" ", "_")
    if key not in SCORES:
        raise StreamStoreError(unknown("score", name, SCORES))
    return key
