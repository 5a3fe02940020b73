"""The options of a run: keywords of `evaluate`, flags of `run`, and keys of an experiment."""

from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any, Literal, Self

from annotated_types import Interval

from stream_store._util.errors import StreamStoreError, unknown_choice

MAX_BATCH_ROWS = 1 << 20


def _option(default: Any, description: str) -> Any:
    return field(default=default, metadata={"description": description})


# This is a plain dataclass, because `--help` reads it and importing pydantic is slow.
@dataclass(frozen=True)
class RunOptions:
    """How a learner is fed and tested. Results store these options as `protocol`."""

    batch_size: Annotated[int, Interval(ge=1, le=MAX_BATCH_ROWS)] = _option(
        64, "The number of rows in a batch."
    )
    whole_tasks: bool = _option(
        False, "Give the learner each task's rows in one call. This reveals the boundaries."
    )
    checkpoints: Annotated[int, Interval(ge=1)] = _option(
        50, "The largest number of times that all tasks are tested."
    )
    split: Literal["test", "validation"] = _option(
        "test", "The rows that are scored: test, or validation for choosing options."
    )
    device: str = _option("cpu", "The device of the neural networks: cpu, cuda or mps.")
    test_every: Annotated[int, Interval(ge=0)] | None = _option(
        None,
        "The training rows between the tests of anytime accuracy; 0 for none. By default 1,000 in "
        "a class-incremental stream.",
    )
    whole_batches: bool = _option(
        False,
        "Do not split a batch at a task boundary. All methods then get the same batches as a "
        "network with a detector.",
    )
    tune_on: Annotated[float, Interval(gt=0, lt=1)] | None = _option(
        None,
        "In an ordered stream, the share of the first rows on which a grid is tuned, such as 0.2. "
        "These rows are learnt, but the online scores leave them out.",
    )

    def as_json(self) -> dict[str, Any]:
        """Returns the options that are set, so that adding an option renames no stored run."""
        options = asdict(self) | {"whole_batches": self.whole_batches or None}
        return {name: value for name, value in options.items() if value is not None}

    @classmethod
    def parse(cls, given: dict[str, Any], where: str) -> Self:
        """Validates options given by name. An error message begins with `where`."""
        from stream_store._util.validation import checked

        for name, value in given.items():
            if name not in DEFAULTS:
                raise StreamStoreError(f"{where}: {unknown_choice('option', name, DEFAULTS)}")
            if isinstance(value, bool) and not isinstance(DEFAULTS[name], bool):
                raise StreamStoreError(f"{where}: {name} cannot be {str(value).lower()}.")
        return checked(given, cls, where)


DEFAULTS = {each.name: each.default for each in fields(RunOptions)}
DESCRIPTIONS = {each.name: each.metadata["description"] for each in fields(RunOptions)}
