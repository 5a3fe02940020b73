"""Makes shards in this process, on every GPU that the machine has."""

from concurrent.futures import ThreadPoolExecutor, as_completed

from stream_store._util.devices import usable_cores
from stream_store._util.messages import warn
from stream_store.prepare.encoders.interface import Advance, DeviceFull, Encoder
from stream_store.prepare.encoders.self_check import SelfCheck
from stream_store.prepare.engines.base import ExtractionJob, items_to_try
from stream_store.prepare.engines.device_loop import DeviceLoop, GroupQueue
from stream_store.prepare.engines.throughput import DeviceUsage
from stream_store.prepare.shard_plan import ShardGroup, ShardPlan
from stream_store.prepare.sources.base import Rows


class LocalEngine:
    """An `Engine` with a thread for each device. A GPU that has no room is left out."""

    _trial: SelfCheck

    def __init__(self, job: ExtractionJob) -> None:
        self._job = job
        self._unused_devices = job.settings.devices(job.execution.device)[:]
        self._copies: list[tuple[str, Encoder]] = []

    def try_out(self, rows: Rows) -> SelfCheck:
        items = items_to_try(rows)
        while not self._copies:
            device = self._unused_devices.pop(0)
            try:
                encoder, self._trial = self._job.checked_encoder(device, items)
            except DeviceFull:
                if not self._unused_devices:
                    raise
                self._note_full(device)
                continue
            self._job = self._job.at_precision(self._trial.metadata.get("precision"))
            if self._job.settings.code():
                # The user's class is made again, in case it draws new weights each time.
                del encoder
                encoder = self._another_copy(device)
            self._copies.append((device, encoder))
        return self._trial

    def start(self, groups: int) -> str:
        while self._unused_devices and len(self._copies) < groups:
            device = self._unused_devices.pop(0)
            try:
                self._copies.append((device, self._another_copy(device)))
            except DeviceFull:
                self._note_full(device)
        return ", ".join(device for device, _ in self._copies)

    def run(self, work: ShardPlan, groups: list[ShardGroup], advance: Advance) -> list[DeviceUsage]:
        queue = GroupQueue(work, groups, in_order=self._job.content == "texts")
        rows = sum(map(work.count, groups))
        cores = usable_cores() // len(self._copies)

        def run_on(device: str, encoder: Encoder) -> DeviceUsage:
            with self._job.worker_pool(encoder, self._trial, device, cores) as pool:
                return DeviceLoop(encoder, pool, rows).run(queue, advance)

        with ThreadPoolExecutor(len(self._copies)) as threads:
            try:
                futures = [threads.submit(run_on, *copy) for copy in self._copies]
                return [future.result() for future in as_completed(futures)]
            finally:
                queue.stopped.set()

    def close(self) -> None:
        self._copies.clear()

    def _another_copy(self, device: str) -> Encoder:
        encoder = self._job.encoder(device)
        self._trial.check_copy(encoder)
        return encoder

    def _note_full(self, device: str) -> None:
        warn(
            "device-full",
            f"{self._job.name}: {device} has too little free memory, so it is not used.",
        )
