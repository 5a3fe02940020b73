"""Commands that record a dummy learner's statistics, and train and compare detectors on them."""

from pathlib import Path
from typing import Annotated

import typer

from stream_store.commands import flags
from stream_store.commands.printing import format_score, print_json, print_table
from stream_store.evaluation.options import RunOptions


def record(
    name: flags.StreamName,
    *,
    seeds: flags.Seeds = None,
    statistics: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="The statistics to store, such as loss,gradient-norm. [default: all]",
        ),
    ] = None,
    batch_size: flags.BatchSize = RunOptions.batch_size,
    device: flags.Device = RunOptions.device,
    stream_flags: flags.StreamFlags,
    folder: flags.Folder = None,
    as_json: flags.Json = False,
) -> None:
    """Train the dummy learner and store its statistics."""
    from stream_store.detectors.meta_statistics import NAMES
    from stream_store.evaluation import recordings

    folder, rows = stream_flags.work_folder(folder), []
    names = statistics.lower().replace(",", " ").split() if statistics else NAMES
    for stream in stream_flags.streams(name, seeds):
        made = recordings.record(stream, names, batch_size=batch_size, device=device, folder=folder)
        path = recordings.recording_path(folder, stream, batch_size)
        counts = {"batches": len(made), "boundaries": len(made.boundaries)}
        rows.append({"seed": stream.seed, **counts, "file": str(path)})
    if as_json:
        print_json(rows)
    else:
        print_table(list(rows[0]), (row.values() for row in rows))


def train_detector(
    name: flags.StreamName,
    *,
    detector: Annotated[str, typer.Option(metavar="D", help="A built-in detector.")],
    output: Annotated[Path, typer.Option(metavar="FILE.safetensors")],
    seeds: Annotated[
        str | None,
        typer.Option(
            metavar="0-4",
            help="The seeds to train on. [default: those on which `run` tunes detectors]",
        ),
    ] = None,
    detector_options: flags.DetectorOptions = None,
    batch_size: flags.BatchSize = RunOptions.batch_size,
    device: flags.Device = RunOptions.device,
    stream_flags: flags.StreamFlags,
    folder: flags.Folder = None,
    as_json: flags.Json = False,
) -> None:
    """Train a detector on a dummy stream, and save it for `run --detector FILE`."""
    from stream_store.evaluation import recordings
    from stream_store.experiments import detector_tuning

    flags.check_replaceable(output, output.suffix == ".safetensors", "a .safetensors file")
    options = flags.parse_typed_pairs("--detector-option", detector_options)
    streams = (
        stream_flags.streams(name, seeds)
        if seeds
        else recordings.dummy_streams(stream_flags.stream(name))
    )
    found = detector_tuning.train_detector(
        streams, detector, options, output, batch_size, device, stream_flags.work_folder(folder)
    )
    if as_json:
        print_json(found)
    else:
        f1 = format_score(found["dummy_f1"])
        typer.echo(f"{output}: threshold {found['threshold']:.4g}, F1 {f1} on its own training")


def protocols(
    name: flags.StreamName,
    *,
    seeds: flags.Seeds = None,
    dummy: flags.Dummy = None,
    batch_size: flags.BatchSize = RunOptions.batch_size,
    device: flags.Device = RunOptions.device,
    stream_flags: flags.StreamFlags,
    folder: flags.Folder = None,
    as_json: flags.Json = False,
) -> None:
    """Compare the Stream paper's 63 heuristic detectors on stored statistics."""
    from stream_store.experiments.detector_tuning import compare_heuristics

    streams = stream_flags.streams(name, seeds)
    tuned_on = flags.StreamFlags(root=stream_flags.root).stream(dummy) if dummy else streams[0]
    rows = compare_heuristics(
        streams, tuned_on, batch_size, device, stream_flags.work_folder(folder)
    )
    if as_json:
        print_json(rows)
        return
    print_table(
        ("detector", "statistic", "aggregate", "f1", "dummy f1", "vmr"),
        (
            [row["detector"], row["statistic"], row["aggregate"] or "-"]
            + [format_score(row[key]) for key in ("f1", "dummy_f1", "vmr")]
            for row in rows
        ),
    )
