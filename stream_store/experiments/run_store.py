"""Runs on disk: a folder for each experiment, and in it a file for each seed.

Only the seeds' files are authoritative, so any number of processes may add to one folder. Means are
computed when the folder is read. `results.json` and `results.csv` are copies for other programs.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

from filelock import FileLock
from pydantic import TypeAdapter

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import csv_text, file_name, parse_json, write_text
from stream_store._util.messages import warn
from stream_store._util.seeding import ORDER_VERSION, digest
from stream_store._util.text import format_names
from stream_store.evaluation.options import DEFAULTS, RunOptions
from stream_store.experiments.results import (
    FORMAT,
    SCORING_VERSION,
    ExperimentMetadata,
    MethodDescription,
    Results,
    Run,
    methods_of,
    summarise,
)
from stream_store.experiments.summaries import method_title

_RUN_SCHEMA, _RESULTS_SCHEMA = TypeAdapter(Run), TypeAdapter(Results)
_REQUIRED_OPTIONS = RunOptions().as_json().keys()


class _SeedFile(NamedTuple):
    """The content of one seed's file. The oldest files have neither metadata nor a checksum."""

    metadata: ExperimentMetadata | None
    run: Run


@dataclass(frozen=True)
class RunStore:
    """The runs in the folder `root`/runs."""

    root: Path

    def folder(self, metadata: ExperimentMetadata) -> Path:
        """Returns an experiment's folder. It does not depend on how the options were typed."""
        learner, detector = _method_key(metadata["learner"]), _method_key(metadata["detector"])
        key = [metadata["recipe"], learner, detector, metadata["dummy"], metadata["protocol"]]
        names = "-".join(method["name"] for method in methods_of(metadata))
        name = f"{file_name(names)}-{digest(key)[:8]}"
        return self.root / "runs" / file_name(metadata["stream"]) / name

    def find_run(
        self, metadata: ExperimentMetadata, seed: int, fingerprint: str, code: str
    ) -> Run | None:
        """Returns the stored run with that seed, stream fingerprint and code hash, if any."""
        if not (file := _read_seed_file(self.folder(metadata) / f"seed-{seed}.json")):
            return None
        stored = (file.run.get("scoring"), file.run["fingerprint"], file.run["code"])
        return file.run if stored == (SCORING_VERSION, fingerprint, code) else None

    def has_all(self, results: Results) -> bool:
        """Returns whether every run of the results is stored."""
        runs = results["runs"]
        return all(self.find_run(results, r["seed"], r["fingerprint"], r["code"]) for r in runs)

    def add(self, metadata: ExperimentMetadata, run: Run) -> None:
        """Writes one seed's file."""
        record = json.loads(json.dumps({**run, "experiment": metadata}))
        text = json.dumps(record | {"checksum": digest(record)})
        write_text(self.folder(metadata) / f"seed-{run['seed']}.json", text + "\n")

    def write_summary(
        self, metadata: ExperimentMetadata, runs: list[Run], pending_seeds: Collection[int] = ()
    ) -> int:
        """Writes results.json and results.csv, and returns the number of seeds in them.

        Args:
            metadata: The experiment.
            runs: Its latest runs. Stored runs on the same data and code are added to them.
            pending_seeds: Seeds that are about to be run, whose outdated runs need no warning.
        """
        folder = self.folder(metadata)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):  # Otherwise a slow process could write an older list last.
            results = _merge_runs(folder, metadata, runs, _read_seed_files(folder), pending_seeds)
            write_text(folder / "results.json", json.dumps(results) + "\n")
            write_text(folder / "results.csv", _results_csv(results))
        return len(results["runs"])

    def results(self) -> list[Results]:
        """Returns every experiment with all its seeds, sorted by stream, split and title."""
        found = filter(None, map(_read_experiment, sorted(self.root.glob("runs/*/*/"))))
        return sorted(found, key=lambda r: (r["stream"], r["protocol"]["split"], method_title(r)))


def _method_key(method: MethodDescription | None) -> dict[str, Any] | None:
    if method is None:
        return None
    key = {"name": method["name"], "options": method.get("changed", method["options"])}
    return key | {"object": method["object"]} if "object" in method else key


def _read_experiment(folder: Path) -> Results | None:
    files = _read_seed_files(folder)
    if summary := _read_checked(folder / "results.json"):
        # The summary tells which features and code were used last. The metadata is taken from a
        # seed's file if possible, because only that has a checksum.
        runs = summary["runs"]
        checked_metadata = (file.metadata for file in files if file.metadata and file.run in runs)
        return _merge_runs(folder, next(checked_metadata, summary), runs, files)
    for metadata, run in reversed(files):
        if metadata:
            return _merge_runs(folder, metadata, [run], files)
    return None


def _merge_runs(
    folder: Path,
    metadata: ExperimentMetadata,
    runs: list[Run],
    files: list[_SeedFile],
    pending_seeds: Collection[int] = (),
) -> Results:
    """Summarises the runs together with the stored ones that had the same data and code."""
    by_seed = {run["seed"]: run for run in runs}
    fingerprints = {run["fingerprint"] for run in runs}
    outdated = []
    for file in files:
        seed = file.run["seed"]
        same_data = file.run["fingerprint"] in fingerprints or _has_same_data(metadata, file)
        same_code = all(file.run.get(key) == runs[0].get(key) for key in ("code", "scoring"))
        if same_data and same_code:
            if file.metadata or seed not in by_seed:  # Only a file with a checksum takes priority.
                by_seed[seed] = file.run
        elif seed not in pending_seeds:
            outdated.append(seed)
    if outdated:
        warn(
            "outdated-runs",
            f"{folder}: seed {format_names(sorted(outdated))} ran on other features or code, and "
            "is left out.",
            "Run it again to have it counted.",
        )
    return summarise(metadata, [by_seed[seed] for seed in sorted(by_seed)])


def _has_same_data(metadata: ExperimentMetadata, file: _SeedFile) -> bool:
    if file.metadata:
        keys = ("features", "label_maps", "names")
        return all(file.metadata.get(key) == metadata.get(key) for key in keys)
    description = {
        "recipe": metadata["recipe"],
        "features": metadata["features"],
        "seed": file.run["seed"],
        "order_version": ORDER_VERSION,
    }
    return file.run["fingerprint"] == digest(description)


def _read_seed_files(folder: Path) -> list[_SeedFile]:
    """Returns the intact seed files of an experiment, oldest first."""
    paths = sorted(folder.glob("seed-*.json"), key=lambda path: path.stat().st_mtime_ns)
    return [file for path in paths if (file := _read_seed_file(path))]


def _read_seed_file(path: Path) -> _SeedFile | None:
    record = _read_checked(path)
    return _SeedFile(record.pop("experiment", None), cast(Run, record)) if record else None


def _read_checked(path: Path) -> Any:
    """Reads a seed's file or a summary. Returns None if it is absent or damaged."""
    try:
        content = parse_json(path.read_bytes())
        if content["format"] > FORMAT:
            raise StreamStoreError(f"{path} has a newer format. Upgrade stream-store.")
        if "checksum" in content:
            intact = content.pop("checksum") == digest(content)
        elif path.name == "results.json":
            _RESULTS_SCHEMA.validate_python(content, strict=True, extra="forbid")
            has_known_options = _REQUIRED_OPTIONS <= content["protocol"].keys() <= DEFAULTS.keys()
            intact = bool(content["runs"]) and has_known_options
        else:
            intact = bool(_RUN_SCHEMA.validate_python(content, strict=True, extra="forbid"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        intact = False
    if not intact:
        warn("damaged-file", f"{path} is damaged, and is left out.")
    return content if intact else None


def _results_csv(results: Results) -> str:
    scores, times = list(results["interval"]), list(results["mean"]["seconds"])
    rows: list[list[Any]] = [
        ["stream", "method", "seed", "fingerprint", *scores, *(f"seconds_{t}" for t in times)]
    ]
    experiment = [results["stream"], method_title(results)]
    for run in results["runs"]:
        values = [*map(run.get, scores), *map(run["seconds"].get, times)]
        rows.append([*experiment, run["seed"], run["fingerprint"], *values])
    return csv_text(rows)
