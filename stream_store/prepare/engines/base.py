"""What an engine is given, and what it must do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from stream_store.prepare.encoders.base import Encoder, EncoderSettings, Target
from stream_store.prepare.encoders.trial import Trial, trial_items
from stream_store.prepare.opening import Request
from stream_store.prepare.settings import Execution
from stream_store.prepare.sources.base import Content, Rows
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


def items_to_try(rows: Rows) -> list[Any]:
    """From the first rows, since some sources only read forwards."""
    return trial_items(rows.load(int(row)) for row in rows.ids)


class Engine(Protocol):
    """Runs an encoder over shards."""

    def try_out(self, rows: Rows) -> Trial:
        """Tries the encoder on a few rows, where it will run, and refuses it if it is unsound."""

    def run(self, work: Work, pieces: list[Piece], advance: Advance) -> None:
        """Makes those shards, and tells `advance` of the rows that it encodes."""

    def close(self) -> None:
        """Stops whatever it started."""
