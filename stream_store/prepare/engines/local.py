"""Makes shards in this process, on every GPU that the machine has."""

from concurrent.futures import ThreadPoolExecutor, as_completed

from stream_store._util.devices import usable_cores
from stream_store._util.messages import warn
from stream_store.prepare.encoders.interface import Advance, DeviceFull, Encoder
from stream_store.prepare.encoders.self_check import SelfCheck
from stream_store.prepare.engines.base import ExtractionJob, load_self_check_items
from stream_store.prepare.engines.device_loop import DeviceLoop, GroupQueue
from stream_store.prepare.engines.throughput import DeviceUsage
from stream_store.prepare.shard_plan import ShardGroup, ShardPlan
from stream_store.prepare.sources.base import Rows


class LocalEngine:
    """An `Engine` with a thread for each device. A GPU without enough memory is not used."""

    _self_check: SelfCheck

    def __init__(self, job: ExtractionJob) -> None:
        self._job = job
        self._unused_devices = list(job.settings.devices(job.execution.device))
        self._encoders: list[tuple[str, Encoder]] = []

    def run_self_check(self, rows: Rows) -> SelfCheck:
        items = load_self_check_items(rows)
        while not self._encoders:
            device = self._unused_devices.pop(0)
            try:
                encoder, self._self_check = self._job.load_checked_encoder(device, items)
            except DeviceFull:
                if not self._unused_devices:
                    raise
                self._warn_device_full(device)
                continue
            self._job = self._job.with_precision(self._self_check.metadata.get("precision"))
            if self._job.settings.code():
                # A second instance shows whether the user's class draws new weights each time.
                del encoder
                encoder = self._load_encoder_copy(device)
            self._encoders.append((device, encoder))
        return self._self_check

    def start(self, groups: int) -> str:
        while self._unused_devices and len(self._encoders) < groups:
            device = self._unused_devices.pop(0)
            try:
                self._encoders.append((device, self._load_encoder_copy(device)))
            except DeviceFull:
                self._warn_device_full(device)
        return ", ".join(device for device, _ in self._encoders)

    def run(self, plan: ShardPlan, groups: list[ShardGroup], advance: Advance) -> list[DeviceUsage]:
        queue = GroupQueue(plan, groups, in_order=self._job.content == "texts")
        rows = sum(map(plan.count, groups))
        cores = usable_cores() // len(self._encoders)

        def run_on(device: str, encoder: Encoder) -> DeviceUsage:
            with self._job.worker_pool(encoder, self._self_check, device, cores) as pool:
                return DeviceLoop(encoder, pool, rows).run(queue, advance)

        with ThreadPoolExecutor(len(self._encoders)) as threads:
            try:
                futures = [threads.submit(run_on, *pair) for pair in self._encoders]
                return [future.result() for future in as_completed(futures)]
            finally:
                queue.stopped.set()

    def close(self) -> None:
        self._encoders.clear()

    def _load_encoder_copy(self, device: str) -> Encoder:
        encoder = self._job.encoder(device)
        self._self_check.check_copy(encoder)
        return encoder

    def _warn_device_full(self, device: str) -> None:
        summary = f"{self._job.name}: {device} has too little free memory, so it is not used."
        warn("device-full", summary)
