"""A comparison's results by stream and method."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stream_store.experiments.results import Results, Run


@dataclass(frozen=True)
class MethodResult:
    """One method on one stream.

    Attributes:
        stream: The stream's title.
        method: The method's title.
        results: Its runs, or None if none finished.
        seeds: All seeds that were attempted.
        upper_bound: Whether it is an upper bound, which is not ranked.
        choice: The options that were tried and chosen, or None if it had no grid.
        defaults: The default values of its options.
        test_rows: The number of test rows of the stream's feature sets, if it was recorded.
        tasks_hash: It is equal for streams that differ only in their features, if it was recorded.
        copied: Whether the runs were copied from a shared comparison, instead of being run.
    """

    stream: str
    method: str
    results: Results | None
    seeds: list[int]
    upper_bound: bool
    choice: dict[str, Any] | None
    defaults: dict[str, Any]
    test_rows: int | None
    tasks_hash: str | None
    copied: bool

    @property
    def runs(self) -> list[Run]:
        """The runs that finished."""
        return self.results["runs"] if self.results else []

    @property
    def is_complete(self) -> bool:
        """Whether every seed finished."""
        return len(self.runs) == len(self.seeds)

    @property
    def split(self) -> str | None:
        """The split on which it was scored, or None if no run finished."""
        return self.results["protocol"]["split"] if self.results else None

    def scores(self, key: str) -> dict[int, float]:
        """Returns one score by seed, for the runs in which it is defined."""
        runs: list[Any] = self.runs
        return {run["seed"]: run[key] for run in runs if run.get(key) is not None}


def method_results(comparison: Mapping[str, Any]) -> list[MethodResult]:
    """Joins each of a comparison's entries with its results."""
    return [
        MethodResult(
            entry["stream"],
            entry["method"],
            None if entry["result"] is None else comparison["results"][entry["result"]],
            entry["seeds"],
            entry["upper_bound"],
            entry["choice"],
            # A comparison that an earlier release saved has none of these keys.
            entry.get("defaults", {}),
            entry.get("test_rows"),
            entry.get("tasks_hash"),
            entry.get("copied", False),
        )
        for entry in comparison["entries"]
    ]
