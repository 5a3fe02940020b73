"""CINIC-10's ImageNet images. Its CIFAR-10 images are left out, and `valid` is the test split."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from stream_store.prepare.sources.base import Dataset, Distribution, RemoteFile, Rows, Source
from stream_store.prepare.sources.file_references import tar_members
from stream_store.prepare.sources.hub import hub_distribution, image_rows
from stream_store.prepare.sources.images import ImageFile

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_MEMBER = re.compile(rf"(?:.*/)?(train|valid)/({'|'.join(CLASSES)})/([^./][^/]*\.png)")
_BITSTREAM = "bitstreams/e8e186cc-2688-48f1-aa5a-3fda1a43f8b6"
_FILE = RemoteFile(
    "CINIC-10.tar.gz",
    "31b095acf6d75e25a9e028bae82a07a0f94ff6b00671be2802d34ac4efa81a9e",
    (
        f"https://datashare.ed.ac.uk/server/api/core/{_BITSTREAM}/content",
        f"https://datashare.ed.ac.uk/{_BITSTREAM}/download",
        "https://datashare.ed.ac.uk/bitstream/handle/10283/3192/CINIC-10.tar.gz",
    ),
)


def _is_cifar_image(path: str) -> bool:
    return "cifar" in Path(path).name.lower()  # The names have both "cifar10-" and "cifar-10-".


def _read(files: dict[str, Path]) -> Dataset:
    images: dict[str, list[tuple[int, str, bytes]]] = {"train": [], "valid": []}
    for match, file in tar_members(files[_FILE.name], _MEMBER):
        name, split, class_name = match.group(0, 1, 2)
        if not _is_cifar_image(name):
            images[split].append((CLASSES.index(class_name), name, file.read()))

    def split_rows(split: str) -> Rows:
        ordered = sorted(images[split])
        labels = (label for label, _, _ in ordered)
        names = [name for _, name, _ in ordered]
        return Rows.of(labels, lambda row: ImageFile.of(*ordered[row][1:]), sources=names)

    return Dataset(split_rows("train"), split_rows("valid"), dict(enumerate(CLASSES)))


def _read_hub(train: Any, test: Any) -> Dataset:
    def split_rows(table: Any) -> Rows:
        paths = [cell["path"].as_py() for cell in table.data.column("image")]
        if not all(paths) or not any(map(_is_cifar_image, paths)):
            raise ValueError("it lacks the file names that tell CIFAR-10's images apart")
        is_cifar = np.array([_is_cifar_image(path) for path in paths])
        return image_rows(table, "image", "label").pick(~is_cifar)

    names = dict(enumerate(train.features["label"].names))
    return Dataset(split_rows(train), split_rows(test), names)


_REVISION = "44c23bab233087df95aad862c5b6fa0e5e6030cf"
SOURCE = Source(
    content="images",
    credit="Darlow et al. (2018), CINIC-10 is not ImageNet or CIFAR-10",
    copies=(
        Distribution(_read, (_FILE,)),
        hub_distribution("flwrlabs/cinic10", _REVISION, "data", "validation", _read_hub),
    ),
)
