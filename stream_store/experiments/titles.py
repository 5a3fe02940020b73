"""Keeps the titles that were given to `compare` beside the stored runs, for the report."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, cast

from stream_store._util.files import parse_json, write_json
from stream_store.experiments.experiment import Experiment
from stream_store.experiments.results import ExperimentMetadata, Results
from stream_store.experiments.run_store import RunStore

FORMAT = 1
FILE = "titles.json"


def is_default_method_title(title: str, learner: str) -> bool:
    """Returns whether a title has the form that a method gets if the user gives it none."""
    return bool(re.match(rf"{re.escape(learner)}($|\(| \+ |, | #)", title))


def is_default_stream_title(title: str, stream: str) -> bool:
    """Returns whether a title is only a stream's name, perhaps followed by changed options."""
    return title == stream or title.startswith(f"{stream} [")


def save_titles(experiment: Experiment, stream_title: str, method_title: str) -> None:
    """Stores the titles that the user gave to an experiment. They replace any earlier ones."""
    metadata, titles = experiment.metadata, {}
    if not is_default_stream_title(stream_title, metadata["stream"]):
        titles["stream"] = stream_title
    if not is_default_method_title(method_title, metadata["learner"]["name"]):
        titles["method"] = method_title
    if not (store := experiment.store):
        return
    earlier = _read_titles(store, metadata)
    if earlier | titles != earlier:
        with suppress(OSError):  # Finished runs may be reused from a folder that is read-only.
            write_json(store.folder(metadata) / FILE, {"format": FORMAT} | earlier | titles)


def results_with_titles(store: RunStore) -> list[Results]:
    """Returns every stored experiment, with its titles where `given_title` finds them."""
    return [
        cast(Results, {**each, "titles": _read_titles(store, each)}) for each in store.results()
    ]


def given_title(results: Mapping[str, Any], kind: Literal["stream", "method"]) -> str | None:
    """Returns the title that the user gave to an experiment's stream or method, if any."""
    return results.get("titles", {}).get(kind)


def _read_titles(store: RunStore, metadata: ExperimentMetadata) -> dict[str, str]:
    """Returns the stored titles of an experiment, under the keys `stream` and `method`.

    A key is absent if no such title was given, or if the file cannot be read.
    """
    with suppress(OSError, ValueError, KeyError, TypeError):
        content = parse_json((store.folder(metadata) / FILE).read_bytes())
        if content["format"] == FORMAT:
            return {key: str(content[key]) for key in ("stream", "method") if key in content}
    return {}
