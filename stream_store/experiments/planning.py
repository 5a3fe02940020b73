"""Turns the arguments of `compare` into entries. Every mistake is found before any job starts."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stream_store._util.errors import StreamStoreError, unknown_choice
from stream_store._util.text import format_options
from stream_store._util.validation import Count, checked
from stream_store.evaluation.scores import DETECTION
from stream_store.experiments.experiment import (
    Experiment,
    Streams,
    as_streams,
    differ_only_in_seed,
    make_experiment,
)
from stream_store.experiments.method_config import DETECTOR_PREFIX, MethodConfig
from stream_store.experiments.summaries import method_title
from stream_store.experiments.tuning import GridSearch, with_validation
from stream_store.streams.stream import Stream

MAX_JOBS = 100_000


class MethodError(StreamStoreError):
    """A method of a comparison cannot run. The message begins with the method's title."""


@dataclass(frozen=True, eq=False)
class ComparisonEntry:
    """One method on one stream.

    Attributes:
        stream_title: The stream's title in the table.
        method_title: The method's title in the table.
        config: The method, with its grid.
        experiment: The method on the test seeds, with the options of the grid's first point.
        search: The grid search that chooses the options, or None if there is only one point.
    """

    stream_title: str
    method_title: str
    config: MethodConfig
    experiment: Experiment
    search: GridSearch | None

    def experiment_at(self, point: Mapping[str, Any]) -> Experiment:
        """Returns the method on the test seeds, with the options of one point of the grid."""
        first = self.experiment
        folder = first.store.root if first.store else None
        split = first.options.split
        return _experiment(self.config, point, first.streams, split, first.dummies or None, folder)


def streams_by_title(given: Any, seeds: Sequence[int] | None) -> dict[str, list[Stream]]:
    """Returns each stream's title, with one `Stream` for each of its seeds.

    Args:
        given: A stream, a list of streams, or a dict of them by title.
        seeds: The seeds to test. If None, those of the given streams.
    """
    if isinstance(given, Mapping):
        groups = {str(title): as_streams(each, "compare") for title, each in given.items()}
    else:
        groups = _group_and_title(as_streams(given, "compare"))
    if seeds is None:
        return groups
    seeds = _checked_seeds(seeds, "seeds")
    return {
        title: [first if first.seed == seed else first.with_seed(seed) for seed in seeds]
        for title, (first, *_) in groups.items()
    }


def plan_entries(
    streams: dict[str, list[Stream]],
    methods: Any,
    shared: Mapping[str, Any],
    validation_seeds: Sequence[int],
    dummy: Streams | None,
    folder: str | os.PathLike[str] | None,
) -> list[ComparisonEntry]:
    """Returns an entry for each stream and method, in the order of the streams.

    `shared` holds the keys that apply to every method. The other arguments are those of `compare`.
    """
    validation_seeds = _checked_seeds(validation_seeds, "validation_seeds")

    @functools.cache
    def validation_streams(title: str) -> list[Stream]:
        return [with_validation(streams[title][0], seed) for seed in validation_seeds]

    entries: dict[tuple[str, str], ComparisonEntry] = {}
    jobs = 0
    for title, given in _titled_methods(methods):
        where = name = title or _learner_name(given)
        try:
            config = MethodConfig.parse(given, shared)
            for stream in config.streams or streams:
                if stream not in streams:
                    raise StreamStoreError(unknown_choice("stream", stream, streams))
                jobs += len(config.points()) * len(validation_seeds) + len(streams[stream])
                if jobs > MAX_JOBS:
                    raise StreamStoreError(f"that is past the limit of {MAX_JOBS:,} jobs.")
                where = f"{name}, on {stream}"
                first_point, split = config.points()[0], config.options.split
                experiment = _experiment(config, first_point, streams[stream], split, dummy, folder)
                search = _plan_search(
                    config, experiment, functools.partial(validation_streams, stream), dummy, folder
                )
                key = (stream, title or _default_title(config, experiment))
                if key in entries:
                    raise StreamStoreError(
                        f"{key[1]} is listed twice. Give each method its own title."
                        + ("" if title else " An option at its default makes no other method.")
                    )
                entries[key] = ComparisonEntry(*key, config, experiment, search)
        except StreamStoreError as error:
            raise MethodError(f"{where}: {error}") from None
    if dummy is not None and not any(entry.experiment.dummies for entry in entries.values()):
        raise StreamStoreError("no method has a detector to train, so none takes a dummy stream.")
    order = list(streams)
    return sorted(entries.values(), key=lambda entry: order.index(entry.stream_title))


def _experiment(
    config: MethodConfig,
    point: Mapping[str, Any],
    streams: list[Stream],
    split: Any,
    dummy: Streams | None,
    folder: str | os.PathLike[str] | None,
) -> Experiment:
    learner_options, detector_options = config.options_at(point)
    return make_experiment(
        streams,
        config.learner,
        config.detector,
        learner_options=learner_options,
        detector_options=detector_options,
        options=dataclasses.replace(config.options, split=split),
        dummy=dummy,
        folder=folder,
    )


def _plan_search(
    config: MethodConfig,
    experiment: Experiment,
    validation_streams: Callable[[], list[Stream]],
    dummy: Streams | None,
    folder: str | os.PathLike[str] | None,
) -> GridSearch | None:
    if not config.varied_options:
        return None
    score = _score_to_choose_by(config, experiment)
    if config.options.split == "validation":
        raise StreamStoreError(
            "a grid is chosen on validation rows, so score it on the test split."
        )
    points, streams = config.points(), validation_streams()
    split = "test" if streams[0].ordered else "validation"  # A trial then reads no test row.
    experiments = [_experiment(config, p, streams, split, dummy, folder) for p in points]
    return GridSearch(points, experiments, score)


def _score_to_choose_by(config: MethodConfig, experiment: Experiment) -> str:
    """Returns the user's `choose_by`, or else the score that the varied options can change."""
    if experiment.streams[0].ordered:
        if not config.options.tune_on:
            raise StreamStoreError(
                "an ordered stream is scored on the rows that it trains on, so a grid would choose "
                "by those. Pass --tune-on 0.2 (in Python and params.yaml, `tune_on`) to choose on "
                "the first fifth and score the rest."
            )
        if config.choose_by not in (None, "online_accuracy"):
            raise StreamStoreError("on an ordered stream, a grid is chosen by online_accuracy.")
        return "online_accuracy"
    if config.choose_by == "online_accuracy":
        raise StreamStoreError("only an ordered stream has an online accuracy to choose by.")
    if config.choose_by:
        if config.choose_by in DETECTION and experiment.detector is None:
            raise StreamStoreError(f"choosing by {config.choose_by} needs a detector.")
        return config.choose_by
    is_detector_option = [name.startswith(DETECTOR_PREFIX) for name in config.varied_options]
    if not any(is_detector_option) or experiment.learner.takes("detector"):
        return "accuracy"
    if not all(is_detector_option):
        raise StreamStoreError(
            "its detector only watches, so accuracy cannot choose the detector's options. Give "
            "only the learner or only the detector a grid, or set choose_by."
        )
    return "f1"


def _default_title(config: MethodConfig, experiment: Experiment) -> str:
    """Returns a title without the grid's options, whose chosen values differ between streams."""
    metadata: Any = dict(experiment.metadata)
    for kind, prefix in (("learner", ""), ("detector", DETECTOR_PREFIX)):
        if method := metadata[kind]:
            changed = method["changed"].items()
            fixed = {k: v for k, v in changed if prefix + k not in config.varied_options}
            metadata[kind] = {"name": method["name"], "options": fixed}
    # These two options change no learner.
    metadata["protocol"] = metadata["protocol"] | {"test_every": None, "tune_on": None}
    return method_title(metadata)


def _group_and_title(streams: list[Stream]) -> dict[str, list[Stream]]:
    """Groups the seeds of each stream. Streams with one name get their differences as a title."""
    groups: list[list[Stream]] = []
    for stream in streams:
        for group in groups:
            if group[0].name == stream.name and differ_only_in_seed(group[0], stream):
                group.append(stream)
                break
        else:
            groups.append([stream])
    by_title = {}
    for group in groups:
        name, stated = group[0].name, group[0].recipe.stated()
        recipes = [other[0].recipe.as_json() for other in groups if other[0].name == name]
        distinct = {k: v for k, v in stated.items() if any(each.get(k) != v for each in recipes)}
        by_title[f"{name} [{format_options(distinct)}]" if distinct else name] = group
    if len(by_title) < len(groups):
        raise StreamStoreError("two streams have one name. Give them as {title: stream}.")
    return by_title


def _checked_seeds(given: Any, name: str) -> list[int]:
    """Returns distinct seeds. A single number is refused, because it could also be a count."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise StreamStoreError(f"{name} takes a list of seeds, such as range(5); got {given!r}.")
    seeds = [checked(each, Count, name) for each in itertools.islice(given, MAX_JOBS + 1)]
    if not 0 < len(seeds) <= MAX_JOBS:
        raise StreamStoreError(f"{name} takes from 1 to {MAX_JOBS:,} seeds.")
    return list(dict.fromkeys(seeds))


def _titled_methods(methods: Any) -> list[tuple[str | None, Any]]:
    """Returns each method with the title that the user gave it, if any."""
    titled: list[tuple[str | None, Any]]
    if isinstance(methods, Mapping) and "learner" not in methods:
        titled = [(str(title), method) for title, method in methods.items()]
    else:
        listed = methods if isinstance(methods, list | tuple) else [methods]
        titled = [(m.get("title") if isinstance(m, Mapping) else None, m) for m in listed]
    if not titled:
        raise StreamStoreError("a comparison needs at least one method.")
    return titled


def _learner_name(method: Any) -> str:
    learner = method.get("learner", "a method") if isinstance(method, Mapping) else method
    return learner if isinstance(learner, str) else getattr(learner, "__name__", "a learner")
