"""What an engine is given, and what it must do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from stream_store.prepare.encoders.base import Encoder, EncoderSettings, Target
from stream_store.prepare.opening import Request
from stream_store.prepare.settings import Execution
from stream_store.prepare.sources.base import Content
from stream_store.prepare.work import Piece, Work
from stream_store.store.layout import network_path

Advance = Callable[[int], object]


@dataclass(frozen=True)
class Job:
    """All that a worker needs to be told."""

    name: str
    request: Request
    content: Content
    settings: EncoderSettings
    execution: Execution

    def encoder(self, device: str) -> Encoder:
        """Loads the encoder in this process."""
        self.request.find_modules()
        network = network_path(self.request.root, self.name)
        return self.settings.load(Target(self.content, device, self.execution.compile, network))


class Description(NamedTuple):
    metadata: dict[str, Any]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, encoder: Encoder, item: Any) -> "Description":
        return cls(encoder.metadata, encoder.encode(encoder.prepare([item])).shape[1:])


class Engine(Protocol):
    def describe(self, item: Any) -> Description:
        """Tries the encoder on one item, where it will run."""

    def run(self, work: Work, pieces: list[Piece], advance: Advance) -> None: ...

    def close(self) -> None: ...
