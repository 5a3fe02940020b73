"""MNIST, from its four IDX files."""

import gzip
from pathlib import Path

import numpy as np

from stream_store.prepare.sources.base import DIGITS, Dataset, Distribution, Rows, Source, files_at
from stream_store.prepare.sources.images import pixel_rows

_FILES = files_at(
    (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    ),
    {
        "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    },
)


def _read(files: dict[str, Path]) -> Dataset:
    def split(prefix: str) -> Rows:
        images = gzip.decompress(files[f"{prefix}-images-idx3-ubyte.gz"].read_bytes())
        labels = gzip.decompress(files[f"{prefix}-labels-idx1-ubyte.gz"].read_bytes())
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
        return pixel_rows(pixels, labels[8:])

    return Dataset(split("train"), split("t10k"), DIGITS)


SOURCE = Source(
    content="images",
    credit="LeCun, Cortes and Burges (1998), The MNIST database of handwritten digits",
    copies=(Distribution(_read, _FILES),),
)
