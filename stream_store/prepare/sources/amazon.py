"""Amazon reviews (2018), labelled by their number of stars.

Products share reviews, so only the first row with each text is kept. There is no official split.
A text's hash decides its split, which therefore does not depend on the chosen categories.

Labels 0 to 4 are 1 to 5 stars. The Stream authors' code reads another release, which has been
withdrawn, so scores are not exactly comparable with theirs.

`categories: [Video_Games]`, or `--category`, chooses 5-core files, and `full: true` chooses the
full ones. `Electronics` in full has 21 million rows. By default, the categories are those in the
mirror, or else `Industrial_and_Scientific`, `Prime_Pantry` and `Software` (227,664 rows).
"""

import gzip
import itertools
import json
import zlib
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.sources.base import Dataset, Distribution, Rows, Source, files_at

DEFAULT_CATEGORIES = ("Industrial_and_Scientific", "Prime_Pantry", "Software")
_PREFIX = "https://mcauleylab.ucsd.edu/public_datasets/data/amazon_v2/"
_CHECKSUMS = {
    "Software_5": "1495184a2d3a166516b1fbc5be57c5dbcc9fd44eb6be3df72a67aeb5546cd9ed",
    "Industrial_and_Scientific_5": "b7caf0901c77f172be833a7bf94fe52834d6da8ad429a2aeeecb922b89c5026a",
    "Prime_Pantry_5": "2761286f45bad08ed77627a35efede9fbf0f5a00b79201829fd7b2f4fafd5594",
    "Gift_Cards": "c8e18cd3f0baf97bdce2887ec6644d58506736610131019801a0a27dbb96e77b",
}


def _distribution(categories: Sequence[str], full: bool) -> Distribution:
    """Returns the distribution with the 5-core files of these categories, or their full files."""
    folder, suffix = ("categoryFiles", "") if full else ("categoryFilesSmall", "_5")
    stems = sorted({f"{category}{suffix}" for category in categories})
    checksums = {f"{folder}/{stem}.json.gz": _CHECKSUMS.get(stem) for stem in stems}
    return Distribution(_read, files_at((_PREFIX,), checksums))


def _choose_distributions(settings: Any, mirror_folders: list[Path]) -> list[Distribution]:
    """Chooses the requested categories, or else those in the mirror, or else the default ones."""
    full = bool(settings.full)
    files = [path for folder in mirror_folders for path in folder.glob("[!.]*.json.gz")]
    stems = [path.name.removesuffix(".json.gz") for path in files]
    present = [stem.removesuffix("_5") for stem in stems if stem.endswith("_5") != full]
    return [_distribution(settings.categories or present or DEFAULT_CATEGORIES, full)]


def _lines(paths: Sequence[Path]) -> Iterator[tuple[Path, int, bytes]]:
    """Yields the path, the line number and the content of each line that is not blank."""
    for path in paths:
        try:
            with gzip.open(path) as file:
                for number, line in enumerate(file, 1):
                    if not line.isspace():
                        yield path, number, line
        except (OSError, EOFError, zlib.error) as error:
            raise StreamStoreError(f"cannot read {path}: {error}. Fetch it again.") from None


def _parse_review(path: Path, number: int, line: bytes) -> tuple[str, int]:
    """Returns a review's text, and its label from 0 to 4."""
    try:
        review = json.loads(line)
        text = review.get("reviewText") or ""
        if not isinstance(text, str):
            raise TypeError
        return text, (1, 2, 3, 4, 5).index(review["overall"])
    except (ValueError, KeyError, AttributeError, TypeError):
        raise StreamStoreError(
            f"{path}, line {number}: expected a JSON review with `overall` from 1 to 5."
        ) from None


class _TextReader:
    """Reads forward through the files, so that 20 million texts need not be in memory."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._lines, self._next_row = _lines(paths), 0

    def __call__(self, row: int) -> str:
        if row < self._next_row:
            self._lines, self._next_row = _lines(self._paths), 0
        line = next(itertools.islice(self._lines, row - self._next_row, None))
        self._next_row = row + 1
        return _parse_review(*line)[0]


def _read(files: dict[str, Path]) -> Dataset:
    paths = list(files.values())
    hashes, labels = array("Q"), array("b")
    for line in _lines(paths):
        text, label = _parse_review(*line)
        hashes.append(xxh3_64_intdigest(text.strip().encode(errors="replace")))
        labels.append(label)
    distinct, first_rows = np.unique(np.asarray(hashes), return_index=True)
    has_text = distinct != xxh3_64_intdigest(b"")

    def rows(mask: np.ndarray) -> Rows:
        ids = np.sort(first_rows[mask & has_text])
        return Rows(np.asarray(labels)[ids].astype(np.int64), _TextReader(paths), ids)

    is_test = distinct % np.uint64(5) == 0
    metadata = {
        "split": "a fifth of the distinct texts is held out, by hash",
        "repeated_or_empty_rows": len(hashes) - int(has_text.sum()),
    }
    stars = {star - 1: str(star) for star in range(1, 6)}
    return Dataset(rows(~is_test), rows(is_test), stars, metadata)


SOURCE = Source(
    content="texts",
    credit="Ni, Li and McAuley (2019), Justifying Recommendations using Distantly-Labeled Reviews "
    "and Fine-Grained Aspects",
    copies=(_distribution(DEFAULT_CATEGORIES, full=False),),
    options=("categories", "full"),
    choose_distributions=_choose_distributions,
)
