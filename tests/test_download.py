import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from stream_store import StreamStoreError
from stream_store.prepare.download import download
from stream_store.prepare.sources.base import RemoteFile

CONTENT = np.random.default_rng(0).bytes(1 << 20)
PIECE = 1 << 17


class Host(BaseHTTPRequestHandler):
    """Each path misbehaves in its own way."""

    def do_GET(self):
        how = self.path.strip("/")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((how, start))
        first_try = len(self.server.requests) == 1
        if how == "forbidden":
            self.answer(403, b"no")
        elif how == "down" or (how == "busy" and first_try):
            self.answer(503, b"later")
        elif how == "redirect":
            self.answer(302, b"", {"Location": "/good"})
        elif how == "page":
            self.answer(200, b"<html>Quota exceeded</html>", {"Content-Type": "text/html"})
        elif how == "wrong":
            self.answer(200, CONTENT[::-1])
        elif how == "labelled-gzip":
            self.answer(200, CONTENT, {"Content-Encoding": "gzip"})
        elif how.startswith("no-ranges"):
            self.answer(200, CONTENT, cut=first_try or how.endswith("always-cut"))
        elif start >= len(CONTENT):
            self.answer(416, b"")
        else:
            self.answer(206 if start else 200, CONTENT[start:], cut=how == "cut")

    def answer(self, status, body, headers=None, cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:PIECE] if cut else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def host(monkeypatch, tmp_path):
    monkeypatch.setattr("stream_store.prepare.download.PAUSE_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Host) as server:
        server.requests = []
        server.target = tmp_path / "raw/file.bin"
        server.partial = tmp_path / "raw/file.bin.part"

        def fetch(*paths):
            urls = tuple(f"http://127.0.0.1:{server.server_port}/{path}" for path in paths)
            file = RemoteFile("file.bin", hashlib.sha256(CONTENT).hexdigest(), urls)
            download(file, server.target)
            return server.target.read_bytes()

        server.fetch = fetch
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("how", ["good", "redirect", "busy", "no-ranges", "labelled-gzip"])
def test_the_file_arrives(host, how):
    assert host.fetch(how) == CONTENT
    assert not host.partial.exists()


def test_a_cut_connection_resumes_where_it_stopped(host):
    assert host.fetch("cut") == CONTENT
    assert [start for _, start in host.requests] == list(range(0, len(CONTENT), PIECE))


@pytest.mark.parametrize(
    ("left_behind", "starts"),
    [(CONTENT[:1000], [1000]), (CONTENT, [len(CONTENT)]), (b"junk", [4, 0])],
    ids=["part", "whole", "junk"],
)
def test_an_earlier_runs_bytes_are_used_if_they_are_right(host, left_behind, starts):
    host.partial.parent.mkdir()
    host.partial.write_bytes(left_behind)
    assert host.fetch("good") == CONTENT
    assert [start for _, start in host.requests] == starts


FAULTS = {
    "forbidden": "403",
    "page": "web page",
    "wrong": "wrong checksum",
    "down": "503",
    "no-ranges-always-cut": "gave up",
}


@pytest.mark.parametrize("how", FAULTS)
def test_a_bad_host_is_passed_over(host, how):
    assert host.fetch(how, "good") == CONTENT


@pytest.mark.parametrize(("how", "cause"), FAULTS.items())
def test_the_last_error_says_why_and_where_to_put_the_file(host, how, cause):
    with pytest.raises(StreamStoreError, match=f"(?s){cause}.*save it as {host.target}"):
        host.fetch(how)
    assert not host.target.exists()
