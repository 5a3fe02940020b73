"""Finds the texts, images or clips behind stored rows, if their files are on this machine."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stream_store._util.errors import StreamStoreError
from stream_store._util.files import parse_json, write_json
from stream_store._util.messages import StreamStoreWarning
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.registry import BUILT_IN
from stream_store.prepare.opening import DatasetRequest, read_dataset
from stream_store.prepare.settings import DatasetSettings
from stream_store.prepare.sources import SOURCES
from stream_store.prepare.sources.base import Rows
from stream_store.prepare.sources.items import input_hash_of
from stream_store.prepare.user_data.location import on_disk
from stream_store.store.reader import FeatureSet


def record_origin(path: Path, request: DatasetRequest) -> None:
    """Notes where the data of the set at `path` is.

    The note lies outside `features/`, so that folder holds no local path, and DVC sees the same
    content in it on every machine.
    """
    request = request.with_absolute_paths()
    origin = {
        "name": request.name,
        "settings": request.settings.as_json(),
        "mirror": request.mirror and str(request.mirror),
        "downloads": str(request.download_root or request.root),
    }
    write_json(_origin_path(path), origin)


def find_inputs(features: FeatureSet, split: str, row_ids: Sequence[int]) -> dict[int, Any]:
    """Returns the items of some stored rows by their `row_id`.

    An item is left out unless its hash is that of the input which was encoded. So the result is
    empty if the data has been moved, and it never shows a text that was edited since. Nothing is
    downloaded, and no source of the user's own is run.
    """
    stored = getattr(features, split)
    rows = _open_rows(features, split) if stored.inputs else None
    if rows is None:
        return {}
    ids, hashes, items = stored.row_ids(), stored.inputs.read(), {}
    for position in np.flatnonzero(np.isin(ids, row_ids)):
        try:
            item = rows.load(row_id := int(ids[position]))
            if input_hash_of(item) == hashes[position].tobytes():
                items[row_id] = item
        except (StreamStoreError, LookupError):  # The data has changed.
            continue
    return items


def _origin_path(path: Path) -> Path:
    return path.parents[1] / ".origins" / f"{path.stem}.json"


def _open_rows(features: FeatureSet, split: str) -> Rows | None:
    if not isinstance(features.path, Path):
        return None
    try:
        origin = parse_json(_origin_path(features.path).read_bytes())
        settings = DatasetSettings.parse(origin["settings"], "origin")
        source = settings.source_name(origin["name"])
        if not (source in SOURCES.built_in if source else on_disk(str(settings.path))):
            return None
        encoder = features.provenance["settings"]["encoder"]
        request = DatasetRequest(
            Path(origin["downloads"]),
            origin["name"],
            settings,
            origin["mirror"] and Path(origin["mirror"]),
            encoder=encoder_settings(encoder, "encoder") if encoder["kind"] in BUILT_IN else None,
            may_download=False,
        )
        with warnings.catch_warnings():  # These were given when the set was built.
            warnings.simplefilter("ignore", StreamStoreWarning)
            return getattr(read_dataset(request, scanner=None).dataset, split)
    except (StreamStoreError, OSError, ValueError, KeyError):
        return None
