"""Novelty detectors. They receive the statistics of each batch, and never see a stream.

Any object with the method of `Detector` can be used. The classes here are the built-in ones.
"""

import os
from pathlib import Path
from typing import Any, Protocol

from typing_extensions import TypedDict

from stream_store._util import methods
from stream_store._util.errors import CorruptStoreError
from stream_store._util.registry import Registry


class Detector(Protocol):
    """The interface that `evaluate` requires of a detector."""

    def update(self, statistics: Any) -> bool:
        """Takes one batch's `statistics` by name, and returns whether a new task has begun."""


BUILT_IN = {
    "z": f"{__name__}.z:Z",
    "similarity": f"{__name__}.similarity:Similarity",
    "bayes": f"{__name__}.bayes:Bayes",
    "peak": f"{__name__}.peak:Peak",
    "ewma": f"{__name__}.ewma:EWMA",
    "one-shot": f"{__name__}.one_shot:OneShot",
    "energy": f"{__name__}.energy:Energy",
    "metasup": f"{__name__}.metasup:MetaSup",
    "mean-shift": f"{__name__}.mean_shift:MeanShift",
}
REGISTRY = Registry("detector", BUILT_IN)

__getattr__, _CLASSES = REGISTRY.exports(__name__)
__all__ = ["BUILT_IN", "Detector", "load", *_CLASSES]


def __dir__() -> list[str]:
    return __all__


class _DetectorMetadata(TypedDict):
    name: str
    options: dict[str, Any]
    tuned_on: list[str]


def load(path: str | os.PathLike[str]) -> Any:
    """Loads a detector that was written by its `save` method.

    A file can name only a built-in detector.

    Args:
        path: The safetensors file.

    Raises:
        CorruptStoreError: If the file is damaged, or holds something else.
    """
    from stream_store._util import tensor_files  # Importing numpy would slow down `--help`.

    metadata, arrays = tensor_files.read(Path(path), "detector", _DetectorMetadata)
    try:
        if metadata["name"] not in BUILT_IN:
            raise KeyError(metadata["name"])
        detector = methods.build(REGISTRY.load(metadata["name"]), metadata["options"], {})
        detector._restore(arrays)  # noqa: SLF001
    except (KeyError, TypeError, RuntimeError) as error:
        raise CorruptStoreError(f"{path} is damaged ({error!r}). Train it again.") from None
    detector.tuned_on = metadata["tuned_on"]
    return detector
