"""Stores behind servers that fail, ask for credentials, or speak S3."""

import base64
import functools
import http.client
import itertools
import json
import logging
import pickle
import socket
import time
import traceback
from collections import Counter
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers import command, command_error, random_rows, warns
from loopback import serving

from stream_store import Store, StreamStoreError

SECRET = "s3cr3t-t0ken"
FAULTS = (500, 503, 429, "cut", "stall", "dropped", 502, "cut with no length")


class FaultyProxy(BaseHTTPRequestHandler):
    """Passes requests on to `server.behind`, and fails those that `server.fault` chooses."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.requests.append((time.monotonic(), self.path))
        fault = self.server.fault(self)
        if fault == "stall":
            time.sleep(1)
        if fault in ("stall", "dropped"):
            return
        status, body, headers = fault, b"", self.server.headers_of_faults
        if not isinstance(fault, int):
            behind = http.client.HTTPConnection(self.server.behind)
            path = urlsplit(self.path)._replace(scheme="", netloc="").geturl()
            behind.request("GET", path, headers=dict(self.headers))
            reply = behind.getresponse()
            status, body, headers = reply.status, reply.read(), {}
            behind.close()
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        cut = fault == "cut" or (fault == "cut with no length" and "/c." in self.path)
        if fault != "cut with no length":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def local(store, small_shards, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    store.add("s", random_rows(1600, (16,)), random_rows(20, (16,)))
    store.stream("s", tasks=2).save(store.root / "streams/mine/seed-0.json")
    return store


@pytest.fixture(scope="module")
def moto():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    servers = pytest.importorskip("moto.server")
    server = servers.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "{}:{}".format(*server.get_host_and_port())
    server.stop()


BUCKETS = itertools.count()


def upload(local, moto, **settings):
    import boto3

    keys = {"aws_access_key_id": "tester", "aws_secret_access_key": SECRET}
    client = boto3.client("s3", "us-east-1", endpoint_url=f"http://{moto}", **keys)
    client.create_bucket(Bucket=(bucket := f"lab-{next(BUCKETS)}"))
    for path in filter(lambda path: path.is_file(), local.root.rglob("*")):
        key = str(path.relative_to(local.root.parent))
        client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes(), **settings)
    return f"s3://{bucket}/data"


@pytest.fixture(params=["http", "s3"])
def server(request, local, tmp_path):
    """Serves the store behind a faulty proxy. `server.open` opens it."""
    with (
        serving(functools.partial(QuietHandler, directory=tmp_path)) as files,
        serving(FaultyProxy) as front,
    ):
        front.requests, front.fault, front.headers_of_faults = [], lambda _: None, {}
        front.behind, front.store_url, options = files.url[7:], f"{front.url}/data", {}
        if request.param == "s3":
            front.behind = request.getfixturevalue("moto")
            front.store_url = upload(local, front.behind, ACL="public-read")
            options = {"endpoint_url": front.url, "key": "tester", "secret": SECRET}
        front.open = functools.partial(Store, front.store_url, storage_options=options)
        yield front


only_http = pytest.mark.parametrize("server", ["http"], indirect=True)


def rows(stream):
    return np.concatenate([np.column_stack(batch) for batch in stream.batches(64)])


@pytest.mark.slow
def test_a_pass_gives_the_same_rows_when_one_request_in_ten_fails(local, server):
    numbers, fault_counts = itertools.count(), Counter()

    def fault(_):
        tens, rest = divmod(next(numbers), 10)
        chosen = FAULTS[tens % len(FAULTS)] if rest == 1 else None
        fault_counts[chosen] += 1
        return chosen

    server.fault = fault
    actual = rows(server.open(timeout=0.5).stream("mine"))
    np.testing.assert_array_equal(actual, rows(local.stream("mine")))
    assert fault_counts.keys() >= set(FAULTS)


@pytest.mark.slow
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_waited_for(server, as_date):
    def fault(_):
        wait = formatdate(time.time() + 2, usegmt=True) if as_date else "1"
        server.headers_of_faults = {"Retry-After": wait}
        return 503 if len(server.requests) == 1 else None

    server.fault = fault
    assert len(server.open()["s"].train) == 1600
    assert server.requests[1][0] - server.requests[0][0] >= 0.95


@pytest.mark.slow
def test_the_wait_is_bounded_and_a_failed_batch_can_be_asked_for_again(local, server):
    batches = server.open(retry_seconds=0.5).stream("mine").batches(64)
    server.fault = lambda _: 503
    with pytest.raises(StreamStoreError, match=r"cannot read .*/c\.\d+.*Gave up"):
        next(batches)
    server.headers_of_faults = {"Retry-After": "3600"}
    with pytest.raises(StreamStoreError, match="3600 s"):
        server.open()["s"]
    server.fault = lambda _: None
    for _ in range(40):  # a request that was under way may still fail
        try:
            np.testing.assert_array_equal(
                next(batches)[0], next(local.stream("mine").batches(64))[0]
            )
            break
        except StreamStoreError:
            continue
    assert batches.state_dict()["batch"] == 1


def test_a_host_that_never_answers_is_given_up_soon():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(StreamStoreError, match="at try 4"):
            Store(f"http://127.0.0.1:{closed.getsockname()[1]}/data")["s"]


def test_a_proxy_in_the_environment_is_used(local, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    with socket.socket() as closed:  # only the proxy can answer for this address
        closed.bind(("127.0.0.1", 0))
        closed_url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        store = Store(f"{closed_url}/data")
        if server.store_url.startswith("s3"):
            store = server.open(storage_options={"endpoint_url": closed_url, "anon": True})
        assert store["s"].fingerprint == local["s"].fingerprint
    assert server.requests[0][1].startswith(closed_url)


@pytest.mark.slow
def test_a_public_bucket_without_list_rights_opens_by_name(local, server):
    """S3 then answers 403 to a listing and for an absent key. moto alone would not."""

    def fault(request):
        parts = urlsplit(request.path)
        key = parts.path.partition("/data/")[2]
        return None if (local.root / key).is_file() else 403

    server.fault = fault
    public = {"endpoint_url": server.url, "anon": True} if "s3" in server.store_url[:2] else {}
    store = server.open(storage_options=public)
    for name in ("s", "mine"):
        np.testing.assert_array_equal(rows(store.stream(name)), rows(local.stream(name)))
    assert store.load(f"{server.store_url}/streams/mine/seed-0.json").seed == 0
    for wrong in (lambda: store["t"], lambda: store.stream("t")):
        with pytest.raises(StreamStoreError, match="answered 403"):
            wrong()
    with pytest.raises(StreamStoreError, match="refuses to list"):
        list(store)


@pytest.mark.slow
def test_a_private_bucket_needs_credentials(local, moto, monkeypatch):
    url, endpoint = upload(local, moto), {"endpoint_url": f"http://{moto}"}
    with pytest.raises(StreamStoreError, match=r"403.*credentials"):
        Store(url, storage_options=endpoint | {"anon": True})["s"]
    with pytest.raises(StreamStoreError, match="lists s,"):
        Store(url, storage_options=endpoint | {"anon": True}).stream("s")
    store = Store(url, storage_options=endpoint | {"key": "tester", "secret": SECRET})
    assert list(store) == ["s"]
    stream = pickle.loads(pickle.dumps(store.stream("mine")))  # as for a worker
    np.testing.assert_array_equal(rows(stream), rows(local.stream("mine")))
    assert SECRET not in f"{store} {store.root!r} {stream.describe()} {store['s'].path}"


@pytest.mark.slow
@only_http
@pytest.mark.parametrize("given_as", ["password", "query", "header"])
def test_credentials_reach_the_server_and_nothing_else(server, tmp_path, monkeypatch, given_as):
    basic = base64.b64encode(f"lab:{SECRET}".encode()).decode()
    server.fault = lambda r: (
        None if SECRET in f"{r.path}{r.headers}" or basic in str(r.headers) else 401
    )
    with pytest.raises(StreamStoreError, match=r"401.*storage_options"):
        server.open()["s"]
    url = {
        "password": server.store_url.replace("//", f"//lab:{SECRET}@"),
        "query": f"{server.store_url}?token={SECRET}",
        "header": server.store_url,
    }[given_as]
    if given_as == "header":  # as `FSSPEC_HTTP` in the environment gives it to the command
        import fsspec.config

        monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"X-Token": SECRET}})
    out = tmp_path / "out"
    outputs = [command_error("run", "mine", "--learner", "ncm", "--root", url)]
    outputs.append(command_error("emit", f"{url.replace('/data', '/data/x.json')}", "--root", url))
    for arguments in (
        ("list",),
        ("show", "s"),
        ("emit", "mine", "--output", out / "lock.json"),
        ("export", "mine", "--output", out / "all.h5"),
        ("run", "mine", "--learner", "ncm", "--folder", out),
        ("report", "mine", "--folder", out, "--output", out / "report.html"),
    ):
        result = command(*arguments, "--root", url)
        assert result.exit_code == 0, result.stderr
        outputs.append(result.output)
    features = Store(url, cache_bytes=0, retry_seconds=0)["s"]
    for server.fault in (lambda _: 500, lambda _: 404, lambda _: "dropped", lambda _: 403):
        with pytest.raises(StreamStoreError) as caught:
            features.test.arrays()
        outputs += traceback.format_exception(caught.value)
    assert SECRET not in json.dumps(outputs)
    assert not any(
        SECRET.encode() in path.read_bytes() for path in out.rglob("*.*") if path.is_file()
    )


@only_http
def test_options_are_not_sent_to_another_host(server, tmp_path):
    received_headers = []

    class Other(QuietHandler):
        def do_GET(self):
            received_headers.append(str(self.headers))
            super().do_GET()

    store = server.open(storage_options={"headers": {"X-Token": SECRET}})
    with serving(functools.partial(Other, directory=tmp_path)) as other:
        assert store.load(f"{other.url}/data/streams/mine/seed-0.json").name == "s"
    assert received_headers
    assert SECRET not in "".join(received_headers)


@pytest.mark.slow
@only_http
@pytest.mark.parametrize("max_buffer_bytes", [1 << 30, 1 << 20])  # memory, or a temporary file
def test_a_large_set_is_fetched_once_a_pass_and_ahead_of_need(
    local, server, monkeypatch, max_buffer_bytes
):
    monkeypatch.setattr("stream_store.store.writer.SHARD_BYTES", 4 << 20)
    monkeypatch.setattr("stream_store.store.writer.MAX_SMALL_ARRAY_BYTES", 1 << 20)
    monkeypatch.setattr("stream_store.store.memory_budget.MEMORY_BUDGET_BYTES", 1 << 20)
    monkeypatch.setattr("stream_store.store.row_buffer.MAX_IN_MEMORY_BYTES", max_buffer_bytes)
    local.add("large", random_rows(300 * 1024, (4,)), random_rows(5, (4,)))
    remote_batches, local_batches = (
        iter(store.stream("large", rotations=0)[0].train.batches(1000))
        for store in (server.open(cache_bytes=0), local)
    )

    def count_downloads():
        return sum("/train/x/c." in path for _, path in server.requests)

    np.testing.assert_array_equal(next(remote_batches)[0], next(local_batches)[0])
    deadline = time.monotonic() + 30
    while count_downloads() < 200 and time.monotonic() < deadline:
        time.sleep(0.05)
    assert count_downloads() == 200  # this window and the next, of three
    for (x, _), (expected, _) in zip(remote_batches, local_batches, strict=True):
        np.testing.assert_array_equal(x, expected)
    assert count_downloads() == 300


@pytest.mark.slow
@only_http
def test_ranks_that_share_a_cache_fetch_each_shard_once(local, server):
    stores = [server.open() for _ in range(3)]  # Each has its own buffers, as a process would.
    ranks = [s.stream("mine").batches(6, rank=r, world_size=3) for r, s in enumerate(stores)]
    assert len(list(zip(*ranks, strict=True))) == len(local.stream("mine").batches(6))
    assert sum("/train/x/c." in path for _, path in server.requests) == 100


@only_http
def test_a_cache_that_cannot_be_written_warns_and_stops_nothing(local, server, tmp_path):
    (tmp_path / "file").touch()
    with warns("cache-not-writable"):
        x, _ = server.open(cache=tmp_path / "file/cache")["s"].test.arrays()
    np.testing.assert_array_equal(x, local["s"].test.arrays()[0])


@pytest.mark.parametrize("url", ["https://me:a/b@host/data", "https://host/data#a/b"])
def test_a_badly_typed_secret_is_not_shown(url):
    assert str(Store(url).root) == "https://host/data"
