"""Omniglot by alphabet. Characters are the hidden domains; drawers 16 to 20 are the test split."""

import re
import zipfile
from pathlib import Path

import numpy as np

from stream_store.prepare.sources.base import Dataset, Distribution, Rows, Source, files_at
from stream_store.prepare.sources.images import ImageFile

LAST_TRAINING_DRAWER = 15
_MEMBER = re.compile(r"images_\w+/([^/]+)/(character\d+)/\d+_(\d+)\.png")
_FILES = files_at(
    ("https://raw.githubusercontent.com/brendenlake/omniglot/master/python/",),
    {
        "images_background.zip": "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
        "images_evaluation.zip": "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
    },
)


def _read(files: dict[str, Path]) -> Dataset:
    drawings = []
    for path in files.values():
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if match := _MEMBER.fullmatch(name):
                    character = f"{match[1]}/{match[2]}"
                    drawings.append((match[1], character, int(match[3]), name, archive.read(name)))
    alphabets, characters, drawers, names, contents = zip(*sorted(drawings), strict=True)
    class_names, labels = np.unique(alphabets, return_inverse=True)
    domain_names, domains = np.unique(characters, return_inverse=True)
    rows = Rows.of(labels, lambda row: ImageFile.of(names[row], contents[row]), domains, names)
    is_train = np.array(drawers) <= LAST_TRAINING_DRAWER
    train, test = rows.pick(is_train), rows.pick(~is_train)
    classes = dict(enumerate(class_names.tolist()))
    return Dataset(train, test, classes, domain_names=dict(enumerate(domain_names.tolist())))


SOURCE = Source(
    content="images",
    credit="Lake, Salakhutdinov and Tenenbaum (2015), Human-level concept learning through "
    "probabilistic program induction",
    copies=(Distribution(_read, _FILES),),
)
