import hashlib
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest
from loopback import serving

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
        elif how == "limited" and self.server.refusals:
            status, later = self.server.refusals.pop(0)
            self.answer(status, b"later", {"Retry-After": later} if later else {})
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
    monkeypatch.setattr("stream_store.prepare.download.FIRST_PAUSE_SECONDS", 0)
    with serving(Host) as server:
        server.requests = []
        server.target = tmp_path / "raw/file.bin"
        server.partial = tmp_path / "raw/file.bin.part"

        def fetch(*paths):
            urls = tuple(f"http://127.0.0.1:{server.server_port}/{path}" for path in paths)
            file = RemoteFile("file.bin", hashlib.sha256(CONTENT).hexdigest(), urls)
            download(file, server.target)
            return server.target.read_bytes()

        server.fetch = fetch
        yield server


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


@pytest.fixture
def waits(host, monkeypatch):
    """The seconds that a download would have slept, with its real pauses."""
    slept, clock = [], time.monotonic
    monkeypatch.setattr("stream_store.prepare.download.FIRST_PAUSE_SECONDS", 2)
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(slept))
    monkeypatch.setattr(time, "sleep", slept.append)
    return slept


def test_a_busy_host_is_given_the_time_that_it_asks_for(host, waits):
    host.refusals = [(429, "45"), (503, "20")]
    assert host.fetch("limited") == CONTENT
    assert waits == [45, 20]


@pytest.mark.parametrize("header", [None, "soon", "-5", "Thu, 01 Jan 1970 00:00:00 GMT"])
def test_a_busy_host_that_names_no_time_gets_growing_pauses(host, waits, header):
    host.refusals = [(429, header)] * 6
    assert host.fetch("limited") == CONTENT
    assert all(0 < wait <= most for wait, most in zip(waits, [2, 4, 8, 16, 20, 20], strict=True))


def test_retry_after_may_be_a_date(host, waits):
    host.refusals = [(429, formatdate(time.time() + 100, usegmt=True))]
    assert host.fetch("limited") == CONTENT
    assert waits == [pytest.approx(100, abs=10)]


@pytest.mark.parametrize(
    ("later", "least", "most"),
    [("86400", 0, 0), ("120", 240, 240), ("0", 270, 300), (None, 270, 300)],
)
def test_the_wait_is_bounded(host, waits, later, least, most):
    host.refusals = [(429, later)] * 999
    with pytest.raises(StreamStoreError, match="HTTP 429"):
        host.fetch("limited")
    assert least <= sum(waits) <= most
    assert host.fetch("limited", "good") == CONTENT


def test_a_bad_certificate_is_named_at_once(waits, tmp_path):
    with serving(Host, certificate=tmp_path / "host.pem") as server:
        file = RemoteFile("file.bin", None, (f"{server.url}/good",))
        with pytest.raises(StreamStoreError, match=r"not trusted \(self.signed.*CA_BUNDLE"):
            download(file, tmp_path / "file.bin")
    assert waits == []
