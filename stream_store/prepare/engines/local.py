"""Makes shards in this process, on every GPU that the machine has."""

import queue
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from stream_store._util.devices import usable_cores
from stream_store.prepare.encoders.trial import Trial
from stream_store.prepare.engines.base import Advance, Job, items_to_try
from stream_store.prepare.engines.worker import SHARDS_IN_FLIGHT, Worker
from stream_store.prepare.sources.base import Rows
from stream_store.prepare.work import Piece, Work


class LocalEngine:
    """An `Engine` with a worker for each device."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._workers: list[Worker] = []

    def try_out(self, rows: Rows) -> Trial:
        job = self._job
        devices = job.settings.devices(job.execution.device)
        threads = max(usable_cores() // len(devices), 1)
        tried = [job.encoder(devices[0])]
        trial = Trial.of(tried[0], job.settings.title(), items_to_try(rows))
        if job.settings.code():
            tried.clear()  # the user's class is made again, in case it draws new weights each time
        for device in devices[len(tried) :]:
            tried.append(job.encoder(device))
            trial.check_copy(tried[-1])
        self._workers = [Worker(encoder, threads) for encoder in tried]
        return trial

    def run(self, work: Work, pieces: list[Piece], advance: Advance) -> None:
        free: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers * SHARDS_IN_FLIGHT:
            free.put(worker)

        def make(piece: Piece, items: list[Any]) -> None:
            worker = free.get()
            try:
                worker.make(work, piece, items, advance)
            finally:
                free.put(worker)

        slots = free.qsize()
        running: set[Future[None]] = set()
        with ThreadPoolExecutor(slots) as pool:
            try:
                for piece in pieces:
                    items = work.items(piece)
                    running = _at_most(running, slots - 1)  # which is what bounds memory
                    running.add(pool.submit(make, piece, items))
                _at_most(running, 0)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()


def _at_most(running: set[Future[None]], count: int) -> set[Future[None]]:
    while len(running) > count:
        done, running = wait(running, return_when=FIRST_COMPLETED)
        for future in done:
            future.result()
    return running
