"""Reads a saved comparison as untrusted data, and finds the methods that would repeat it."""

from collections.abc import Iterator
from typing import Annotated, Any, NotRequired

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from stream_store import detectors, learners
from stream_store._util.errors import StreamStoreError
from stream_store._util.files import parse_json
from stream_store.analysis.comparison import Comparison
from stream_store.evaluation.options import DEFAULTS, RunOptions
from stream_store.experiments.method_config import DETECTOR_PREFIX
from stream_store.experiments.results import Results, methods_of
from stream_store.store.remote import Location


class _TriedPoint(TypedDict):
    options: dict[str, Any]
    score: float


class _SavedChoice(_TriedPoint):
    by: str
    seeds: list[int]
    at_edge: list[str]
    tried: Annotated[list[_TriedPoint], Field(min_length=1)]


class _SavedEntry(TypedDict):
    stream: str
    method: str
    result: int
    seeds: list[int]
    upper_bound: bool
    choice: _SavedChoice | None
    defaults: NotRequired[dict[str, Any]]
    test_rows: NotRequired[int]
    tasks_hash: NotRequired[str]


class _SavedDummy(TypedDict):
    name: str
    seed: int
    recipe: dict[str, Any]


class _SavedTable(TypedDict, total=False):
    scores: list[str]
    methods: list[str]
    spread: str
    rank: str
    label: str | None
    plot: list[str]


class _SavedComparison(TypedDict):
    results: list[Results]
    entries: Annotated[list[_SavedEntry], Field(min_length=1)]
    dummy: NotRequired[list[_SavedDummy]]
    table: NotRequired[_SavedTable]


def read_comparison(path: Location) -> Comparison:
    """Reads and validates a `comparison.json`."""
    try:
        content = parse_json(path.read_bytes())
    except OSError as error:
        raise StreamStoreError(
            f"cannot read {path}: {error.strerror}. `compare --output` writes that file."
        ) from None
    except ValueError as error:
        raise StreamStoreError(f"{path} is not JSON: {error}.") from None
    return checked_comparison(content, str(path))


def checked_comparison(content: Any, where: str) -> Comparison:
    """Returns a comparison in which every job has finished, or raises an error."""
    if isinstance(content, dict) and content.get("failures"):
        raise StreamStoreError(
            f"{where} has jobs that failed. Fix or remove those methods, and run `compare` again."
        )
    try:
        checked = TypeAdapter(_SavedComparison).validate_python(content, strict=True)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "its content"
        raise StreamStoreError(
            f"{where} is not what `compare` gives: {place}: {problem['msg']}."
        ) from None
    results = checked["results"]
    for entry in checked["entries"]:
        found = results[entry["result"]] if 0 <= entry["result"] < len(results) else None
        seeds = [run["seed"] for run in found["runs"]] if found else []
        if not found or not seeds or seeds != entry["seeds"]:
            raise StreamStoreError(f"{where} lacks runs of {entry['method']} on {entry['stream']}.")
        if not RunOptions().as_json().keys() <= found["protocol"].keys():
            raise StreamStoreError(f"{where} does not say how {entry['method']} was run.")
    return Comparison(content, failures=[], table=checked.get("table", {}))


def run_options_of(results: Results) -> dict[str, Any]:
    """Returns how a published method was fed and tested. The device is the reader's own choice."""
    options = DEFAULTS | results["protocol"]
    del options["device"]
    return options


def method_of(entry: dict[str, Any], results: Results) -> dict[str, Any]:
    """Returns the method, in the form that `compare` takes, that repeats a published entry.

    The caller must first check it with `why_not_repeatable`, because its names may import code.
    """
    grid: dict[str, list[Any]] = {}
    for point in entry["choice"]["tried"] if entry["choice"] else ():
        for name, value in point["options"].items():
            if value not in grid.setdefault(name, []):
                grid[name].append(value)
    learner, detector = results["learner"], results["detector"]
    method = {"title": entry["method"], "streams": [entry["stream"]], "grid": grid}
    method["learner"] = learner["name"]
    method["learner_options"] = {k: v for k, v in learner["options"].items() if k not in grid}
    if detector:
        options = detector["options"].items()
        method["detector"] = detector["name"]
        method["detector_options"] = {k: v for k, v in options if DETECTOR_PREFIX + k not in grid}
    if entry["choice"]:
        method["choose_by"] = entry["choice"]["by"]
    return method | run_options_of(results)


def why_not_repeatable(entry: dict[str, Any], results: Results) -> str | None:
    """Returns why a published entry must not be run from its description, or None if it may be.

    Only built-in names and those of installed packages are accepted. A name with a colon stands
    for a Python module, so it is refused wherever it appears, even within a learner's options.
    """
    described = methods_of(results)
    for method, registry in zip(described, (learners.REGISTRY, detectors.REGISTRY), strict=False):
        if method["name"] not in list(registry):
            return f"{method['name']} is not built in, and a shared folder may not name code to run"
    tried = [point["options"] for point in entry["choice"]["tried"]] if entry["choice"] else []
    for text in texts_in([*(method["options"] for method in described), *tried]):
        if ":" in text:
            return f"its option {text} may name code that is not built in"
    if entry.get("from_object") or any("object" in method for method in described):
        return "it was given as a Python object, which is not shared"
    if results["detector"] and "hash" in results["detector"]["options"]:
        return "its detector came from a file, which is not shared"
    return None


def texts_in(value: Any) -> Iterator[str]:
    """Yields every text among the values of nested lists and dicts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
