"""Scores points of a grid on validation rows. Each is filed apart from runs, as one number."""

from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from filelock import FileLock

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import file_name, parsed_json, write_json
from stream_store._util.seeding import digest
from stream_store.evaluation.contender import Options
from stream_store.evaluation.engines import Failure, attempt
from stream_store.evaluation.job import Job
from stream_store.evaluation.results import SCORING
from stream_store.evaluation.scoreboard import FINAL_SCORES
from stream_store.evaluation.scores import SCORES
from stream_store.evaluation.sweep import Sweep
from stream_store.store.row_hashes import count_copies
from stream_store.streams.stream import Stream, task_sets

VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class Trials:
    """A job that scores some points of a grid, which can share one pass over the training rows.

    Attributes:
        jobs: For each point, the job that would score it alone.
        variants: The learner's options that set each point apart.
        score: The key of the score that is wanted.
        paths: Where each score is filed, or None.
        fresh: Whether a score that is filed already is worked out again.
    """

    jobs: list[Job]
    variants: list[Options]
    score: str
    paths: list[Path | None]
    fresh: bool

    def needs_gpu(self) -> bool:
        """Whether any of the points needs a CUDA GPU."""
        return any(job.needs_gpu() for job in self.jobs)

    def run(self) -> list[float | Failure]:
        """Each point's score."""
        first = self.paths[0]
        if first:
            first.parent.mkdir(parents=True, exist_ok=True)
        # The processes of a job array take turns, so that all of them choose by the same numbers.
        with FileLock(first.with_name(f".{first.stem}.lock")) if first else nullcontext():
            stored: list[Any] = [None if self.fresh else filed_score(path) for path in self.paths]
            if None not in stored:
                return stored
            scores = self._scores()
            for path, score in zip(self.paths, scores, strict=True):
                if path and not isinstance(score, Failure):
                    write_json(path, {"score": score, "checksum": digest([path.stem, score])})
            return scores

    def _scores(self) -> list[float | Failure]:
        if len(self.jobs) > 1:
            shared = self._pass(self.jobs[0], self.variants)
            if not any(isinstance(each, Failure) for each in shared):
                return shared
        # Alone, a point that fails spoils no other.
        return [self._pass(job, [{}])[0] for job in self.jobs]

    def _pass(self, job: Job, variants: list[Options]) -> list[float | Failure]:
        only = self.score if self.score in FINAL_SCORES else None
        found = attempt(lambda: job.scores(variants, only))
        if isinstance(found, Failure):
            return [found]
        undefined = Failure(
            f"{SCORES[self.score].label} is not defined for this run. Choose by another score."
        )
        return [undefined if each.get(self.score) is None else each[self.score] for each in found]


def with_validation(stream: Stream, seed: int) -> Stream:
    """The stream under that seed, with validation rows if it has none of its own."""
    recipe = stream.recipe
    if stream.ordered:
        raise StreamStoreError(
            "an ordered stream is scored on the rows that it trains on, so a grid would choose by "
            "those. Compare options on other data, such as an earlier year's, and fix them here."
        )
    if not recipe.validation:
        options = recipe.as_json() | {"validation": VALIDATION_SHARE}
        # Without copies the option changes no row, and leaving it out keeps stored scores valid.
        if any(count_copies(features.train) for features in task_sets(stream)):
            options["distinct_validation"] = True
        recipe = recipe.parse(options, f"stream {stream.name!r}")
    return Stream(stream.name, recipe, seed, stream.feature_sets, stream.concepts)


def solving_options(sweep: Sweep, point: Options) -> Options:
    """The part of a point that its learner can change without learning again."""
    names = () if sweep.detector else sweep.learner.tags.solving_options
    return {
        name: value for name, value in point.items() if name in names and isinstance(value, Real)
    }


def score_path(sweep: Sweep, stream: Stream, score: str) -> Path | None:
    """Where a point's score under one seed is filed. None if it could not be found again."""
    if not sweep.store or not sweep.reusable:
        return None
    method = sweep.store.folder(sweep.heading).name
    name = digest([stream.fingerprint, sweep.code, SCORING, score])[:16]
    return sweep.store.root / "trials" / file_name(stream.name) / f"{method}-{name}.json"


def filed_score(path: Path | None) -> float | None:
    """None if it is absent or damaged, and so has to be worked out again."""
    if path is None:
        return None
    try:
        content = parsed_json(path.read_bytes())
        intact = content["checksum"] == digest([path.stem, content["score"]])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return content["score"] if intact else None
