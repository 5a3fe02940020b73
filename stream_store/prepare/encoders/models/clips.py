"""Turns sound files into the inputs of an audio model. This runs in worker processes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_store.prepare.sources.audio import AudioFile

Clip = tuple[NDArray[np.float32], NDArray[np.float64]]  # A model's input, and [its seconds].


@dataclass(frozen=True)
class ClipInput:
    """Decodes and resamples a clip, and runs a model's feature extractor on it.

    Attributes:
        extractor: The feature extractor, from transformers.
        input_name: Which of the extractor's outputs the model reads.
        min_seconds: A shorter clip is padded with silence.
        drops_padding: Whether to leave out the frames that the extractor marks as padding.
    """

    extractor: Any
    input_name: str
    min_seconds: float
    drops_padding: bool = False

    def __call__(self, item: AudioFile) -> Clip:
        return self.values(item.samples(self.extractor.sampling_rate)), np.array([item.seconds()])

    def values(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        """Returns the model's input for samples that are at the extractor's rate."""
        rate = self.extractor.sampling_rate
        samples = np.pad(samples, (0, max(int(self.min_seconds * rate) - len(samples), 0)))
        extracted = self.extractor(samples, sampling_rate=rate, return_tensors="np")
        values = extracted[self.input_name][0]
        if self.drops_padding:
            values = values[extracted["attention_mask"][0] == 1]
        return np.ascontiguousarray(values, np.float32)
