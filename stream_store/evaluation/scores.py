"""The scores of a run. One that is declared here is averaged, stored and shown."""

from dataclasses import dataclass
from typing import Annotated, NotRequired, get_type_hints

from typing_extensions import TypedDict

Value = float | None  # None where a score is not defined


@dataclass(frozen=True)
class Shown:
    """Whether `run` prints a score, and its heading if the report's table has it."""

    printed: bool = False
    heading: str | None = None


class Scores(TypedDict):
    """docs/baselines.md defines each. Those of detection need a detector."""

    auc: Annotated[Value, Shown(True, "AUC")]
    accuracy: Annotated[Value, Shown(True, "Accuracy")]
    average_accuracy: Annotated[Value, Shown()]
    domain_accuracy: Annotated[NotRequired[Value], Shown(True, "Domain accuracy")]
    forward_transfer: Annotated[Value, Shown(True, "Forward transfer")]
    backward_transfer: Annotated[Value, Shown()]
    forgetting: Annotated[Value, Shown(True, "Forgetting")]
    f1: Annotated[NotRequired[Value], Shown(True, "F1")]
    precision: Annotated[NotRequired[Value], Shown()]
    recall: Annotated[NotRequired[Value], Shown()]
    delay: Annotated[NotRequired[Value], Shown(True)]
    false_alarms: Annotated[NotRequired[Value], Shown(True)]
    false_alarm_rate: Annotated[NotRequired[Value], Shown()]
    bytes: Annotated[Value, Shown()]
    unscored_rows: Annotated[NotRequired[Value], Shown()]


SCORES: dict[str, Shown] = {
    key: hint.__metadata__[0] for key, hint in get_type_hints(Scores, include_extras=True).items()
}
