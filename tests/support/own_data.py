"""Reads the user's files as `add` does, short of encoding them."""

from pathlib import Path

from helpers import loaded

from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.opening import DatasetRequest, open_dataset
from stream_store.prepare.settings import DatasetSettings


def opened(path, encoder=None, **options):
    settings = DatasetSettings(path=str(path), **options)
    encoder = encoder and encoder_settings({"kind": encoder}, "test")
    return open_dataset(DatasetRequest(Path(), "mine", settings, encoder=encoder)).dataset


def labelled(dataset, split=None):
    """(item, label's name) in source order, of one split or of both."""
    splits = [getattr(dataset, name) for name in ([split] if split else ["train", "test"])]
    found = {
        row: (loaded(rows, row), dataset.class_names[label])
        for rows in splits
        for row, label in zip(rows.ids.tolist(), rows.labels, strict=True)
    }
    return [found[row] for row in sorted(found)]
