"""Defines the job that an engine is given, and the interface of an engine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import Notice
from stream_store.prepare.encoders.base import EncoderSettings, Target
from stream_store.prepare.encoders.interface import Advance, DeviceFull, Encoder
from stream_store.prepare.encoders.self_check import (
    ROUNDING,
    SelfCheck,
    difference,
    self_check_items,
)
from stream_store.prepare.engines.throughput import DeviceUsage
from stream_store.prepare.opening import DatasetRequest
from stream_store.prepare.parallel.pool import MAX_DEFAULT_WORKERS, WorkerPool
from stream_store.prepare.settings import Execution
from stream_store.prepare.shard_plan import ShardGroup, ShardPlan
from stream_store.prepare.sources.base import Content, Rows
from stream_store.prepare.sources.items import MediaFile
from stream_store.store.layout import network_path

CPU_WORKER_FACTOR = 2  # On the CPU, the self-check's estimate of workers is multiplied by this.


@dataclass(frozen=True)
class ExtractionJob:
    """Everything that a process needs in order to load the encoder and read the dataset."""

    name: str
    request: DatasetRequest
    content: Content
    settings: EncoderSettings
    execution: Execution

    def encoder(self, device: str) -> Encoder:
        """Loads the encoder in this process."""
        self.request.add_module_folders()
        network = network_path(self.request.root, self.name)
        return self.settings.load(Target(self.content, device, self.execution.compile, network))

    def load_checked_encoder(self, device: str, items: Sequence[Any]) -> tuple[Encoder, SelfCheck]:
        """Loads the encoder and runs its self-check on some items.

        On CUDA, the precision `auto` is float16 if that gives the features of float32 to within
        rounding. The self-check's metadata says which precision was chosen.
        """
        if not (device.startswith("cuda") and self.settings.has_auto_precision()):
            encoder = self.encoder(device)
            return encoder, SelfCheck.of(encoder, self.settings.title(), items)
        float32_job = self.with_precision("float32")
        uncompiled = self.execution.model_copy(update={"compile": False})
        reference_job = replace(float32_job, execution=uncompiled)
        # Only the features are kept, so that two copies are never on the device together.
        reference = reference_job.load_checked_encoder(device, items)[1]
        try:
            encoder, self_check = self.with_precision("float16").load_checked_encoder(device, items)
            if difference(reference.features, self_check.features) <= ROUNDING["float16"]:
                return encoder, self_check
            del encoder
        except DeviceFull:
            raise
        except StreamStoreError:
            pass  # The model fails its self-check only in float16.
        encoder, self_check = float32_job.load_checked_encoder(device, items)
        summary = f"{self_check.name} gives other features in float16, so it runs in float32."
        notices = [*self_check.notices, Notice("float16-unusable", summary)]
        return encoder, replace(self_check, notices=notices)

    def with_precision(self, precision: str | None) -> Self:
        """Returns this job with the precision `auto` replaced by the given one."""
        if not self.settings.has_auto_precision():
            return self
        return replace(self, settings=self.settings.model_copy(update={"precision": precision}))

    def worker_pool(
        self, encoder: Encoder, self_check: SelfCheck, device: str, cores: int
    ) -> WorkerPool:
        """Returns the workers for one copy of the encoder, which may use `cores` cores."""
        if encoder.prepare is list:  # There is nothing to prepare.
            return WorkerPool(0)
        needed = cores - 1  # One core drives the GPU.
        if device == "cpu":
            needed = min(math.ceil(CPU_WORKER_FACTOR * self_check.prepare_ratio), cores)
        default = min(max(needed, 1), MAX_DEFAULT_WORKERS)
        # A tokenizer is not thread-safe.
        return WorkerPool(self.execution.workers, default, thread_safe=self.content != "texts")


def load_self_check_items(rows: Rows) -> list[Any]:
    """Returns the first few items, because some sources can only be read forwards."""
    items = self_check_items(rows.load(int(row)) for row in rows.ids)
    return [item.portable() if isinstance(item, MediaFile) else item for item in items]


class Engine(Protocol):
    """Runs an encoder over shards."""

    def run_self_check(self, rows: Rows) -> SelfCheck:
        """Checks the encoder on a few rows, on the device where it will run. Raises if it fails."""

    def start(self, groups: int) -> str:
        """Prepares to encode that many groups of shards. Returns a description of the devices."""

    def run(self, plan: ShardPlan, groups: list[ShardGroup], advance: Advance) -> list[DeviceUsage]:
        """Makes the groups' shards, and calls `advance` with each number of rows encoded."""

    def close(self) -> None:
        """Stops everything that the engine started."""
