"""Runs on disk: a folder for each experiment, and in it a file for each seed.

The seeds' files are the record, so any number of processes may add to one folder. Means are worked
out when it is read. `results.json` and `results.csv` are copies of that, for other programs.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from filelock import FileLock
from pydantic import TypeAdapter

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import csv_text, file_name, parsed_json, write_text
from stream_store._util.progress import note
from stream_store._util.seeding import ORDER_VERSION, digest
from stream_store.evaluation.options import DEFAULTS, RunOptions
from stream_store.evaluation.results import (
    FORMAT,
    SCORING,
    Heading,
    MethodDescription,
    Results,
    Run,
    methods_of,
    summarised,
    title,
)
from stream_store.store.label_checks import first_names

_RUN, _RESULTS = TypeAdapter(Run), TypeAdapter(Results)
_ALWAYS_SET = RunOptions().as_json().keys()
Filed = tuple[Heading | None, Run]  # format 1 allows a seed's file without its heading


@dataclass(frozen=True)
class RunStore:
    """The runs under `root`/runs."""

    root: Path

    def folder(self, heading: Heading) -> Path:
        """An experiment's folder. Equal methods share one, however their options were spelt."""
        learner, detector = _identity(heading["learner"]), _identity(heading["detector"])
        identity = [heading["recipe"], learner, detector, heading["dummy"], heading["protocol"]]
        names = "-".join(method["name"] for method in methods_of(heading))
        name = f"{file_name(names)}-{digest(identity)[:8]}"
        return self.root / "runs" / file_name(heading["stream"]) / name

    def finished(self, heading: Heading, seed: int, fingerprint: str, code: str) -> Run | None:
        """The stored run of that very stream and code, if there is one."""
        filed = _read_run(self.folder(heading) / f"seed-{seed}.json")
        if not filed or filed[1].get("scoring") != SCORING:
            return None
        return (
            filed[1] if (filed[1]["fingerprint"], filed[1]["code"]) == (fingerprint, code) else None
        )

    def holds(self, results: Results) -> bool:
        """Whether every one of these runs is stored."""
        runs = results["runs"]
        return all(self.finished(results, r["seed"], r["fingerprint"], r["code"]) for r in runs)

    def add(self, heading: Heading, run: Run) -> None:
        """Files one seed's run."""
        record = json.loads(json.dumps({**run, "experiment": heading}))
        text = json.dumps(record | {"checksum": digest(record)})
        write_text(self.folder(heading) / f"seed-{run['seed']}.json", text + "\n")

    def write_summary(self, heading: Heading, runs: list[Run], coming: Collection[int] = ()) -> int:
        """Summarises these runs with all filed ones like them. Gives the number of seeds.

        The old runs of the seeds that are `coming` are left out without a word.
        """
        folder = self.folder(heading)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):  # or a slow process could write an older list last
            results = _gathered(folder, heading, runs, _filed_runs(folder), coming)
            write_text(folder / "results.json", json.dumps(results) + "\n")
            write_text(folder / "results.csv", _csv(results))
        return len(results["runs"])

    def results(self) -> list[Results]:
        """Every experiment with all its seeds: by stream, and test runs first."""
        found = filter(None, map(_read_experiment, sorted(self.root.glob("runs/*/*/"))))
        return sorted(found, key=lambda r: (r["stream"], r["protocol"]["split"], title(r)))


def _identity(method: MethodDescription | None) -> dict[str, Any] | None:
    if method is None:
        return None
    identity = {"name": method["name"], "options": method.get("changed", method["options"])}
    return identity | {"object": method["object"]} if "object" in method else identity


def _read_experiment(folder: Path) -> Results | None:
    filed = _filed_runs(folder)
    if summary := _read(folder / "results.json"):
        # It says which features and code were used last. A seed's heading has a checksum.
        runs = summary["runs"]
        copies = (own for own, run in filed if own and run in runs)
        return _gathered(folder, next(copies, summary), runs, filed)
    for heading, run in reversed(filed):
        if heading:
            return _gathered(folder, heading, [run], filed)
    return None


def _gathered(
    folder: Path,
    heading: Heading,
    runs: list[Run],
    filed: list[Filed],
    coming: Collection[int] = (),
) -> Results:
    """Seeds that were run on other features or other code are never averaged with these."""
    by_seed = {run["seed"]: run for run in runs}
    listed = {run["fingerprint"] for run in runs}
    others = []
    for own, run in filed:
        same_stream = run["fingerprint"] in listed or _same_data(heading, own, run)
        if same_stream and all(run.get(key) == runs[0].get(key) for key in ("code", "scoring")):
            if own or run["seed"] not in by_seed:  # only one with a checksum overrides
                by_seed[run["seed"]] = run
        elif run["seed"] not in coming:
            others.append(run["seed"])
    if others:
        note(
            f"{folder}: seed {first_names(sorted(others))} ran on other features or code, and is "
            "left out. Run it again to have it counted."
        )
    return summarised(heading, [by_seed[seed] for seed in sorted(by_seed)])


def _same_data(heading: Heading, own: Heading | None, run: Run) -> bool:
    if own:
        return all(own.get(key) == heading.get(key) for key in ("features", "label_maps", "names"))
    stream = {"recipe": heading["recipe"], "features": heading["features"], "seed": run["seed"]}
    return run["fingerprint"] == digest(stream | {"order_version": ORDER_VERSION})


def _filed_runs(folder: Path) -> list[Filed]:
    """Oldest first."""
    paths = sorted(folder.glob("seed-*.json"), key=lambda path: path.stat().st_mtime_ns)
    return [filed for path in paths if (filed := _read_run(path))]


def _read_run(path: Path) -> Filed | None:
    record = _read(path)
    return (record.pop("experiment", None), cast(Run, record)) if record else None


def _read(path: Path) -> Any:
    """A seed's file or a summary. None if it is absent or damaged, which spoils no other."""
    try:
        content = parsed_json(path.read_bytes())
        if content["format"] > FORMAT:
            raise StreamStoreError(f"{path} has a newer format. Upgrade stream-store.")
        if "checksum" in content:
            intact = content.pop("checksum") == digest(content)
        elif path.name == "results.json":
            _RESULTS.validate_python(content, strict=True, extra="forbid")
            known = _ALWAYS_SET <= content["protocol"].keys() <= DEFAULTS.keys()
            intact = bool(content["runs"]) and known
        else:
            intact = bool(_RUN.validate_python(content, strict=True, extra="forbid"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError):
        intact = False
    if not intact:
        note(f"{path} is damaged, and is left out.")
    return content if intact else None


def _csv(results: Results) -> str:
    scores, times = list(results["interval"]), list(results["mean"]["seconds"])
    rows: list[list[Any]] = [
        ["stream", "method", "seed", "fingerprint", *scores, *(f"seconds_{t}" for t in times)]
    ]
    for run in results["runs"]:
        figures = [*map(run.get, scores), *map(run["seconds"].get, times)]
        rows.append([results["stream"], title(results), run["seed"], run["fingerprint"], *figures])
    return csv_text(rows)
