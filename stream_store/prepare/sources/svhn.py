"""SVHN's cropped digits, without the `extra` split."""

from pathlib import Path
from typing import Any

from stream_store._util.errors import require_pipeline
from stream_store.prepare.sources.base import DIGITS, Dataset, Distribution, Rows, Source, files_at
from stream_store.prepare.sources.hub import hub_distribution, image_rows
from stream_store.prepare.sources.images import pixel_rows

_FILES = files_at(
    ("http://ufldl.stanford.edu/housenumbers/",),
    {
        "train_32x32.mat": "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
        "test_32x32.mat": "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
    },
)


def _read(files: dict[str, Path]) -> Dataset:
    require_pipeline("scipy")
    from scipy.io import loadmat

    def split_rows(split: str) -> Rows:
        content = loadmat(files[f"{split}_32x32.mat"])
        # The files label the digit 0 as 10.
        return pixel_rows(content["X"].transpose(3, 0, 1, 2), content["y"].ravel() % 10)

    return Dataset(split_rows("train"), split_rows("test"), DIGITS)


def _read_hub(train: Any, test: Any) -> Dataset:
    return Dataset(image_rows(train, "image", "label"), image_rows(test, "image", "label"), DIGITS)


SOURCE = Source(
    content="images",
    credit="Netzer et al. (2011), Reading Digits in Natural Images with Unsupervised Feature "
    "Learning",
    copies=(
        Distribution(_read, _FILES),
        hub_distribution("ufldl-stanford/svhn", "main", "cropped_digits", "test", _read_hub),
    ),
)
