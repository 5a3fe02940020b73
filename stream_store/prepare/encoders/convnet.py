"""The encoder that is trained on its own dataset."""

from pathlib import Path
from typing import Any, ClassVar

from stream_store._util.errors import require_pipeline
from stream_store._util.validation import Count, PositiveCount
from stream_store.prepare.encoders.base import Target, TorchSettings
from stream_store.prepare.encoders.interface import Encoder
from stream_store.prepare.sources.base import Rows


class ConvnetSettings(TorchSettings):
    """The settings of the small network that the CD-IMM paper trains on Omniglot."""

    is_trained: ClassVar[bool] = True

    epochs: PositiveCount | None = None
    seed: Count | None = None

    def train(self, rows: Rows, origin: str, path: Path) -> None:
        require_pipeline("torch", "safetensors")
        from stream_store.prepare.encoders.models.convnet import train

        train(rows, origin, path, self.epochs, self.seed)

    def load_on(self, compute: Any, target: Target) -> Encoder:
        from stream_store.prepare.encoders.models.convnet import Convnet

        assert target.network is not None
        return Convnet(target.network, compute)
