"""Audio backbones from transformers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import pad
from transformers import AutoConfig, AutoFeatureExtractor, AutoModel

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.pretrained import Pretrained
from stream_store.prepare.sources.audio import RESAMPLING, AudioFile
from stream_store.store.reader import Features

# Once their first convolutions have seen each clip alone, a mask hides all padding from these.
MASKABLE = ("wav2vec2", "hubert", "wavlm", "unispeech", "unispeech-sat")
SHORTEST_SECONDS = 0.025  # one frame's worth; a shorter clip is padded with silence
FRAMES_A_SECOND = 50  # in Whisper, and in the budget of a batch
_INPUTS = ("input_values", "input_features")


class Clip(NamedTuple):
    """It is decoded with its batch: a shard of decoded clips might not fit in memory."""

    file: AudioFile
    seconds: float


class _EachAlone(torch.nn.Module):
    """Runs wav2vec2's convolutions clip by clip, since their norm over time would see padding."""

    def __init__(self, convolutions: torch.nn.Module) -> None:
        super().__init__()
        self.convolutions = convolutions
        self.lengths: list[int] = []  # of the next batch's clips
        self.frames: list[int] = []  # that the last batch's clips became

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        """The clips' frames, padded."""
        clips = zip(samples, self.lengths, strict=True)
        frames = [self.convolutions(clip[None, :length])[0] for clip, length in clips]
        self.frames = [each.shape[1] for each in frames]
        return torch.stack([pad(each, (0, max(self.frames) - each.shape[1])) for each in frames])


class AudioTransformer(BatchedEncoder):
    """The mean of the last hidden states over a clip's frames.

    Models that cannot ignore padding are given only inputs of one shape together.
    """

    chunk_rows = 8
    sorted_batches = 32
    varied_shapes = True

    def __init__(self, pretrained: Pretrained, compute: Compute) -> None:
        config = pretrained.from_transformers(AutoConfig)
        model = pretrained.backbone(AutoModel)
        if model.main_input_name not in _INPUTS:
            raise StreamStoreError(f"{pretrained.model} is not an audio model.")
        self._extractor = pretrained.from_transformers(AutoFeatureExtractor)
        self._rate = self._extractor.sampling_rate
        self._input = model.main_input_name
        self._model = (model.get_encoder() if config.is_encoder_decoder else model).to(
            compute.device
        )
        self._alone = None
        altered = getattr(config, "add_adapter", False) or getattr(
            config, "conv_pos_batch_norm", False
        )
        if config.model_type in MASKABLE and not altered:
            self._alone = model.feature_extractor = _EachAlone(model.feature_extractor)
        self._window = _window_seconds(config, self._extractor)
        self._is_whisper = config.model_type == "whisper"
        heard = f"the first {self._window:g} s" if self._window else "the whole clip"
        super().__init__(
            compute,
            cpu_budget=20 * FRAMES_A_SECOND,
            gpu_budget=600 * FRAMES_A_SECOND,
            preprocessing=f"{RESAMPLING} to {self._rate} Hz; {heard}; its feature extractor",
            output="mean of the last hidden states over the clip's frames",
        )
        if self._window:
            self.notes = [f"{pretrained.model} hears only {heard} of a clip."]

    def prepare(self, items: Sequence[AudioFile]) -> list[Clip]:
        return [Clip(item, item.seconds()) for item in items]

    def size(self, prepared: Any) -> int:
        return int((self._window or prepared.seconds) * FRAMES_A_SECOND) + 1

    def run(self, inputs: list[Any]) -> torch.Tensor:
        values = [self._values(clip.file.samples(self._rate)) for clip in inputs]
        if self._alone:
            return self._padded(values, self._alone)
        by_shape, features = defaultdict(list), {}
        for row, each in enumerate(values):
            by_shape[each.shape].append(row)
        for rows in by_shape.values():
            hidden = self._hidden(np.stack([values[row] for row in rows]))
            for row, states in zip(rows, hidden, strict=True):
                # Whisper's input is always 30 s, most of which would be its padding.
                real = int(np.ceil(inputs[row].seconds * FRAMES_A_SECOND))
                features[row] = (states[:real] if self._is_whisper else states).mean(0)
        return torch.stack([features[row] for row in range(len(inputs))])

    def _values(self, samples: Features) -> Features:
        samples = np.pad(samples, (0, max(int(SHORTEST_SECONDS * self._rate) - len(samples), 0)))
        extracted = self._extractor(samples, sampling_rate=self._rate, return_tensors="np")
        return extracted[self._input][0]

    def _padded(self, values: list[Features], alone: _EachAlone) -> torch.Tensor:
        alone.lengths = [len(each) for each in values]
        real = np.arange(max(alone.lengths)) < np.array(alone.lengths)[:, None]
        samples = np.zeros(real.shape, np.float32)
        samples[real] = np.concatenate(values)
        hidden = self._hidden(samples, attention_mask=self.compute.upload(real.astype(np.int64)))
        return torch.stack(
            [s[:count].mean(0) for s, count in zip(hidden, alone.frames, strict=True)]
        )

    def _hidden(self, values: Features, **mask: torch.Tensor) -> torch.Tensor:
        with self.compute.autocast():
            return self._model(self.compute.upload(values), **mask).last_hidden_state.float()


def _window_seconds(config: Any, extractor: Any) -> float | None:
    """The length to which a model's feature extractor cuts or pads every clip, if it does."""
    if config.model_type == "audio-spectrogram-transformer":
        return extractor.max_length / 100
    return getattr(extractor, "chunk_length", None)
