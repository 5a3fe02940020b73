"""Runs several methods on several streams: first the grids' trials, then the choices' seeds."""

import functools
import itertools
import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from stream_store._util.errors import StreamStoreError, unknown
from stream_store._util.files import check_writable
from stream_store._util.progress import note, printable, progress
from stream_store._util.seeding import digest
from stream_store._util.validation import Count, checked
from stream_store.evaluation.contender import Contender
from stream_store.evaluation.engines import Engine, Failure, Workers
from stream_store.evaluation.entry import Entry, Step, failure_text
from stream_store.evaluation.sweep import Streams, Sweep, all_but_the_seed, listed, warn_of
from stream_store.evaluation.trials import with_validation
from stream_store.streams.stream import Stream

MAX_JOBS = 100_000
Cell = tuple[str, str]  # a stream's title and a method's


class MethodError(StreamStoreError):
    """A method that cannot run. The message begins with its title."""


def titled_streams(given: Any, seeds: Sequence[int] | None) -> dict[str, list[Stream]]:
    """Each stream under its seeds. Those of one name are told apart by their options."""
    if isinstance(given, Mapping):
        groups = {str(title): listed(each, "compare") for title, each in given.items()}
    else:
        alike: list[list[Stream]] = []
        for stream in listed(given, "compare"):
            same = (each for each in alike if _kind(each[0]) == _kind(stream))
            if group := next(same, None):
                group.append(stream)
            else:
                alike.append([stream])
        groups = {_title(each[0], [other[0] for other in alike]): each for each in alike}
        if len(groups) < len(alike):
            raise StreamStoreError("two streams have one name. Give them as {title: stream}.")
    if seeds is None:
        return groups
    seeds = _seeds(seeds, "seeds")
    return {
        title: [first if first.seed == seed else first.with_seed(seed) for seed in seeds]
        for title, (first, *_) in groups.items()
    }


def planned(
    streams: dict[str, list[Stream]],
    methods: Any,
    shared: Mapping[str, Any],
    validation_seeds: Sequence[int],
    folder: str | os.PathLike[str] | None,
    fresh: bool,
    dummy: Streams | None,
) -> dict[Cell, Entry]:
    """An entry for each stream and method. Whatever can be refused is refused here."""

    @functools.cache
    def validating(title: str) -> list[Stream]:
        return [with_validation(streams[title][0], seed) for seed in validation_seeds]

    validation_seeds = _seeds(validation_seeds, "validation_seeds")
    entries: dict[Cell, Entry] = {}
    jobs = 0
    for name, given in _named(methods):
        where = name or _short_name(given)
        try:
            contender = Contender.parse(given, shared)
            for each in set(contender.streams) - streams.keys():
                raise StreamStoreError(unknown("stream", each, streams))
            for stream in contender.streams or streams:
                jobs += len(contender.points()) * len(validation_seeds) + len(streams[stream])
                if jobs > MAX_JOBS:
                    raise StreamStoreError(f"that is past the limit of {MAX_JOBS:,} jobs.")
                where = f"{name or _short_name(given)}, on {stream}"
                seeds = functools.partial(validating, stream)
                entry = Entry(contender, streams[stream], seeds, folder, fresh, dummy)
                if (cell := (stream, name or entry.title)) in entries:
                    raise StreamStoreError(
                        f"{cell[1]} is listed twice; an option at its default makes no other "
                        "method. Give each its own title."
                    )
                entries[cell] = entry
        except StreamStoreError as error:
            raise MethodError(f"{where}: {error}") from None
    if dummy is not None and not any(entry.trains_detector for entry in entries.values()):
        raise StreamStoreError("no method has a detector to train, so none takes a dummy stream.")
    order = list(streams)
    return dict(sorted(entries.items(), key=lambda item: order.index(item[0][0])))


def carry_out(
    entries: dict[Cell, Entry], workers: Workers, folder: str | os.PathLike[str] | None
) -> None:
    """Does the work that is not filed already, under one progress bar."""
    for entry in {stream: entry for (stream, _), entry in entries.items()}.values():
        warn_of(entry.streams[0], entry.contender.protocol.split)
    trials = {cell: entry.trials() for cell, entry in entries.items()}
    runs = {cell: _chosen_runs(entries[cell]) for cell in entries if not trials[cell]}
    undecided = [cell for cell in entries if trials[cell]]
    total = sum(map(len, [*trials.values(), *runs.values()]))
    total += sum(len(entries[cell].streams) for cell in undecided)
    if finished := sum(len(entry.sweep.runs) for entry in entries.values() if entry.sweep):
        note(f"Runs that were finished earlier, and are reused: {finished:,}.")
    if total:
        if folder is not None:
            check_writable(Path(folder) / "runs", "Give --folder DIR for the results.")
        shown = progress("comparing", total, "job", uneven=True)
        with closing(Engine(workers)) as engine, shown as bar:
            waves = _Waves(entries, engine, bar)
            waves.run(trials)
            for cell in undecided:
                runs[cell] = _chosen_runs(entries[cell])
                bar(len(entries[cell].streams) - len(runs[cell]))
            waves.run(runs)
    for entry in entries.values():
        if entry.sweep and entry.sweep.runs:
            entry.sweep.summarise()


def failures_of(cell: Cell, entry: Entry) -> list[dict[str, Any]]:
    """Its failed jobs, each with the stream and the method."""
    return [{"stream": cell[0], "method": cell[1]} | each for each in entry.failures]


class _Waves:
    """Sends steps to an engine, after the detectors that they need."""

    def __init__(
        self, entries: dict[Cell, Entry], engine: Engine, advance: Callable[[int], object]
    ) -> None:
        self._entries, self._engine, self._advance = entries, engine, advance

    def run(self, by_cell: dict[Cell, list[Step]]) -> None:
        steps = [(cell, step) for cell, own in by_cell.items() for step in own]
        # Slow and quick jobs then alternate, which steadies the time left. And the processes of a
        # job array, whose seeds differ, begin with different trials.
        random.Random(next(iter(self._entries.values())).streams[0].seed).shuffle(steps)
        unfitted = self._fit([sweep for _, step in steps for sweep in step.sweeps])
        ready = []
        for cell, step in steps:
            if failure := unfitted.get(step.sweeps[0]):
                self._take(cell, step, Failure(f"training its detector: {failure.message}"))
            else:
                ready.append((cell, step))
        for place, outcome in self._engine.outcomes([step.job() for _, step in ready]):
            self._take(*ready[place], outcome)

    def _fit(self, sweeps: list[Sweep]) -> dict[Sweep, Failure]:
        """Trains each detector once, however many sweeps have it."""
        sharing: dict[object, list[Sweep]] = defaultdict(list)
        for sweep in dict.fromkeys(sweeps):
            if sweep.fitting():
                heading, detector = sweep.heading, sweep.methods[1]
                described = digest([heading["detector"], heading["dummy"], heading["protocol"]])
                sharing[described, detector.factory].append(sweep)
        groups, failures = list(sharing.values()), {}
        fittings: list[Any] = [group[0].fitting() for group in groups]
        if groups:
            note(f"Training detectors on dummy streams: {len(groups)}.")
        for place, outcome in self._engine.outcomes(fittings):
            for sweep in groups[place]:
                if isinstance(outcome, Failure):
                    failures[sweep] = outcome
                else:
                    sweep.detector = outcome
        return failures

    def _take(self, cell: Cell, step: Step, outcome: Any) -> None:
        entry = self._entries[cell]
        known = len(entry.failures)
        step.take(outcome)
        for failure in failures_of(cell, entry)[known:]:
            note(printable(failure_text(failure)))
        self._advance(1)


def _seeds(given: Any, name: str) -> list[int]:
    """A lone number could be a seed or a count of seeds."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise StreamStoreError(f"{name} takes a list of seeds, such as range(5); got {given!r}.")
    seeds = [checked(each, Count, name) for each in itertools.islice(given, MAX_JOBS + 1)]
    if not 0 < len(seeds) <= MAX_JOBS:
        raise StreamStoreError(f"{name} takes from 1 to {MAX_JOBS:,} seeds.")
    return list(dict.fromkeys(seeds))


def _chosen_runs(entry: Entry) -> list[Step]:
    entry.choose()
    return entry.runs()


def _named(methods: Any) -> list[tuple[str | None, Any]]:
    """Each method, with the title that the user gave it."""
    if isinstance(methods, Mapping) and "learner" not in methods:
        named: list[tuple[str | None, Any]] = [(str(t), each) for t, each in methods.items()]
    else:
        given = methods if isinstance(methods, list | tuple) else [methods]
        named = [(m.get("title") if isinstance(m, Mapping) else None, m) for m in given]
    if not named:
        raise StreamStoreError("a comparison needs at least one method.")
    return named


def _short_name(method: Any) -> str:
    learner = method.get("learner", "a method") if isinstance(method, Mapping) else method
    return learner if isinstance(learner, str) else getattr(learner, "__name__", "a learner")


def _kind(stream: Stream) -> list[Any]:
    return [stream.name, *all_but_the_seed(stream)]


def _title(stream: Stream, streams: list[Stream]) -> str:
    recipes = [each.recipe.as_json() for each in streams if each.name == stream.name]
    own = stream.recipe.stated()
    apart = [key for key in own if any(recipe.get(key) != own[key] for recipe in recipes)]
    options = ", ".join(f"{key}={own[key]}" for key in apart)
    return f"{stream.name} [{options}]" if options else stream.name
