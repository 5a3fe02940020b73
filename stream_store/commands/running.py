"""The command that trains and scores."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from stream_store._util.errors import StreamStoreError
from stream_store._util.progress import printable
from stream_store.api import Store
from stream_store.commands.common import Json, Root, figure, pairs, print_json, print_table
from stream_store.commands.seeds import Seeds, open_streams
from stream_store.commands.streaming import (
    Changes,
    Permutations,
    Rotations,
    StreamName,
    Tasks,
    counts,
    open_stream,
)
from stream_store.detectors import BUILT_IN as DETECTORS
from stream_store.learners import NAMES as LEARNERS

BatchSize = Annotated[int, typer.Option(metavar="N", min=1)]
Device = Annotated[str, typer.Option(metavar="NAME", help="For the networks: cpu, cuda or mps.")]
Folder = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where runs/ and statistics/ go. [default: the store]"),
]
DetectorOptions = Annotated[
    list[str] | None,
    typer.Option("--detector-option", "-D", metavar="KEY=VALUE", help="Such as statistic=energy."),
]
Dummy = Annotated[
    str | None,
    typer.Option(metavar="STREAM", help="What to tune on. [default: this one, under other seeds]"),
]
SHOWN = (
    "auc",
    "accuracy",
    "domain_accuracy",
    "forward_transfer",
    "forgetting",
    "f1",
    "delay",
    "false_alarms",
)


def run(
    name: StreamName,
    learner: Annotated[
        str, typer.Option(metavar="L", help=f"{', '.join(LEARNERS)} or module:Class.")
    ],
    detector: Annotated[
        str | None,
        typer.Option(metavar="D", help=f"{', '.join(DETECTORS)}, module:Class or a saved file."),
    ] = None,
    seeds: Seeds = None,
    learner_options: Annotated[
        list[str] | None,
        typer.Option("--learner-option", "-L", metavar="KEY=VALUE", help="Such as memory=200."),
    ] = None,
    detector_options: DetectorOptions = None,
    dummy: Dummy = None,
    batch_size: BatchSize = 64,
    whole_tasks: Annotated[
        bool, typer.Option("--whole-tasks", help="Hand over each task's rows in one call.")
    ] = False,
    checkpoints: Annotated[
        int, typer.Option(metavar="N", help="At most how often every task is tested.")
    ] = 50,
    split: Annotated[str, typer.Option(metavar="NAME", help="test or validation.")] = "test",
    device: Device = "cpu",
    permutations: Permutations = None,
    rotations: Rotations = None,
    tasks: Tasks = None,
    changes: Changes = None,
    folder: Folder = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Run finished seeds again.")] = False,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Train a learner on a stream, and score it."""
    from stream_store.evaluation import results
    from stream_store.evaluation.recordings import dummy_streams
    from stream_store.evaluation.sweep import evaluate

    store = Store(root)
    folder = work_folder(store, folder)
    summary = evaluate(
        open_streams(store, name, seeds, counts(permutations, rotations, tasks), changes),
        learner,
        detector,
        learner_options=options("--learner-option", learner_options),
        detector_options=options("--detector-option", detector_options),
        dummy=dummy_streams(open_stream(store, dummy, None, {}, None)) if dummy else None,
        batch_size=batch_size,
        whole_tasks=whole_tasks,
        checkpoints=checkpoints,
        split=split,
        device=device,
        folder=folder,
        fresh=fresh,
    )
    if as_json:
        print_json(summary)
    else:
        typer.echo(printable(f"{summary['stream']}: {results.title(summary)}"))
        _print_scores(summary)
    for features, notes in summary["caveats"].items():
        typer.echo(f"{features}: {', '.join(notes)}", err=True)
    place = results.experiment_folder(folder, summary)
    typer.echo(f"Wrote results.json and results.csv in {place}", err=True)


def _print_scores(summary: dict[str, Any]) -> None:
    mean, interval = summary["mean"], summary["interval"]
    shown = [key for key in SHOWN if mean.get(key) is not None]
    rows = [
        [run["seed"], *(figure(run[key]) for key in shown), f"{run['seconds']['learning']:.1f}"]
        for run in summary["runs"]
    ]
    if len(rows) > 1:
        means = (figure(mean[key], interval[key]) for key in shown)
        rows.append(["mean ± 95%", *means, f"{mean['seconds']['learning']:.1f}"])
    print_table(["seed", *(key.replace("_", " ") for key in shown), "seconds"], rows)
    if by_gap := mean.get("by_gap"):
        keys = ("f1", "recall", "delay", "false_alarms")
        typer.echo()
        print_table(
            ["gap", *(key.replace("_", " ") for key in keys)],
            ([gap, *(figure(scores[key]) for key in keys)] for gap, scores in by_gap.items()),
        )


def options(flag: str, given: list[str] | None) -> dict[str, Any]:
    return {key: _value(text) for key, text in pairs(flag, given, "momentum=0.5").items()}


def _value(text: str) -> Any:
    """A number, a flag or a list where it reads as one; otherwise the text."""
    words = {"true": True, "false": False, "none": None}
    for parse in (json.loads, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return words.get(text.lower(), text)


def work_folder(store: Store, given: Path | None) -> Path:
    if given:
        if given.is_file():
            raise StreamStoreError(f"--folder takes a folder, and {given} is a file.")
        return given
    if not isinstance(store.root, Path):
        raise StreamStoreError(f"{store.root} is only read. Give --folder DIR for the results.")
    return store.root
