"""Engines decide where shards are made: in this process, or on a Ray cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from stream_store.prepare.encoders import Encoder, load_encoder
from stream_store.prepare.opening import Request
from stream_store.prepare.settings import EncoderSettings, Execution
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
        network = network_path(self.request.root, self.name)
        return load_encoder(self.settings, self.content, device, network, self.execution.compile)


class Description(NamedTuple):
    facts: dict[str, Any]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, encoder: Encoder, item: Any) -> "Description":
        return cls(encoder.facts, encoder.encode(encoder.prepare([item])).shape[1:])


class Engine(Protocol):
    def describe(self, item: Any) -> Description:
        """Tries the encoder on one item, where it will run."""

    def run(self, work: Work, pieces: list[Piece], advance: Advance) -> None: ...

    def close(self) -> None: ...


def start_engine(job: Job) -> Engine:
    if job.execution.engine == "ray":
        from stream_store.prepare.engines.on_ray import RayEngine

        return RayEngine(job)
    from stream_store.prepare.engines.local import LocalEngine

    return LocalEngine(job)
