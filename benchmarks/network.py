"""The loader behind a server on loopback, on random features.

    pip install mosaicml-streaming   # optional; or name another environment's with --peer-python
    python benchmarks/network.py [--rows 1000000]

Exits with 1 if a target is missed.
"""

import argparse
import functools
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from scale import in_new_process
from tables import finish, header, row, target

from stream_store import Store
from stream_store.store.row_buffer import LOADER_THREADS

DELAY = 0.03  # seconds, added to each request
LINKS = {"1 Gbit/s": (125e6, 1), "unlimited": (0, 5)}  # bytes a second, and rounds

# Each takes a URL, a folder to fetch into and one more argument. Imports are not timed.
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
class Http(CloudDownloader):  # it has none of its own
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


class Files(SimpleHTTPRequestHandler):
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
            if server.rate.value:  # replies queue for one link
                server.free_at = max(server.free_at, time.monotonic()) + size / server.rate.value
            wait = server.free_at - time.monotonic()
        time.sleep(max(wait, 0))
        self.connection.sendfile(source)


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    free_at = 0.0


def add(store, name, rows, width, by_class=False):
    values = np.random.default_rng(0).random(rows + width, np.float32)
    x = np.lib.stride_tricks.sliding_window_view(values, width)[:rows]
    y = np.arange(rows) * 10 // rows if by_class else np.arange(rows) % 10
    return store.add(name, (x, y), (x[:10], np.arange(10)))


def traffic(server, store, scratch, rows):
    header("One pass over 192-D rows, with a cache of half the set", "Bytes over the set's")
    size = rows * 192 * 4
    add(store, "mixed", rows, 192)
    add(store, "sorted", rows, 192, by_class=True)
    whole, classes = {"permutations": 1, "rotations": 0}, {"group_by": "class", "experiences": 10}
    ratios = []
    for title, name, options in (
        ("Shuffled", "mixed", whole),
        ("Shuffled, less a fifth for validation", "mixed", whole | {"validation": 0.2}),
        ("Ten tasks of a class, stored class by class", "sorted", classes),
        ("Ten tasks of a class, with classes mixed in every shard", "mixed", classes),
    ):
        remote = Store(f"{server.url}/data", cache=scratch, cache_bytes=size // 2)
        server.sent.value = 0
        for _ in remote.stream([name], online=True, **options).batches(64):
            pass
        ratios.append(server.sent.value / size)
        row(title, f"{ratios[-1]:.2f}")
        shutil.rmtree(scratch)
    target("bytes fetched, shuffled", f"{ratios[0]:.2f}", ratios[0] <= 1.2)


def cold_pass(server, store, scratch, rows, peer):
    shards = len(add(store, "wide", rows, 768).train.columns["x"].record.shard_hashes)

    def timed(program, url, argument, python=sys.executable):
        scratch.mkdir()
        seconds = in_new_process(program, f"{server.url}/{url}", scratch, argument, python=python)
        shutil.rmtree(scratch)
        return seconds

    header(f"A cold pass over {rows * 3072 / 1e9:.1f} GB", "Download, s", "Ours, s", "Ratio")
    ratios = {}
    for link, (server.rate.value, rounds) in LINKS.items():
        pairs = [
            (timed(DOWNLOAD, "data", shards), timed(OURS, "data", rows)) for _ in range(rounds)
        ]
        download, ours = map(statistics.median, zip(*pairs, strict=True))
        ratios[link] = ours / download
        row(link, f"{download:.1f}", f"{ours:.1f}", f"{ratios[link]:.2f}")
    for link, ratio in ratios.items():
        target(f"ours over the download, {link}", f"{ratio:.2f}", ratio <= 1.3)
    written = [peer, "-c", MOSAIC_WRITE, store.root.parent / "mds", str(rows)]
    if subprocess.run(written, capture_output=True).returncode:
        print("mosaicml-streaming did not run.")
        return
    theirs = timed(MOSAIC_READ, "mds", rows, peer)
    target("mosaicml-streaming over ours", f"{theirs:.1f} s, {theirs / ours:.1f}", theirs > ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--peer-python", default=sys.executable)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        server = Server(("127.0.0.1", 0), functools.partial(Files, directory=folder))
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.sent, server.rate = multiprocessing.Value("q"), multiprocessing.Value("d")
        context = multiprocessing.get_context("fork")
        context.Process(target=server.serve_forever, daemon=True).start()
        store, scratch = Store(Path(folder, "data")), Path(folder, "cache")
        traffic(server, store, scratch, arguments.rows)
        cold_pass(server, store, scratch, arguments.rows, arguments.peer_python)
    finish()


if __name__ == "__main__":
    main()
