"""`tune`: scores the points of grids on validation rows. It never sees a test score."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from filelock import FileLock

from stream_store._util.files import check_writable, file_name, parse_json, write_json
from stream_store._util.seeding import digest
from stream_store.evaluation import metrics
from stream_store.evaluation.scores import SCORES
from stream_store.evaluation.task_scorer import FINAL_SCORES
from stream_store.experiments.executors import Executor
from stream_store.experiments.experiment import Experiment
from stream_store.experiments.failure import Failure, result_or_failure
from stream_store.experiments.jobs import RunJob, fit_detectors
from stream_store.experiments.results import SCORING_VERSION
from stream_store.store.row_hashes import count_copies
from stream_store.streams.stream import Stream, task_feature_sets

VALIDATION_FRACTION = 0.2
Options = dict[str, Any]
ScoresBySeed = dict[int, float | Failure]


@dataclass(frozen=True, eq=False)
class GridSearch:
    """The candidates for one method on one stream.

    Attributes:
        points: The values of the grid's options at each point.
        experiments: For each point, the experiment that scores it on validation rows.
        score: The key of the score that chooses the best point.
    """

    points: list[Options]
    experiments: list[Experiment]
    score: str

    @property
    def streams(self) -> list[Stream]:
        """The validation streams, which all points share."""
        return self.experiments[0].streams


@dataclass(frozen=True)
class TrialJob:
    """Scores some points of a grid under one seed, with one pass over the training rows.

    Attributes:
        jobs: For each point, the job that would score it alone.
        variants: For each point, the options that the learner can set without learning again.
        score: The key of the wanted score.
        paths: For each point, the file that caches its score, or None.
        fresh: Whether to compute a score even if it is cached.
    """

    jobs: list[RunJob]
    variants: list[Options]
    score: str
    paths: list[Path | None]
    fresh: bool

    def needs_gpu(self) -> bool:
        """Returns whether any of the points needs a CUDA GPU."""
        return any(job.needs_gpu() for job in self.jobs)

    def run(self) -> list[float | Failure]:
        """Returns each point's score."""
        first = self.paths[0]
        if first:
            first.parent.mkdir(parents=True, exist_ok=True)
        # Processes that run the same comparison take turns, so that all choose by the same scores.
        with FileLock(first.with_name(f".{first.stem}.lock")) if first else nullcontext():
            cached: list[Any] = [None if self.fresh else _read_score(path) for path in self.paths]
            if None not in cached:
                return cached
            scores = self._score_points()
            for path, score in zip(self.paths, scores, strict=True):
                if path and not isinstance(score, Failure):
                    write_json(path, {"score": score, "checksum": digest([path.stem, score])})
            return scores

    def _score_points(self) -> list[float | Failure]:
        if len(self.jobs) > 1:
            scores = self._train_once(self.jobs[0], self.variants)
            if not any(isinstance(each, Failure) for each in scores):
                return scores
        # If the shared pass fails, each point is run alone, so that it cannot spoil the others.
        return [self._train_once(job, [{}])[0] for job in self.jobs]

    def _train_once(self, job: RunJob, variants: list[Options]) -> list[float | Failure]:
        only_score = self.score if self.score in (*FINAL_SCORES, "online_accuracy") else None
        outcome = result_or_failure(lambda: job.metrics(variants, only_score))
        if isinstance(outcome, Failure):
            return [outcome]
        undefined = Failure(
            f"{SCORES[self.score].label} is not defined for this run. Choose by another score."
        )
        return [undefined if each.get(self.score) is None else each[self.score] for each in outcome]


def tune(
    searches: Sequence[GridSearch], executor: Executor, fresh: bool
) -> dict[GridSearch, list[ScoresBySeed]]:
    """Returns the validation scores of every point of each search.

    Args:
        searches: The grids.
        executor: Runs the jobs.
        fresh: Whether to compute a score even if the store has it.
    """
    scores = {search: _load_scores(search, fresh) for search in searches}
    # Each item needs one job: a search, the indices of some of its points, and a seed's stream.
    pending = [
        (search, indices, stream)
        for search in searches
        for indices in _points_sharing_a_pass(search)
        for stream in search.streams
        if any(stream.seed not in scores[search][index] for index in indices)
    ]
    experiments = [search.experiments[i] for search, indices, _ in pending for i in indices]
    if experiments and (store := experiments[0].store):
        check_writable(store.root / "trials", "Give --folder DIR for the results.")
    detectors = fit_detectors(experiments, executor)
    jobs = [_make_job(*item, detectors, fresh) for item in pending]
    for position, outcome in executor(jobs, "tuning"):
        search, indices, stream = pending[position]
        outcomes = [outcome] * len(indices) if isinstance(outcome, Failure) else outcome
        for index, score in zip(indices, outcomes, strict=True):
            scores[search][index][stream.seed] = score
    return scores


def mean_score(scores: ScoresBySeed) -> float | None:
    """Returns a point's mean score, or None if it failed under any seed."""
    values = [score for _, score in sorted(scores.items()) if not isinstance(score, Failure)]
    return metrics.mean(values) if len(values) == len(scores) else None


def best_point(search: GridSearch, scores: list[ScoresBySeed]) -> int | None:
    """Returns the index of the best point, the first in a tie, or None if every point failed."""
    means = {index: mean for index, mean in enumerate(map(mean_score, scores)) if mean is not None}
    best = min if SCORES[search.score].lower_is_better else max
    return best(means, key=means.__getitem__) if means else None


def with_validation(stream: Stream, seed: int) -> Stream:
    """Returns the stream under another seed, with validation rows if it has none of its own."""
    recipe = stream.recipe
    if stream.ordered:
        return stream.with_seed(seed)  # Its first rows serve as validation rows.
    if not recipe.validation:
        options = recipe.as_json() | {"validation": VALIDATION_FRACTION}
        # Without copies the option changes no row, and leaving it out keeps stored scores valid.
        if any(count_copies(features.train) for features in task_feature_sets(stream)):
            options["distinct_validation"] = True
        recipe = recipe.parse(options, f"stream {stream.name!r}")
    return Stream(stream.name, recipe, seed, stream.feature_sets, stream.concepts)


def _make_job(
    search: GridSearch,
    indices: list[int],
    stream: Stream,
    detectors: dict[Experiment, Any],
    fresh: bool,
) -> TrialJob:
    experiments = [search.experiments[index] for index in indices]
    return TrialJob(
        jobs=[RunJob.of(each, stream, detectors[each]) for each in experiments],
        variants=[_solving_options(search, index) for index in indices],
        score=search.score,
        paths=[_score_path(each, stream, search.score) for each in experiments],
        fresh=fresh,
    )


def _points_sharing_a_pass(search: GridSearch) -> list[list[int]]:
    """Groups the indices of points that differ only in options that need no new training."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, point in enumerate(search.points):
        solving = _solving_options(search, index)
        training = [item for item in point.items() if item[0] not in solving]
        groups[repr(training) if solving else index].append(index)
    return list(groups.values())


def _solving_options(search: GridSearch, index: int) -> Options:
    """Returns the options of a point that the learner can change without learning again."""
    experiment = search.experiments[index]
    if experiment.detector is not None or experiment.streams[0].ordered:
        return {}
    names = experiment.learner.tags.solving_options
    return {k: v for k, v in search.points[index].items() if k in names and isinstance(v, Real)}


def _load_scores(search: GridSearch, fresh: bool) -> list[ScoresBySeed]:
    scores: list[ScoresBySeed] = [{} for _ in search.points]
    if not fresh:
        for experiment, by_seed in zip(search.experiments, scores, strict=True):
            for stream in search.streams:
                score = _read_score(_score_path(experiment, stream, search.score))
                if score is not None:
                    by_seed[stream.seed] = score
    return scores


def _score_path(experiment: Experiment, stream: Stream, score: str) -> Path | None:
    """Returns the file that caches a point's score under one seed, or None if it is not cached."""
    if not experiment.store or not experiment.reusable:
        return None
    method = experiment.store.folder(experiment.metadata).name
    key = digest([stream.fingerprint, experiment.code, SCORING_VERSION, score])[:16]
    return experiment.store.root / "trials" / file_name(stream.name) / f"{method}-{key}.json"


def _read_score(path: Path | None) -> float | None:
    """Returns a cached score, or None if it is absent or damaged."""
    if path is None:
        return None
    try:
        content = parse_json(path.read_bytes())
        intact = content["checksum"] == digest([path.stem, content["score"]])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return content["score"] if intact else None
