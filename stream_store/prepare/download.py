"""Downloads one file. It takes its final name only once its checksum is right."""

import gzip
import hashlib
import time
import zlib
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path

import requests
from filelock import FileLock

from stream_store._util.errors import StreamStoreError, bad_certificate, causes, explanation
from stream_store._util.progress import note, progress
from stream_store.prepare.sources.base import RemoteFile

ATTEMPTS = 3  # in a row that bring the file no further, for each URL
PAUSE_SECONDS = 1.0
TIMEOUT_SECONDS = 60
# For each URL whose host says that it is busy: the most waits, and their longest total.
WAITS, PATIENCE_SECONDS = 7, 300


class _Refused(Exception):
    """Trying this URL again would not help."""


class _Busy(Exception):
    """The host wants to be asked later: after `seconds`, if it said."""

    def __init__(self, status: str, seconds: float | None) -> None:
        super().__init__(status)
        self.seconds = seconds


def sha256_of(path: Path) -> str:
    """A file's checksum."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(file: RemoteFile, target: Path) -> None:
    """Tries each of the file's URLs in turn, and resumes what was begun."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.part")
    failures = []
    with FileLock(target.with_name(f".{target.name}.lock")):
        if target.exists():  # another process got there first
            return
        for url in file.urls:
            try:
                _from_url(url, file, partial)
            except _Refused as failure:
                note(f"{url}: {failure}")
                failures.append(f"\n  {url}: {failure}")
            else:
                partial.replace(target)
                return
    raise StreamStoreError(
        f"could not download {file.name}:{''.join(failures)}\n"
        f"Fetch it by hand, save it as {target}, and run this again."
    )


def _from_url(url: str, file: RemoteFile, partial: Path) -> None:
    while True:
        resumed = _size(partial) > 0
        _transfer_with_retries(url, partial)
        if not (fault := _fault(partial, file)):
            return
        partial.unlink()
        if not resumed:  # otherwise the fault may lie in the bytes that were here before
            raise _Refused(fault)


def _fault(partial: Path, file: RemoteFile) -> str | None:
    """Without a published checksum, the file must at least be a whole one of its kind."""
    if file.sha256:
        found = (file.checksum or sha256_of)(partial)
        return None if found == file.sha256 else f"wrong checksum: {found}, not {file.sha256}"
    if file.name.endswith(".parquet"):
        with partial.open("rb") as content:
            head = content.read(4)
            content.seek(max(_size(partial) - 4, 0))
            return None if head == content.read() == b"PAR1" else "not a whole Parquet file"
    try:
        with gzip.open(partial) as unpacked:
            size = sum(map(len, iter(lambda: unpacked.read(1 << 20), b"")))  # checks the CRC
    except (OSError, EOFError, zlib.error):
        size = 0
    return None if size else "not a whole gzip file"


def _transfer_with_retries(url: str, partial: Path) -> None:
    stalled, furthest = 0, _size(partial)
    waits: list[float] = []
    while True:
        try:
            return _transfer(url, partial)
        except _Busy as busy:
            waits.append(_next_wait(busy, waits))
            note(f"{url}: {busy}; trying again in {waits[-1]:.0f} s")
            time.sleep(waits[-1])
        except requests.RequestException as error:
            if fault := bad_certificate(error):
                raise _Refused(
                    f"{fault}. Behind a proxy, set REQUESTS_CA_BUNDLE to its certificate's file."
                ) from None
            stalled = 0 if _size(partial) > furthest else stalled + 1
            furthest = max(furthest, _size(partial))
            if stalled == ATTEMPTS:
                cause = explanation(causes(error)[-1], 200)
                raise _Refused(f"gave up after {ATTEMPTS} tries ({cause})") from None
            time.sleep(PAUSE_SECONDS * 2**stalled)


def _next_wait(busy: _Busy, waits: list[float]) -> float:
    wait = max(busy.seconds or 0, PAUSE_SECONDS * 2 ** (len(waits) + 1))
    if len(waits) == WAITS or sum(waits) + wait > PATIENCE_SECONDS:
        asked = f", and it asks for {busy.seconds:.0f} s more" if busy.seconds else ""
        raise _Refused(f"{busy} after {sum(waits):.0f} s of waiting{asked}") from None
    return wait


def _retry_after(header: str) -> float | None:
    """The header holds seconds or a date."""
    if header.strip().isdecimal():
        return float(header)
    try:
        moment = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return max((moment - datetime.now(UTC)).total_seconds(), 0)


def _transfer(url: str, partial: Path) -> None:
    have = _size(partial)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        status = response.status_code
        if status == 416 and have:
            return  # nothing is left to fetch; the checksum decides
        seconds = _retry_after(response.headers.get("Retry-After", ""))
        if status == 429 or (status >= 500 and seconds is not None):
            raise _Busy(f"HTTP {status} {response.reason}", seconds)
        if 400 <= status < 500 and status != 408:
            raise _Refused(f"HTTP {status} {response.reason}")
        response.raise_for_status()
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise _Refused("it sent a web page, not the file")
        if status != 206:
            have = 0
        length = response.headers.get("Content-Length")
        total = have + int(length) if length else None
        # Some hosts label .gz files as gzip-encoded; the checksum is of the bytes as sent.
        response.raw.headers.pop("Content-Encoding", None)
        with (
            partial.open("ab" if have else "wb") as output,
            progress(partial.stem, total, "B", done=have) as advance,
        ):
            for chunk in response.iter_content(1 << 16):
                output.write(chunk)
                advance(len(chunk))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
