"""Trains the dummy learner once and keeps its statistics, for any number of detectors."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from stream_store import learners
from stream_store._util import tensor_files
from stream_store._util.errors import StreamStoreError
from stream_store._util.files import file_name
from stream_store._util.progress import progress
from stream_store.detectors import meta_statistics
from stream_store.detectors.recording import Recording
from stream_store.evaluation.truth import Changes
from stream_store.streams.stream import Stream

KIND = "recording of statistics"
DUMMY_SEEDS = (1_000_000, 1_000_001, 1_000_002)


class _Recorder:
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
    batch_size: int = 64,
    device: str = "cpu",
    folder: str | os.PathLike[str] | None = None,
) -> Recording:
    """The statistics of `sgd` on the stream's training rows. `folder` keeps them for next time."""
    names = needed = meta_statistics.checked_names(statistics)
    if not names:
        raise StreamStoreError("name at least one statistic.")
    stream._finite("recording")
    path = None if folder is None else recording_path(Path(folder), stream, batch_size)
    if path and path.is_file():
        facts, _ = tensor_files.read(path, KIND, dict, ())
        if set(names) <= set(facts["names"]):
            boundaries, gaps = facts["changes"]
            arrays = tensor_files.read(path, KIND, dict, names)[1]
            return Recording(arrays, boundaries, gaps, stream.fingerprint)
        needed = tuple(dict.fromkeys([*facts["names"], *names]))

    changes = Changes.of(stream, batch_size)
    kind = learners.REGISTRY.load("sgd")
    dummy = kind(
        shape=stream.shape, num_classes=stream.num_classes, seed=stream.seed, device=device
    )
    dummy.watch(recorder := _Recorder(needed, changes.ends[-1]))
    with progress(f"recording {stream.name}, seed {stream.seed}", changes.ends[-1], "batch") as on:
        for x, y in stream.batches(batch_size):
            dummy.learn(x, y)
            on(1)
    if path:
        facts = {"fingerprint": stream.fingerprint, "names": needed}
        facts["changes"] = [changes.boundaries, changes.gaps]
        tensor_files.write(path, KIND, facts, recorder.arrays)
    arrays = {name: recorder.arrays[name] for name in names}
    return Recording(arrays, changes.boundaries, changes.gaps, stream.fingerprint)


def record_each(
    streams: list[Stream], names: Iterable[str], batch_size: int, device: str, folder: Any
) -> list[Recording]:
    return [record(s, names, batch_size=batch_size, device=device, folder=folder) for s in streams]


def recording_path(folder: Path, stream: Stream, batch_size: int) -> Path:
    name = f"seed-{stream.seed}-batch-{batch_size}-{stream.fingerprint[:16]}.safetensors"
    return folder / "statistics" / file_name(stream.name) / name


def dummy_streams(stream: Stream) -> list[Stream]:
    """The same recipe under seeds that no run is likely to have, so with other transforms."""
    single = len(stream._finite("a dummy stream")) == 1
    changes = {"permutations": 10, "rotations": 0, "tasks": None} if single else {}
    return [stream._varied(seed, **changes) for seed in DUMMY_SEEDS]


def check_apart(streams: list[Stream], tuned_on: Collection[str]) -> None:
    for stream in streams:
        if stream.fingerprint in tuned_on:
            raise StreamStoreError(
                f"the detector is tuned on the very stream that scores it (seed "
                f"{stream.seed}). Give the two different seeds."
            )
