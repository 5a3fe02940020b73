"""Records the statistics on which detectors are tuned.

As in the Stream paper, they come from a "dummy" learner, which is `sgd`, on "dummy" streams, whose
tasks differ from those that are scored. One recording serves any number of detectors.

The dummy streams have the seeds 1,000,000 to 1,000,002, and the chosen threshold is the one with
the best F1 on them. Tuning on the same stream and seed that are scored is refused. By default the
dummy has the same training rows, with other transforms or another order of tasks. With a
`class_order`, a `domain_order` or a time order, it has exactly the same tasks. The results then
have `tuned_on_same_tasks`, and the table says so. For a saved detector, this is detected only if it
was trained on the same recipe with the default seeds.

A saved detector has a checksum and contains no pickle. `detectors.load` reads it. `metasup` on a
statistic with one value for each layer can move between streams of one kind, vectors or maps.
`mean-shift` has a fixed threshold of 6, which a small shift between short tasks may not reach.

The `protocols` command gives each detector's F1 and its VMR. That is the variance divided by the
mean of the recordings' own best thresholds, so a low VMR means that a threshold transfers well.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import TypedDict

from stream_store import learners
from stream_store._util import tensor_files
from stream_store._util.errors import CorruptStoreError, StreamStoreError
from stream_store._util.files import check_writable, file_name
from stream_store._util.messages import warn
from stream_store._util.progress import progress
from stream_store.detectors import meta_statistics
from stream_store.detectors.recording import Recording
from stream_store.evaluation.options import RunOptions
from stream_store.evaluation.sparse_labels import with_dense_labels
from stream_store.streams.boundaries import Boundaries
from stream_store.streams.stream import Stream, require_finite

KIND = "recording of statistics"
DUMMY_SEEDS = (1_000_000, 1_000_001, 1_000_002)


class _RecordingHeader(TypedDict):
    fingerprint: str
    names: list[str]
    changes: tuple[list[int], list[str]]  # The boundaries, and the kind of gap at each.


class _Recorder:
    """Has a detector's interface, but only stores the statistics that it receives."""

    def __init__(self, names: tuple[str, ...], batches: int) -> None:
        self.statistics = names
        self.arrays: tensor_files.Arrays = {}
        self._batches, self._count = batches, 0

    def update(self, statistics: Any) -> bool:
        for name, value in statistics.items():
            if not self._count:
                self.arrays[name] = np.empty((self._batches, *np.shape(value)), np.float32)
            self.arrays[name][self._count] = value
        self._count += 1
        return False


def record(
    stream: Stream,
    statistics: str | Iterable[str] = meta_statistics.NAMES,
    *,
    batch_size: int = RunOptions.batch_size,
    device: str = RunOptions.device,
    folder: str | os.PathLike[str] | None = None,
) -> Recording:
    """Trains `sgd` on a stream, and returns each batch's statistics with the true boundaries.

    Args:
        stream: A stream that ends.
        statistics: One name or several, such as "loss". By default, all of the Stream paper's.
        batch_size: The number of rows in a batch.
        device: The device of the network: cpu, cuda or mps.
        folder: A store in which to keep them, so that the next call need not train.
    """
    names = needed = meta_statistics.check_statistic_names(statistics)
    if not names:
        raise StreamStoreError("name at least one statistic.")
    require_finite(stream, "recording")
    path = None if folder is None else recording_path(Path(folder), stream, batch_size)
    if path and path.is_file():
        try:
            header, _ = tensor_files.read(path, KIND, _RecordingHeader, ())
            if set(names) <= set(header["names"]):
                _, arrays = tensor_files.read(path, KIND, _RecordingHeader, names)
                boundaries, gaps = header["changes"]
                return Recording(arrays, boundaries, gaps, stream.fingerprint)
            known = [name for name in header["names"] if name in meta_statistics.KNOWN]
            needed = tuple(dict.fromkeys([*known, *names]))
        except CorruptStoreError as error:
            warn("damaged-file", str(error), "It is recorded again.")
    if path:
        check_writable(path.parent, "Give --folder DIR for the statistics.")

    stream = with_dense_labels(stream)
    changes = Boundaries.of(stream, stream.batches(batch_size))
    recorder = _Recorder(needed, changes.ends[-1])
    dummy = learners.SGD(
        shape=stream.shape,
        num_classes=stream.num_classes,
        seed=stream.seed,
        device=device,
        network="resmlp",
    )
    dummy.watch(recorder)
    title = f"recording {stream.name}, seed {stream.seed}"
    with progress(title, changes.ends[-1], "batch") as advance:
        for x, y in stream.batches(batch_size):
            dummy.learn(x, y)
            advance(1)
    if path:
        header = {"fingerprint": stream.fingerprint, "names": needed}
        header["changes"] = [changes.starts, changes.gaps]
        tensor_files.write(path, KIND, header, recorder.arrays)
    arrays = {name: recorder.arrays[name] for name in names}
    return Recording(arrays, changes.starts, changes.gaps, stream.fingerprint)


def record_each(
    streams: list[Stream], names: Iterable[str], batch_size: int, device: str, folder: Any
) -> list[Recording]:
    """Calls `record` for each of several streams."""
    return [record(s, names, batch_size=batch_size, device=device, folder=folder) for s in streams]


def recording_path(folder: Path, stream: Stream, batch_size: int) -> Path:
    """Returns the file in which a store keeps a stream's statistics."""
    name = f"seed-{stream.seed}-batch-{batch_size}-{stream.fingerprint[:16]}.safetensors"
    return folder / "statistics" / file_name(stream.name) / name


def dummy_streams(stream: Stream) -> list[Stream]:
    """Returns the stream's recipe under seeds that no run is likely to use."""
    require_finite(stream, "a dummy stream")
    recipe = stream.recipe
    if len(stream) == 1 and stream.ordered:
        raise StreamStoreError(
            f"stream {stream.name!r} has one period, so it has no boundary to tune a detector on. "
            "Set `experiences`, name a dummy stream, or give the detector a threshold."
        )
    if len(stream) == 1:  # A single task has no boundary to tune on.
        longer = {"permutations": 10, "rotations": 0, "tasks": None}
        recipe = recipe.parse(recipe.as_json() | longer, f"stream {stream.name!r}")
    sets, concepts = stream.feature_sets, stream.concepts
    return [Stream(stream.name, recipe, seed, sets, concepts) for seed in DUMMY_SEEDS]


def same_tasks(stream: Stream, other: Stream) -> bool:
    """Returns whether two streams have the same tasks in the same order."""
    # Test rows are compared if there are any, because validation changes the training rows.
    return len(stream) == len(other) and all(
        a.test == b.test if len(a.test) else a.train == b.train
        for a, b in zip(stream, other, strict=True)
    )


def check_not_tuned_on(streams: list[Stream], tuned_on: Collection[str]) -> None:
    """Refuses to score a detector on a stream whose fingerprint is among `tuned_on`."""
    for stream in streams:
        if stream.fingerprint in tuned_on:
            raise StreamStoreError(
                f"the detector is tuned on the same stream that scores it (seed "
                f"{stream.seed}). Give the two different seeds."
            )
