"""Measures the loader behind a server on loopback, on random features.

    pip install mosaicml-streaming   # optional; or name another environment's with --peer-python
    python benchmarks/network.py [--rows 1000000]

It exits with 1 if a target is missed.
"""

import contextlib
import functools
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from generated_features import add_noise
from harness import Parser, in_new_process

from stream_store import Store

# Internal: the plain download must use as many threads as the loader does.
from stream_store.store.row_buffer import LOADER_THREADS

DELAY = 0.03  # The server adds this many seconds to each request.
# Each link has a rate in bytes a second, where 0 means no limit, and a number of rounds.
LINKS = {"1 Gbit/s": (125e6, 1), "No limit": (0, 5)}

# Each timed program takes a URL, a folder to fetch into and a count. Imports are not timed.
OURS = """
import sys, time, aiohttp, filelock, tenacity
from stream_store import Store
started = time.perf_counter()
stream = Store(sys.argv[1], cache=sys.argv[2]).stream(["wide"], permutations=0, rotations=0)
assert sum(len(y) for _, y in stream[0].train.batches(64)) == int(sys.argv[3])
print(time.perf_counter() - started)
"""
DOWNLOAD = f"""
import pathlib, sys, time, urllib.request
from concurrent.futures import ThreadPoolExecutor
def fetch(shard):
    url = f"{{sys.argv[1]}}/features/wide.zarr/train/x/c.{{shard}}.0"
    with urllib.request.urlopen(url) as reply:
        pathlib.Path(sys.argv[2], str(shard)).write_bytes(reply.read())
started = time.perf_counter()
with ThreadPoolExecutor({LOADER_THREADS}) as pool:
    list(pool.map(fetch, range(int(sys.argv[3]))))
print(time.perf_counter() - started)
"""
MOSAIC_WRITE = """
import sys, numpy as np
from streaming import MDSWriter
x = np.random.default_rng(0).random(768, np.float32)
with MDSWriter(out=sys.argv[1], columns={"x": "ndarray:float32:768", "y": "int"}) as out:
    for number in range(int(sys.argv[2])):
        out.write({"x": x, "y": number % 10})
"""
MOSAIC_READ = """
import sys, time, urllib.request
from streaming import StreamingDataset
from streaming.base.storage.download import CloudDownloader, DOWNLOADER_MAPPINGS
from torch.utils.data import DataLoader
class Http(CloudDownloader):  # The library has no HTTP downloader.
    _client_identifier = staticmethod(lambda: "http")
    def clean_up(self): pass
    def _download_file_impl(self, remote, local, timeout):
        with urllib.request.urlopen(remote) as reply, open(local + ".tmp", "wb") as file:
            file.write(reply.read())
        __import__("os").rename(local + ".tmp", local)
DOWNLOADER_MAPPINGS["http"] = Http
started = time.perf_counter()
rows = StreamingDataset(remote=sys.argv[1], local=sys.argv[2], shuffle=True, batch_size=64)
assert sum(len(batch["y"]) for batch in DataLoader(rows, 64)) == int(sys.argv[3])
print(time.perf_counter() - started)
"""


class SlowFileHandler(SimpleHTTPRequestHandler):
    """Serves files with a delay and at a limited rate, and counts the bytes that it sends."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def send_head(self):
        time.sleep(DELAY)
        return super().send_head()

    def copyfile(self, source, _):
        server, size = self.server, os.fstat(source.fileno()).st_size
        with server.sent.get_lock():
            server.sent.value += size
            if server.rate.value:  # The replies queue for one link.
                server.free_at = max(server.free_at, time.monotonic()) + size / server.rate.value
            wait = server.free_at - time.monotonic()
        time.sleep(max(wait, 0))
        self.connection.sendfile(source)


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    free_at = 0.0


@contextlib.contextmanager
def serving(folder):
    """Serves a folder on loopback from another process, and yields the server."""
    with Server(("127.0.0.1", 0), functools.partial(SlowFileHandler, directory=folder)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.sent, server.rate = multiprocessing.Value("q"), multiprocessing.Value("d")
        process = multiprocessing.get_context("fork").Process(
            target=server.serve_forever, daemon=True
        )
        process.start()
        try:
            yield server
        finally:
            process.terminate()
            process.join()


def measure_traffic(bench, server, store, scratch):
    title = "One pass over 192-D rows, with a cache of half the set"
    bench.header(title, "Bytes fetched ÷ the set's size", name="traffic")
    rows = bench.arguments.rows
    size = rows * 192 * 4
    add_noise(store, "mixed", rows, 192)
    add_noise(store, "sorted", rows, 192, sorted_by_class=True)
    whole, classes = {"permutations": 1, "rotations": 0}, {"group_by": "class", "experiences": 10}
    ratios = []
    for title, name, options in (
        ("Shuffled", "mixed", whole),
        ("Shuffled, without a fifth for `validation`", "mixed", whole | {"validation": 0.2}),
        ("Ten tasks of one class, stored class by class", "sorted", classes),
        ("Ten tasks of one class, with every class in every shard", "mixed", classes),
    ):
        remote = Store(f"{server.url}/data", cache=scratch, cache_bytes=size // 2)
        server.sent.value = 0
        for _ in remote.stream([name], online=True, **options).batches(64):
            pass
        ratios.append(server.sent.value / size)
        bench.record(case=title, bytes_fetched=server.sent.value, bytes_stored=size)
        bench.row(title, f"{ratios[-1]:.2f}")
        shutil.rmtree(scratch)
    bench.target("bytes fetched, shuffled", ratios[0], "<=", 1.2, f"{ratios[0]:.2f}")


def measure_cold_pass(bench, server, store, scratch):
    rows, peer = bench.pick(bench.arguments.rows, tiny=2048), bench.arguments.peer_python
    shards = len(list(add_noise(store, "wide", rows, 768).path.glob("train/x/c.*")))

    def seconds_of(program, url, count, python=sys.executable):
        scratch.mkdir()
        seconds = in_new_process(program, f"{server.url}/{url}", scratch, count, python=python)
        shutil.rmtree(scratch)
        return seconds

    title = f"A cold pass over {rows * 3072 / 1e9:.1f} GB"
    sides = f"A download on {LOADER_THREADS} threads", "Ours, in shuffled batches"
    bench.header(title, *sides, "Ratio", name="cold-pass")
    ratios = {}
    for link, (rate, rounds) in bench.pick(LINKS, tiny={"1 Gbit/s": LINKS["1 Gbit/s"]}).items():
        server.rate.value = rate
        download_seconds, our_seconds = [], []
        for _ in range(rounds):
            download_seconds.append(seconds_of(DOWNLOAD, "data", shards))
            our_seconds.append(seconds_of(OURS, "data", rows))
        bench.record(link=link, download_seconds=download_seconds, our_seconds=our_seconds)
        download, ours = statistics.median(download_seconds), statistics.median(our_seconds)
        ratios[link] = ours / download
        bench.row(link, f"{download:.1f} s", f"{ours:.1f} s", f"{ratios[link]:.2f}")
    for link, ratio in ratios.items():
        bench.target(f"ours over the download, {link}", ratio, "<=", 1.3, f"{ratio:.2f}")
    write = [peer, "-c", MOSAIC_WRITE, bench.folder / "mds", str(rows)]
    if subprocess.run(write, capture_output=True).returncode:
        bench.skip("mosaicml-streaming", "It is not installed, or it could not write its shards.")
        return
    theirs = seconds_of(MOSAIC_READ, "mds", rows, peer)  # This uses the last link.
    bench.record(link=link, mosaicml_seconds=theirs)
    text = f"{theirs:.1f} s, {theirs / ours:.1f}"
    bench.target("mosaicml-streaming over ours", theirs / ours, ">", 1, text)


def tables(bench):
    store, scratch = Store(bench.folder / "data"), bench.folder / "cache"
    with serving(bench.folder) as server:
        measure_traffic(bench, server, store, scratch)
        measure_cold_pass(bench, server, store, scratch)


def main(argv=None):
    parser = Parser(__file__, __doc__, [tables])
    parser.add_sized("--rows", 1_000_000, tiny=16_384)
    parser.add_argument("--peer-python", default=sys.executable, help="A Python that has the peer.")
    parser.run(argv)


if __name__ == "__main__":
    main()
