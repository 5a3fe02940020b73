import contextlib
import functools
import pickle
import shutil
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from helpers import command, command_error, command_json, random_rows

from stream_store import CorruptStoreError, Store, StreamStoreError
from stream_store.store.layout import WINDOW_ROWS

SHARD = 16 * 16 * 4


class Files(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.paths.append(self.path)

    def log_error(self, *_):
        pass

    def list_directory(self, path):
        return super().list_directory(path) if self.server.lists else self.send_error(403)


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def served(store, small_shards, tmp_path, monkeypatch):
    """A store of 100 training shards, served on loopback."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "default-cache"))
    store.add("s", random_rows(1600, (16,)), random_rows(20, (16,)))
    store.stream("s", tasks=2).save(store.root / "streams/mine/seed-0.json")
    with Server(("127.0.0.1", 0), functools.partial(Files, directory=tmp_path)) as server:
        server.paths, server.lists = [], True
        server.url, server.cache = f"http://127.0.0.1:{server.server_port}/data", tmp_path / "cache"
        server.open = functools.partial(Store, server.url, cache=server.cache)
        server.shards = lambda: [path for path in server.paths if "/train/x/c." in path]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def size_of(folder):
    """Returns the size of the files listed at one moment, while threads add and evict files."""
    total = 0
    for path in list(folder.glob("*")):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def features(batches):
    return np.concatenate([x for x, _ in batches])


@pytest.mark.parametrize("lists", [True, False])
def test_a_url_streams_what_the_folder_does_fetching_each_shard_once(store, served, lists):
    served.lists = lists
    stream = served.open().stream("mine")
    stream.batches(4)
    assert served.shards() == []
    assert stream.fingerprint == store.stream("mine").fingerprint
    expected = features(store.stream("mine").batches(64))
    for again in (stream, served.open().load(f"{served.url}/streams/mine/seed-0.json")):
        np.testing.assert_array_equal(features(again.batches(64)), expected)
    assert len(served.shards()) == 100


def test_the_first_batch_fetches_only_its_shuffle_window_and_the_next(store, served, monkeypatch):
    monkeypatch.setattr("stream_store.store.writer.SHARD_BYTES", 4096)  # 1,024 rows of one column
    store.add("large", random_rows(4 * WINDOW_ROWS, (1,)), random_rows(20, (1,)))
    batches = served.open().stream("large", permutations=0, rotations=0).batches(4)
    next(batches)
    fetched = -1
    while fetched != len(served.shards()):  # Wait until the background threads have finished.
        fetched = len(served.shards())
        time.sleep(0.3)
    assert 1 <= fetched <= 2 * WINDOW_ROWS // 1024


@pytest.mark.parametrize("cache_bytes", [0, 10 * SHARD])
def test_the_cache_stays_within_its_bound(store, served, cache_bytes):
    batches = []
    for x, _ in served.open(cache_bytes=cache_bytes).stream("s")[0].train.batches(8):
        assert size_of(served.cache) <= cache_bytes
        batches.append(x)
    np.testing.assert_array_equal(
        np.concatenate(batches), features(store.stream("s")[0].train.batches(8))
    )


def test_a_damaged_cache_is_repaired_and_a_damaged_server_is_named(store, served):
    expected = served.open()["s"].train.arrays()[0]
    for number, path in enumerate(served.cache.iterdir()):
        path.write_bytes(bytes(path.stat().st_size * (number % 2)))
    np.testing.assert_array_equal(served.open()["s"].train.arrays()[0], expected)

    shutil.rmtree(served.cache)
    shard = store["s"].path / "train/x/c.7.0"
    for content, fault in (
        (bytes(SHARD), "fails its hash"),
        (b"cut", "has 3"),
        (None, "is missing"),
    ):
        if content is None:
            shard.unlink()
        else:
            shard.write_bytes(content)
        with pytest.raises(CorruptStoreError, match=f"{served.url}/.*/c.7.0 {fault}"):
            served.open()["s"].train.arrays()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_forked_workers_fetch_too(store, served):
    data = pytest.importorskip("torch.utils.data")
    batches = served.open().stream("mine").batches(4)
    next(batches)
    loader = data.DataLoader(
        pickle.loads(pickle.dumps(batches)), batch_size=None, num_workers=2, timeout=60
    )
    np.testing.assert_array_equal(features(loader), features(store.stream("mine").batches(4))[4:])


def test_commands_read_a_url_and_refuse_to_write_it(store, served):
    assert command_json("list", "--root", served.url) == command_json("list", "--root", store.root)
    assert command("verify", "--root", served.url).exit_code == 0
    assert "only read" in command_error(
        "extract", "moons", "--encoder", "raw", "--root", served.url
    )
    with pytest.raises(StreamStoreError, match="unknown feature set 't'"):
        served.open()["t"]


def test_other_protocols(store, served, tmp_path):
    archive = shutil.make_archive(tmp_path / "store", "zip", tmp_path, "data")
    for url in (f"zip://data::file://{archive}", f"file://{store.root}"):
        np.testing.assert_array_equal(Store(url)["s"].test.arrays()[0], store["s"].test.arrays()[0])
    with pytest.raises(StreamStoreError, match="cannot read nosuch://"):
        Store("nosuch://data")["s"]
