"""Downloads one file, which gets its final name only after it has been verified."""

import gzip
import hashlib
import io
import zlib
from pathlib import Path

import requests
from filelock import FileLock

from stream_store._util.errors import StreamStoreError, causes, certificate_problem, describe_error
from stream_store._util.messages import logger
from stream_store._util.progress import progress
from stream_store._util.retry import call_with_retries, http_status, is_retryable, retry_after
from stream_store.prepare.sources.base import RemoteFile

TIMEOUT_SECONDS = 60
FIRST_PAUSE_SECONDS = 2.0
# The next URL is tried after this many attempts in a row that add nothing to the file.
MAX_ATTEMPTS = 3
# A host that says it is busy gets more attempts, for up to this long.
MAX_BUSY_SECONDS = 300


class _UrlError(Exception):
    """A download failed, and trying the same URL again would not help."""


def sha256_of(path: Path) -> str:
    """Returns the SHA-256 checksum of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download(file: RemoteFile, target: Path) -> None:
    """Downloads a file to `target`. It tries each URL in turn, and resumes a partial download."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.part")
    failures = []
    with FileLock(target.with_name(f".{target.name}.lock")):
        if target.exists():  # Another process has just downloaded it.
            return
        for url in file.urls:
            try:
                _download_from_url(url, file, partial)
            except _UrlError as failure:
                logger.info(f"{url}: {failure}")
                failures.append(f"\n  {url}: {failure}")
            else:
                partial.replace(target)
                return
    raise StreamStoreError(
        f"could not download {file.name}:{''.join(failures)}\n"
        f"Fetch it by hand, save it as {target}, and run this again."
    )


def _download_from_url(url: str, file: RemoteFile, partial: Path) -> None:
    while True:
        resumed = _file_size(partial) > 0
        _transfer_with_retries(url, partial)
        if not (problem := _integrity_problem(partial, file)):
            return
        partial.unlink()
        if not resumed:  # Otherwise the old bytes may be the problem, so it starts again.
            raise _UrlError(problem)


def _integrity_problem(partial: Path, file: RemoteFile) -> str | None:
    """Returns what is wrong with a downloaded file, or None.

    If there is no published checksum, it must at least be a complete Parquet or gzip file.
    """
    if file.sha256:
        checksum = (file.checksum or sha256_of)(partial)
        return None if checksum == file.sha256 else f"wrong checksum: {checksum}, not {file.sha256}"
    if file.name.endswith(".parquet"):
        with partial.open("rb") as content:
            head = content.read(4)
            content.seek(max(_file_size(partial) - 4, 0))
            return None if head == content.read() == b"PAR1" else "not a whole Parquet file"
    try:
        with gzip.open(partial) as unpacked:
            size = unpacked.seek(0, io.SEEK_END)  # This reads everything, and checks the CRC.
    except (OSError, EOFError, zlib.error):
        size = 0
    return None if size else "not a whole gzip file"


def _transfer_with_retries(url: str, partial: Path) -> None:
    """Fetches the rest of the file. The count of attempts starts again whenever the file grows."""
    largest_size = _file_size(partial)

    def transfer_more() -> bool:
        """Returns True if the transfer ended, and False if it failed after making progress."""
        try:
            _transfer(url, partial)
        except requests.RequestException as error:
            if _file_size(partial) > largest_size:
                return False
            if _is_busy(error):
                logger.info(f"{url}: the host is busy (HTTP {http_status(error)}).")
            raise
        return True

    def give_up(error: BaseException, attempts: int) -> bool:
        return attempts >= MAX_ATTEMPTS and not _is_busy(error)

    try:
        while not call_with_retries(transfer_more, MAX_BUSY_SECONDS, FIRST_PAUSE_SECONDS, give_up):
            largest_size = _file_size(partial)
    except requests.RequestException as error:
        raise _UrlError(_describe_failure(error)) from None


def _is_busy(error: BaseException) -> bool:
    return http_status(error) == 429 or retry_after(error) > 0


def _describe_failure(error: requests.RequestException) -> str:
    if problem := certificate_problem(error):
        return f"{problem}. Behind a proxy, set REQUESTS_CA_BUNDLE to its certificate's file."
    if error.response is None:
        reason = describe_error(causes(error)[-1], 200)
    else:
        reason = f"HTTP {error.response.status_code} {error.response.reason}"
    if seconds := retry_after(error):
        reason += f"; the host asks for a wait of {seconds:.0f} s"
    return f"gave up after retrying ({reason})" if is_retryable(error) else reason


def _transfer(url: str, partial: Path) -> None:
    offset = _file_size(partial)
    headers = {"Accept-Encoding": "identity"}
    if offset:
        headers["Range"] = f"bytes={offset}-"
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        status = response.status_code
        if status == 416 and offset:
            return  # Nothing is left to fetch. The checksum will show whether the file is right.
        response.raise_for_status()
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise _UrlError("it sent a web page, not the file")
        if status != 206:  # The host sends the file from its start.
            offset = 0
        length = response.headers.get("Content-Length")
        total = offset + int(length) if length else None
        # Some hosts label .gz files as gzip-encoded, but the checksum covers the bytes as sent.
        response.raw.headers.pop("Content-Encoding", None)
        with (
            partial.open("ab" if offset else "wb") as output,
            progress(partial.stem, total, "B", done=offset) as advance,
        ):
            for chunk in response.iter_content(1 << 16):
                output.write(chunk)
                advance(len(chunk))


def _file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
