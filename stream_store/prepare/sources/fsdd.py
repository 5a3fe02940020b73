"""The Free Spoken Digit Dataset. Speakers are the hidden domains; takes 0 to 4 are for testing."""

import hashlib
import re
import zipfile
from pathlib import Path

import numpy as np

from stream_store.prepare.sources.audio import AudioFile
from stream_store.prepare.sources.base import (
    DIGITS,
    Dataset,
    Distribution,
    RemoteFile,
    Rows,
    Source,
)

FIRST_TRAINING_TAKE = 5
_MEMBER = re.compile(r"(?:.*/)?recordings/((\d)_([a-z]+)_(\d+)\.wav)")


def _read_recordings(path: Path) -> list[tuple[int, str, int, str, bytes]]:
    """Returns each recording's digit, speaker, take, name and content, in sorted order."""
    with zipfile.ZipFile(path) as archive:
        matches = filter(None, map(_MEMBER.fullmatch, archive.namelist()))
        return sorted((int(m[2]), m[3], int(m[4]), m[1], archive.read(m[0])) for m in matches)


def _checksum(path: Path) -> str:
    """Returns a checksum of the recordings alone, because GitHub sometimes rebuilds the zip."""
    try:
        recordings = _read_recordings(path)
    except zipfile.BadZipFile:
        return "that of no whole zip file"
    lines = (f"{hashlib.sha256(content).hexdigest()}  {name}\n" for *_, name, content in recordings)
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _read(files: dict[str, Path]) -> Dataset:
    (path,) = files.values()
    digits, speakers, takes, names, contents = zip(*_read_recordings(path), strict=True)
    speaker_names, domains = np.unique(speakers, return_inverse=True)
    rows = Rows.of(digits, lambda row: AudioFile.of(names[row], contents[row]), domains, names)
    is_train = np.array(takes) >= FIRST_TRAINING_TAKE
    train, test = rows.pick(is_train), rows.pick(~is_train)
    return Dataset(train, test, DIGITS, domain_names=dict(enumerate(speaker_names.tolist())))


_FILE = RemoteFile(
    "free-spoken-digit-dataset.zip",
    "048d4a35c25a99138109f9c400bbe4392a9f5e07eb7bc98350f27b5a0fd11269",
    (
        "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/"
        "26eb9aaf76e81b692f806f9140c2d2777410d7a1.zip",
    ),
    _checksum,
)
SOURCE = Source(
    content="audio",
    credit="Jackson and others, Free Spoken Digit Dataset",
    copies=(Distribution(_read, (_FILE,)),),
)
