"""A comparison's results by stream and method, and the conditions under which they came about."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from stream_store.evaluation.contender import spelt
from stream_store.evaluation.options import DEFAULTS
from stream_store.evaluation.results import Results, Run, dummy_name, remarks
from stream_store.streams.recipe import Recipe


@dataclass(frozen=True)
class Line:
    """One method on one stream."""

    stream: str
    method: str
    results: Results | None
    seeds: list[int]
    upper_bound: bool
    choice: dict[str, Any] | None

    @property
    def runs(self) -> list[Run]:
        """Those that finished."""
        return self.results["runs"] if self.results else []

    @property
    def split(self) -> str | None:
        """The rows that it was scored on."""
        return self.results["protocol"]["split"] if self.results else None

    def conditions(self) -> list[str]:
        """How its runs differ from the usual ones, which a title of the user's would hide."""
        protocol = self.results["protocol"] if self.results else DEFAULTS
        batched = protocol["batch_size"] != DEFAULTS["batch_size"] or self.values("online_accuracy")
        batched = batched and not protocol["whole_tasks"]
        detector = self.results and self.results["detector"]
        name = detector["name"] if detector else ""
        tuned_on = dummy_name(self.results) if self.results else None
        applies = {
            "Upper bounds, which are not ranked": self.upper_bound,
            "Not ranked, since some seeds failed": 0 < len(self.runs) < len(self.seeds),
            "Given whole tasks, and so their boundaries": protocol["whole_tasks"],
            "Told when each task ends": any(run.get("end_task") for run in self.runs),
            f"With the detector {name}": name and f"+ {name}" not in self.method,
            f"With a detector tuned on {tuned_on}": tuned_on
            and f"from {tuned_on}" not in self.method,
            f"In batches of {protocol['batch_size']}": batched,
            "Options chosen by alarms on the very tasks that are scored, which may flatter them": (
                self.choice and self.choice.get("on_same_tasks")
            ),
            "Run once for seeds that must agree": any("same_as_seed" in run for run in self.runs),
        }
        return [condition for condition, holds in applies.items() if holds]

    def values(self, key: str) -> dict[int, float]:
        """A score by seed, wherever it is defined."""
        runs: list[Any] = self.runs
        return {run["seed"]: run[key] for run in runs if run.get(key) is not None}


def lines_of(comparison: Mapping[str, Any]) -> list[Line]:
    """Its entries, each with its results."""
    return [
        Line(
            entry["stream"],
            entry["method"],
            None if entry["result"] is None else comparison["results"][entry["result"]],
            entry["seeds"],
            entry["upper_bound"],
            entry["choice"],
        )
        for entry in comparison["entries"]
    ]


def conditions_of(lines: list[Line]) -> list[str]:
    """As sentences for a caption."""
    under, remarked = defaultdict(list), defaultdict(list)
    for line in lines:
        for condition in line.conditions():
            under[condition].append(line)
        for remark in remarks(line.results) if line.results else ():
            remarked[line.stream, remark.partition(". ")[0].rstrip(".")].append(line)

    def who(own: list[Line], everyone: str = "all methods") -> str:
        several = len({line.method for line in own}) > 1
        return everyone if several and _titles(own) == _titles(lines) else _titles(own)

    notes = [f"{condition}: {who(own)}." for condition, own in under.items()]
    notes += [_what_stream_is(line.stream, line.results) for line in lines if line.results]
    for (stream, remark), own in remarked.items():
        notes.append(f"{who(own, 'All methods')}, on {stream}: {remark}.")
    return list(dict.fromkeys(notes + _unlike_batches(lines)))


def _unlike_batches(lines: list[Line]) -> list[str]:
    """A detector that only watches would seem to be the cause of what the batches change."""
    by_stream = defaultdict(list)
    for line in lines:
        if line.results and not line.results["protocol"]["whole_tasks"]:
            by_stream[line.stream, line.results["protocol"]["batch_size"]].append(line)
    return [
        f"On {stream}, the methods were not fed alike, which can move every score: only "
        f"{_titles(whole)} had no batch cut at a task's end. whole_batches feeds all of them so."
        for (stream, _), own in by_stream.items()
        if 0 < len(whole := [x for x in own if any(x.values("late_rows").values())]) < len(own)
    ]


def _what_stream_is(title: str, results: Results) -> str:
    """Its name alone would hide an option that was changed, or a set that is a sample."""
    stated = Recipe.parse(results["recipe"], title).stated()
    caveats = {name: f" ({', '.join(notes)})" for name, notes in results["caveats"].items()}
    sets = ", ".join(name + caveats.get(name, "") for name in stated.pop("features"))
    stated = {key: _unquoted(value) for key, value in stated.items()}
    return f"{title}: features {sets}{f' with {spelt(stated)}' if stated else ''}."


def _unquoted(value: Any) -> Any:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list | tuple) else value


def _titles(lines: Iterable[Line]) -> str:
    return "; ".join(dict.fromkeys(line.method for line in lines))
