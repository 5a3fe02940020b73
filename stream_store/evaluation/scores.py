"""The list of a run's scores. A score that is declared here is averaged, stored and shown."""

from dataclasses import dataclass
from typing import Annotated, NotRequired, get_type_hints

from typing_extensions import TypedDict

from stream_store._util.errors import StreamStoreError, unknown_choice

Value = float | None  # None means that the score is not defined.


@dataclass(frozen=True)
class ScoreInfo:
    """How a score is presented.

    Attributes:
        label: Its name in tables.
        main: Whether the `run` command and the report's table show it.
        printed: Whether the `run` command shows it, although it is not a main score.
        lower_is_better: Whether the best method has the lowest value.
        is_fraction: Whether it lies between 0 and 1, so that a comparison shows it in percent.
    """

    label: str
    main: bool = False
    printed: bool = False
    lower_is_better: bool = False
    is_fraction: bool = True


class Scores(TypedDict):
    """The scores of one run, as docs/scores.md defines them."""

    auc: Annotated[Value, ScoreInfo("AUC", main=True)]
    accuracy: Annotated[Value, ScoreInfo("accuracy", main=True)]
    average_accuracy: Annotated[Value, ScoreInfo("average accuracy, all tasks")]
    domain_accuracy: Annotated[NotRequired[Value], ScoreInfo("domain accuracy", main=True)]
    forward_transfer: Annotated[Value, ScoreInfo("forward transfer, AUC", main=True)]
    backward_transfer: Annotated[Value, ScoreInfo("backward transfer, AUC")]
    forgetting: Annotated[Value, ScoreInfo("forgetting, AUC", main=True, lower_is_better=True)]
    f1: Annotated[NotRequired[Value], ScoreInfo("F1", main=True)]
    precision: Annotated[NotRequired[Value], ScoreInfo("precision")]
    recall: Annotated[NotRequired[Value], ScoreInfo("recall")]
    delay: Annotated[
        NotRequired[Value],
        ScoreInfo("delay", printed=True, lower_is_better=True, is_fraction=False),
    ]
    false_alarms: Annotated[
        NotRequired[Value],
        ScoreInfo("false alarms", printed=True, lower_is_better=True, is_fraction=False),
    ]
    false_alarm_rate: Annotated[
        NotRequired[Value], ScoreInfo("false alarm rate", lower_is_better=True)
    ]
    bytes: Annotated[Value, ScoreInfo("bytes", lower_is_better=True, is_fraction=False)]
    unscored_rows: Annotated[
        NotRequired[Value], ScoreInfo("unscored rows", lower_is_better=True, is_fraction=False)
    ]
    incremental_accuracy: Annotated[
        NotRequired[Value], ScoreInfo("incremental accuracy", main=True)
    ]
    accuracy_forgetting: Annotated[
        NotRequired[Value], ScoreInfo("forgetting, accuracy", main=True, lower_is_better=True)
    ]
    base_accuracy: Annotated[NotRequired[Value], ScoreInfo("base-class accuracy", main=True)]
    new_accuracy: Annotated[NotRequired[Value], ScoreInfo("new-class accuracy", main=True)]
    task_aware_accuracy: Annotated[NotRequired[Value], ScoreInfo("task-aware accuracy", main=True)]
    anytime_accuracy: Annotated[NotRequired[Value], ScoreInfo("anytime accuracy", main=True)]
    novelty_auc: Annotated[NotRequired[Value], ScoreInfo("novelty AUC", printed=True)]
    online_accuracy: Annotated[NotRequired[Value], ScoreInfo("online accuracy", main=True)]
    blind_accuracy: Annotated[NotRequired[Value], ScoreInfo("blind accuracy", main=True)]
    next_period_accuracy: Annotated[
        NotRequired[Value], ScoreInfo("next-period accuracy", main=True)
    ]


SCORES: dict[str, ScoreInfo] = {
    key: hint.__metadata__[0] for key, hint in get_type_hints(Scores, include_extras=True).items()
}
_CLASS_INCREMENTAL = (
    "accuracy",
    "base_accuracy",
    "new_accuracy",
    "incremental_accuracy",
    "accuracy_forgetting",
    "task_aware_accuracy",
    "anytime_accuracy",
)
DETECTION = ("f1", "precision", "recall", "delay", "false_alarms", "false_alarm_rate")
ONLINE = ("online_accuracy", "blind_accuracy", "next_period_accuracy")


def scores_in_table_order(class_incremental: bool) -> dict[str, ScoreInfo]:
    """Returns the scores in the order of a table's columns, the most relevant first.

    The task-aware accuracy is left out unless the stream is class-incremental.
    """
    if class_incremental:
        return {key: SCORES[key] for key in _CLASS_INCREMENTAL} | SCORES
    return {key: SCORES[key] for key in (*ONLINE, *SCORES) if key != "task_aware_accuracy"}


def score_key(name: str) -> str:
    """Returns the key of a score whose name was typed in any case, or with hyphens or spaces."""
    key = str(name).strip().lower().replace("-", "_").replace(" ", "_")
    if key not in SCORES:
        raise StreamStoreError(unknown_choice("score", name, SCORES))
    return key
