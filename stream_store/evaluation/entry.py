"""One method on one stream of a comparison: its trials, its choice, and then its runs."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Callable, Hashable
from numbers import Real
from typing import Any, NamedTuple

from stream_store._util import methods
from stream_store._util.errors import StreamStoreError
from stream_store.evaluation import metrics
from stream_store.evaluation.contender import DETECTOR, Contender, Options, spelt
from stream_store.evaluation.engines import Failure, Runnable
from stream_store.evaluation.feeding import Batches
from stream_store.evaluation.recordings import same_tasks
from stream_store.evaluation.results import Heading, Run, title
from stream_store.evaluation.scores import DETECTION, SCORES
from stream_store.evaluation.seen import anytime_interval
from stream_store.evaluation.specs import TOLD
from stream_store.evaluation.sweep import Streams, Sweep
from stream_store.evaluation.trials import Trials, filed_score, score_path, solving_options
from stream_store.streams.stream import Stream


class Step(NamedTuple):
    """Work that an entry still needs. Its job is made once the sweeps' detectors are trained."""

    sweeps: list[Sweep]
    seed: int
    job: Callable[[], Runnable]
    take: Callable[[Any], None]  # what the job gave, or its `Failure`


class Entry:
    """A cell of a comparison's table. Only validation scores ever reach its choice.

    Args:
        contender: The method.
        streams: The seeds that are tested.
        validating: Gives the seeds on whose validation rows a grid's points are tried.
        folder: Where finished work is filed, if anywhere.
        fresh: Whether filed work is done again.
        dummy: The streams on which its detector is tuned, if that needs training.
    """

    def __init__(
        self,
        contender: Contender,
        streams: list[Stream],
        validating: Callable[[], list[Stream]],
        folder: str | os.PathLike[str] | None,
        fresh: bool,
        dummy: Streams | None,
    ) -> None:
        self.contender, self.streams = contender, streams
        self.failures: list[dict[str, Any]] = []
        self.sweep: Sweep | None = None  # of the chosen point
        self._folder, self._fresh, self._dummy = folder, fresh, dummy
        self._points = contender.points()
        self._chosen = 0
        self._scores: dict[tuple[int, int], float] = {}  # by point and seed
        self._trying: list[Sweep] = []
        first = self._sweep(streams, self._points[0], contender.protocol.split)
        self.title = _title(first.heading, contender)
        # With concept drift, training on all past data is not an upper bound.
        self.upper_bound = first.learner.tags.upper_bound and not streams[0].ordered
        self.trains_detector = first.fitting() is not None
        self._choose_by = _choosing_score(contender, first)
        if len(self._points) > 1 and contender.protocol.split == "validation":
            raise StreamStoreError(
                "a grid is chosen on validation rows, so score it on the test split."
            )
        if len(self._points) > 1:
            self._trying = [self._sweep(validating(), p, "validation") for p in self._points]

    def trials(self) -> list[Step]:
        """A step for each pass over the training rows that the choice still needs."""
        steps, score = [], self._choose_by
        sharing: dict[Hashable, list[int]] = defaultdict(list)
        for place, (point, sweep) in enumerate(zip(self._points, self._trying, strict=False)):
            late = solving_options(sweep, point)
            key = repr([item for item in point.items() if item[0] not in late]) if late else place
            sharing[key].append(place)
        for places in sharing.values():
            for stream in self._trying[0].streams:
                for place in () if self._fresh else places:
                    found = filed_score(score_path(self._trying[place], stream, score))
                    if found is not None:
                        self._scores[place, stream.seed] = found
                if any((place, stream.seed) not in self._scores for place in places):
                    steps.append(self._trial(places, stream))
        return steps

    def choose(self) -> None:
        """Takes the best point; of equals, the first. If every point failed, there is none."""
        if self._trying:
            means = {p: mean for p, mean in enumerate(self._means()) if mean is not None}
            if not means:
                return
            best = min if SCORES[self._choose_by].lower_is_better else max
            self._chosen = best(means, key=means.__getitem__)
        point = self._points[self._chosen]
        self.sweep = self._sweep(self.streams, point, self.contender.protocol.split)
        if not self._fresh:
            self.sweep.load_finished()

    def runs(self) -> list[Step]:
        """A step for each seed that is neither finished nor bound to score as another does."""
        if not (sweep := self.sweep) or not sweep.pending():
            return []
        alike: dict[Hashable, list[Stream]] = defaultdict(list)
        for stream in self.streams:
            alike[_answer_follows_from(sweep, stream)].append(stream)
        steps = []
        for streams in alike.values():
            if done := [sweep.runs[each.seed] for each in streams if each.seed in sweep.runs]:
                _add_copies(sweep, done[0], streams)
            else:
                steps.append(self._run(sweep, streams))
        return steps

    def choice(self) -> dict[str, Any] | None:
        """What was tried, and what was chosen. None if there was nothing to choose from."""
        if not self._trying:
            return None
        tried = [
            {"options": self._as_json(place), "score": mean}
            for place, mean in enumerate(self._means())
        ]
        chosen: Options = {"options": None, "score": None}
        if self.sweep:
            chosen |= tried[self._chosen]
        validated = self._trying[0].streams
        # Alarms are scored on the training batches, so holding out rows keeps nothing apart.
        if self._choose_by in DETECTION:
            tried_on = [self.streams[0].with_seed(each.seed) for each in validated]
            chosen["on_same_tasks"] = any(same_tasks(a, b) for a in tried_on for b in self.streams)
        return chosen | {
            "by": self._choose_by,
            "seeds": [each.seed for each in validated],
            "validation": validated[0].recipe.validation,
            "at_edge": self._at_edge() if self.sweep else [],
            "tried": tried,
        }

    def _sweep(self, streams: list[Stream], point: Options, split: str) -> Sweep:
        given = self.contender
        protocol = dataclasses.replace(given.protocol, split=split)  # type: ignore[arg-type]
        options = given.options(point)
        arguments = (streams, given.learner, given.detector, *options, protocol, self._folder)
        sweep = Sweep(*arguments)
        if self._dummy is not None and sweep.fitting():
            sweep = Sweep(*arguments, self._dummy)
        if sweep.learner.instance is None:  # so that a mistyped option is found before any job
            methods.arguments_for(sweep.learner.factory, options[0], dict.fromkeys(TOLD))
        return sweep

    def _trial(self, places: list[int], stream: Stream) -> Step:
        sweeps, score = [self._trying[place] for place in places], self._choose_by

        def job() -> Trials:
            variants = [solving_options(sweeps[0], self._points[place]) for place in places]
            paths = [score_path(sweep, stream, score) for sweep in sweeps]
            return Trials([s.job(stream) for s in sweeps], variants, score, paths, self._fresh)

        def take(outcome: Any) -> None:
            scores = [outcome] * len(places) if isinstance(outcome, Failure) else outcome
            for place, found in zip(places, scores, strict=True):
                if isinstance(found, Failure):
                    self._fail("validation", place, stream.seed, found)
                else:
                    self._scores[place, stream.seed] = found

        return Step(sweeps, stream.seed, job, take)

    def _run(self, sweep: Sweep, alike: list[Stream]) -> Step:
        def take(outcome: Any) -> None:
            if isinstance(outcome, Failure):
                for stream in alike:
                    self._fail(sweep.protocol.split, self._chosen, stream.seed, outcome)
            else:
                sweep.add(outcome)
                _add_copies(sweep, outcome, alike)

        return Step([sweep], alike[0].seed, lambda: sweep.job(alike[0]), take)

    def _fail(self, split: str, place: int, seed: int, failure: Failure) -> None:
        options = self._as_json(place) if self._trying else {}
        found = {"split": split, "options": options, "seed": seed, "error": failure.message}
        self.failures.append(found)

    def _means(self) -> list[float | None]:
        """A point that failed under any seed has none."""
        seeds = [each.seed for each in self._trying[0].streams]
        rows = [[self._scores.get((p, seed)) for seed in seeds] for p in range(len(self._points))]
        return [None if None in row else metrics.mean(row) for row in rows]

    def _as_json(self, place: int) -> Options:
        options = _options_of(self._trying[place].heading)
        return {name: options[name] for name in self.contender.grid}

    def _at_edge(self) -> list[str]:
        """The options whose best value may lie beyond their grid."""
        found = []
        for name, values in self.contender.grid.items():
            numbers = len(values) > 1 and all(isinstance(each, Real) for each in values)
            if numbers and self._points[self._chosen][name] in (min(values), max(values)):
                found.append(name)
        return found


def failure_text(failure: dict[str, Any]) -> str:
    """One line on a failed job of a comparison."""
    options = f" with {spelt(failure['options'])}" if failure["options"] else ""
    job = f"seed {failure['seed']}{options}"
    if failure["split"] == "validation":
        job += " on validation rows"
    return f"{failure['method']}, on {failure['stream']}: {job} failed: {failure['error']}"


def _choosing_score(contender: Contender, sweep: Sweep) -> str:
    """A detector that only watches changes no accuracy, so that cannot choose its options."""
    varied = [name for name, values in contender.grid.items() if len(values) > 1]
    if contender.choose_by:
        if varied and contender.choose_by in DETECTION and not sweep.detector:
            raise StreamStoreError(f"choosing by {contender.choose_by} needs a detector.")
        return contender.choose_by
    of_detector = [name.startswith(DETECTOR) for name in varied]
    if not any(of_detector) or sweep.learner.takes("detector"):
        return "accuracy"
    if not all(of_detector):
        raise StreamStoreError(
            "its detector only watches, so accuracy cannot choose that one's options. Give the "
            "learner or the detector a grid, or set choose_by."
        )
    return "f1"


def _options_of(heading: Heading) -> Options:
    detector = heading["detector"]["options"] if heading["detector"] else {}
    return heading["learner"]["options"] | {f"detector.{k}": v for k, v in detector.items()}


def _title(heading: Heading, contender: Contender) -> str:
    """Without the options that are chosen, which differ from stream to stream."""
    plain: Any = dict(heading)
    for kind, prefix in (("learner", ""), ("detector", "detector.")):
        if method := plain[kind]:
            chosen = [name for name, values in contender.grid.items() if len(values) > 1]
            changed = {k: v for k, v in method["changed"].items() if prefix + k not in chosen}
            plain[kind] = {"name": method["name"], "options": changed}
    plain["protocol"] = heading["protocol"] | {"test_every": None}  # it changes no learner
    return title(plain)


def _answer_follows_from(sweep: Sweep, stream: Stream) -> Hashable:
    """Equal for two seeds only if every test follows the same rows, each learnt equally often."""
    protocol = sweep.protocol
    mixes = stream.recipe.blur or getattr(stream.recipe, "drift", None)
    late = sweep.detector or protocol.whole_batches  # the seed draws the rows that a test misses
    if not sweep.learner.tags.order_independent or late or mixes:
        return stream.seed
    tasks = tuple(stream)
    if protocol.whole_tasks:
        return tasks
    rows = Batches(stream, protocol.batch_size, whole=False).task_rows
    whole_passes = all(n % len(task.train) == 0 for n, task in zip(rows, tasks, strict=True))
    if not whole_passes or protocol.test_every or anytime_interval(stream, sum(rows), protocol):
        return stream.seed
    return tasks, tuple(rows)


def _add_copies(sweep: Sweep, run: Run, alike: list[Stream]) -> None:
    for stream in alike:
        if stream.seed not in sweep.runs:
            copy = run.copy()
            copy["seed"], copy["fingerprint"] = stream.seed, stream.fingerprint
            copy["same_as_seed"] = run.get("same_as_seed", run["seed"])
            sweep.add(copy)
