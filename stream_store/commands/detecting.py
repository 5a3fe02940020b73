"""Commands that record a dummy learner's statistics, and train and compare detectors on them."""

from pathlib import Path
from typing import Annotated

import typer

from stream_store._util.errors import StreamStoreError
from stream_store.api import Store
from stream_store.commands.common import Json, Root, figure, print_json, print_table
from stream_store.commands.running import (
    BatchSize,
    DetectorOptions,
    Device,
    Dummy,
    Folder,
    options,
    work_folder,
)
from stream_store.commands.seeds import Seeds, open_streams
from stream_store.commands.streaming import (
    Changes,
    Permutations,
    Rotations,
    StreamName,
    Tasks,
    check_replaceable,
    counts,
    open_stream,
)
from stream_store.detectors import meta_statistics


def record(
    name: StreamName,
    seeds: Seeds = None,
    statistics: Annotated[
        str | None, typer.Option(metavar="A,B", help="Such as loss,gradient-norm. [default: all]")
    ] = None,
    batch_size: BatchSize = 64,
    device: Device = "cpu",
    permutations: Permutations = None,
    rotations: Rotations = None,
    tasks: Tasks = None,
    changes: Changes = None,
    folder: Folder = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Train the dummy learner and store its statistics."""
    from stream_store.evaluation import recordings

    store, rows = Store(root), []
    folder = work_folder(store, folder)
    names = statistics.lower().replace(",", " ").split() if statistics else meta_statistics.NAMES
    for stream in open_streams(store, name, seeds, counts(permutations, rotations, tasks), changes):
        made = recordings.record(stream, names, batch_size=batch_size, device=device, folder=folder)
        path = recordings.recording_path(folder, stream, batch_size)
        rows.append(
            {"seed": stream.seed, "batches": len(made), "boundaries": len(made.boundaries)}
            | {"file": str(path)}
        )
    if as_json:
        print_json(rows)
    else:
        print_table(list(rows[0]), (row.values() for row in rows))


def train_detector(
    name: StreamName,
    detector: Annotated[str, typer.Option(metavar="D", help="A built-in detector.")],
    output: Annotated[Path, typer.Option(metavar="FILE.safetensors")],
    seeds: Annotated[
        str | None, typer.Option(metavar="0-4", help="[default: the dummy seeds that `run` uses]")
    ] = None,
    detector_options: DetectorOptions = None,
    batch_size: BatchSize = 64,
    device: Device = "cpu",
    permutations: Permutations = None,
    rotations: Rotations = None,
    tasks: Tasks = None,
    changes: Changes = None,
    folder: Folder = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Train a detector on a dummy stream, and save it for `run --detector FILE`."""
    from stream_store.detectors import BUILT_IN
    from stream_store.evaluation import recordings
    from stream_store.evaluation.heuristics import replayed_f1
    from stream_store.evaluation.specs import DetectorSpec

    check_replaceable(output, output.suffix == ".safetensors", "a .safetensors file")
    spec = DetectorSpec(detector, options("--detector-option", detector_options))
    if spec.name not in BUILT_IN:
        raise StreamStoreError("only built-in detectors are saved. `run` trains your own itself.")
    store, made = Store(root), spec.make()
    streams = open_streams(store, name, seeds, counts(permutations, rotations, tasks), changes)
    streams = streams if seeds else recordings.dummy_streams(streams[0])
    recorded = recordings.record_each(
        streams, made.statistics, batch_size, device, work_folder(store, folder)
    )
    if not made.ready:
        made.fit(recorded)
    made.save(output)
    f1 = replayed_f1(made, recorded)
    if as_json:
        print_json({"output": str(output), "threshold": made.threshold, "dummy_f1": f1})
    else:
        typer.echo(f"{output}: threshold {made.threshold:.4g}, F1 {figure(f1)} on its own training")


def protocols(
    name: StreamName,
    seeds: Seeds = None,
    dummy: Dummy = None,
    batch_size: BatchSize = 64,
    device: Device = "cpu",
    permutations: Permutations = None,
    rotations: Rotations = None,
    tasks: Tasks = None,
    changes: Changes = None,
    folder: Folder = None,
    root: Root = None,
    as_json: Json = False,
) -> None:
    """Compare the Stream paper's 63 heuristic detectors on stored statistics."""
    from stream_store.evaluation import recordings
    from stream_store.evaluation.heuristics import compare

    store = Store(root)
    streams = open_streams(store, name, seeds, counts(permutations, rotations, tasks), changes)
    dummies = recordings.dummy_streams(
        open_stream(store, dummy, None, {}, None) if dummy else streams[0]
    )
    recordings.check_apart(streams, [dummy.fingerprint for dummy in dummies])
    if len(streams[0]._finite("recording")) < 2:
        raise StreamStoreError(f"{name} has one task, so there is no boundary to find.")
    settings = meta_statistics.NAMES, batch_size, device, work_folder(store, folder)
    rows = compare(*(recordings.record_each(each, *settings) for each in (dummies, streams)))
    if as_json:
        print_json(rows)
        return
    print_table(
        ("detector", "statistic", "aggregate", "f1", "dummy f1", "vmr"),
        (
            [row["detector"], row["statistic"], row["aggregate"] or "-"]
            + [figure(row[key]) for key in ("f1", "dummy_f1", "vmr")]
            for row in rows
        ),
    )
