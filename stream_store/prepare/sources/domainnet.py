"""DomainNet's Real and Sketch domains. It uses the cleaned lists, and reads the zip in place."""

import functools
import re
import zipfile
from pathlib import Path

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.sources.base import Dataset, Distribution, Rows, Source, files_at
from stream_store.prepare.sources.file_references import ZipMember
from stream_store.prepare.sources.images import ImageFile

_LINE = re.compile(r"([^/]+/([^/]+)/.+?)\s+(\d+)")


def _read(domain: str, files: dict[str, Path]) -> Dataset:
    archive = zipfile.ZipFile(files[f"{domain}.zip"])
    members = set(archive.namelist())
    class_names: dict[int, str] = {}

    def image(path: str) -> ImageFile:
        return ImageFile(f"{path} in {archive.filename}", ZipMember(archive, path))

    def split_rows(split: str) -> Rows:
        listing = files[f"{domain}_{split}.txt"]
        paths, labels = [], []
        for number, line in enumerate(listing.read_text("utf-8-sig").splitlines(), 1):
            if not line.strip():
                continue
            where = f"{listing}, line {number}"
            if not (match := _LINE.fullmatch(line.strip())):
                raise StreamStoreError(f"{where}: expected '<domain>/<class>/<file> <label>'.")
            # The labels must come from the list, because they follow no order of the class names.
            path, name, label = match[1], match[2], int(match[3])
            if path not in members:
                raise StreamStoreError(f"{where}: {archive.filename} has no {path}.")
            if class_names.setdefault(label, name) != name:
                raise StreamStoreError(f"{where}: label {label} is already {class_names[label]}.")
            paths.append(path)
            labels.append(label)
        return Rows.of(labels, lambda row: image(paths[row]), sources=paths)

    return Dataset(split_rows("train"), split_rows("test"), class_names)


def _source(domain: str, images: str, train: str, test: str) -> Source:
    files = files_at(
        ("https://csr.bu.edu/ftp/visda/2019/multi-source/",),
        {
            f"domainnet/txt/{domain}_train.txt": train,
            f"domainnet/txt/{domain}_test.txt": test,
            f"{domain}.zip": images,
        },
    )
    return Source(
        content="images",
        credit="Peng et al. (2019), Moment Matching for Multi-Source Domain Adaptation",
        copies=(Distribution(functools.partial(_read, domain), files),),
        folder="domainnet",
    )


REAL = _source(
    "real",
    images="d7fe010b430c5b510f85d657d38c4a1924822695fabea4fef57bd00dba251d63",
    train="19d483256d24aef19e581b65eda8333fd918aef3eb733fe499ff384120e3a289",
    test="2b3f75bcde309aeb5931292084b2162e936b5f189e3bb1ad716f0f74c460864c",
)
SKETCH = _source(
    "sketch",
    images="23a7dbae7016b343e934399beaa8a68728fb5e570ebe2c71df9b75cf91c499fc",
    train="72f4bc6afa5702a1ccba800d0053c1427de87439dfaf246dbc9a2e71abfec54f",
    test="3fb48fca18c507c4321f007c3f62b308ec232ff6928cbfe2af64e76ec366e840",
)
