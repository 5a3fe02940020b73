"""Trains the network behind a `convnet` feature set."""

from stream_store._util.errors import require_pipeline
from stream_store._util.seeding import digest
from stream_store.prepare.opening import Request, open_dataset
from stream_store.prepare.settings import EncoderSettings
from stream_store.store.layout import network_path


def train_network(name: str, request: Request, settings: EncoderSettings) -> None:
    """It is given the training split alone, so no test row shapes the features."""
    require_pipeline("torch", "safetensors")
    from stream_store.prepare.encoders.convnet import train

    path = network_path(request.root, name)
    if request.known_content:
        settings.check_reads(request.known_content, request.name)
    opened = open_dataset(request)
    settings.check_reads(opened.content, request.name)
    train(opened.dataset.train, digest(opened.dataset.facts), path, settings.epochs, settings.seed)
