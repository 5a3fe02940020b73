"""IMDb reviews, labelled by the rating in each file's name."""

import re
from pathlib import Path

from stream_store.prepare.sources.base import Dataset, Distribution, Rows, Source, files_at
from stream_store.prepare.sources.file_references import tar_members

RATINGS = (1, 2, 3, 4, 7, 8, 9, 10)
_ARCHIVE = "aclImdb_v1.tar.gz"
_REVIEW = re.compile(r"(?:\./)?aclImdb/(train|test)/(neg|pos)/(\d+)_(\d+)\.txt")

_FILES = files_at(
    ("https://ai.stanford.edu/~amaas/data/sentiment/",),
    {_ARCHIVE: "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe"},
)


def _read(files: dict[str, Path]) -> Dataset:
    reviews: dict[str, list[tuple[str, int, int, str, str]]] = {"train": [], "test": []}
    for match, file in tar_members(files[_ARCHIVE], _REVIEW):
        split, polarity, number, rating = match.groups()
        if int(rating) not in RATINGS:
            raise ValueError(f"{match[0]} has a rating other than 1-4 or 7-10")
        label = RATINGS.index(int(rating))
        reviews[split].append((polarity, int(number), label, file.read().decode(), match[0]))

    def split_rows(split: str) -> Rows:
        ordered = sorted(reviews[split])  # The archive's own order changes if it is repacked.
        labels, names = [review[2] for review in ordered], [review[4] for review in ordered]
        return Rows.of(labels, lambda row: ordered[row][3], sources=names)

    return Dataset(split_rows("train"), split_rows("test"), dict(enumerate(map(str, RATINGS))))


SOURCE = Source(
    content="texts",
    credit="Maas et al. (2011), Learning Word Vectors for Sentiment Analysis",
    copies=(Distribution(_read, _FILES),),
)
