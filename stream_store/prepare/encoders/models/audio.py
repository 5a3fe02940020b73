"""Audio backbones from transformers."""

import math
from collections import defaultdict
from typing import Any, Literal

import numpy as np
import torch
import transformers
from transformers import AutoConfig, AutoFeatureExtractor, AutoModel

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import Notice
from stream_store.prepare.encoders.models import padding, waveforms
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.blocks import BlockReader
from stream_store.prepare.encoders.models.clips import Clip, ClipInput
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.pretrained import Pretrained
from stream_store.prepare.encoders.options import OutputOptions
from stream_store.prepare.sources.audio import RESAMPLING
from stream_store.prepare.sources.items import MapOverItems

MIN_CLIP_SECONDS = 0.025  # This makes one frame. A shorter clip is padded with silence.
FRAMES_PER_SECOND = 50  # The rate of Whisper and wav2vec 2.0. Batch budgets also use it.
_INPUT_NAMES = ("input_values", "input_features")
_AST_MODEL_TYPE = "audio-spectrogram-transformer"
_WHISPER_CLASSIFIER = "WhisperForAudioClassification"

Output = Literal["cls", "mean", "last", "two tokens", "weighted sum", "x-vector"]
_DESCRIPTIONS: dict[Output, str] = {
    "cls": "last hidden state of the first token",
    "mean": "mean of the last hidden states over the clip's frames",
    "last": "last hidden state of the clip's last frame",
    "two tokens": "mean of the last hidden states of the class and distillation tokens",
    "weighted sum": "mean over the clip's frames of the classifier's weighted sum of hidden states",
    "x-vector": "x-vector embedding",
}
_HEAD_OUTPUTS = ("weighted sum", "x-vector")  # These need weights from the checkpoint's head.


class AudioTransformer(BatchedEncoder):
    """Gives what a checkpoint's classifier reads, or else the mean of its last hidden states.

    A linear projector that comes before a classifier's mean counts as part of the classifier,
    because the two steps can be swapped. Models that cannot ignore padding are given only inputs
    of one shape together.
    """

    varied_shapes = True

    def __init__(self, pretrained: Pretrained, compute: Compute, options: OutputOptions) -> None:
        name = pretrained.model
        config = pretrained.from_transformers(AutoConfig)
        saved_class = (config.architectures or [""])[0]
        self._output: Output = options.pooling or _classifier_input(config, saved_class)
        if options.layers and self._output in _HEAD_OUTPUTS:
            raise StreamStoreError(
                f"the features of {name} are not pooled from its last block: they are the "
                f"{_DESCRIPTIONS[self._output]}. To use `layers`, also set `pooling`, such as mean."
            )
        self._load_model(pretrained, compute, config, saved_class)
        extractor = pretrained.from_transformers(AutoFeatureExtractor)
        clip_input = self._clip_input(extractor, config, saved_class)
        self.prepare = MapOverItems(clip_input)
        self._window = _window_seconds(config, extractor)  # In seconds, or None.
        self._is_whisper = config.model_type == "whisper"
        # A clip of 120 s takes 8 MB at 16 kHz. An input of a fixed length takes about 1 MB.
        self.chunk_rows = 8 if self._window else 2
        # The clips that are sorted together take about 40 MB on the CPU, and 300 MB on a GPU.
        self.sorted_batches = 32 if compute.device.type == "cpu" else 8
        extent = f"the first {self._window:g} s" if self._window else "the whole clip"
        rate = extractor.sampling_rate
        unpadded = ", without the extractor's padding" if clip_input.drops_padding else ""
        super().__init__(
            compute,
            cpu_budget=20 * FRAMES_PER_SECOND,
            gpu_budget=600 * FRAMES_PER_SECOND,
            preprocessing=f"{RESAMPLING} to {rate} Hz; {extent}; its feature extractor",
            output=_DESCRIPTIONS[self._output] + unpadded,
            **({"pooling": options.pooling} if options.pooling else {}),
        )
        self._blocks = self._block_reader(options, clip_input, name)
        self.metadata |= self._blocks.metadata
        if self._window:
            self.notices = [Notice("clips-truncated", f"{name} reads only {extent} of a clip.")]

    def _load_model(
        self, pretrained: Pretrained, compute: Compute, config: Any, saved_class: str
    ) -> None:
        # A Whisper classifier has no decoder, and AutoModel would want one.
        with_head = self._output in _HEAD_OUTPUTS or saved_class == _WHISPER_CLASSIFIER
        model = pretrained.backbone(getattr(transformers, saved_class) if with_head else AutoModel)
        if model.main_input_name not in _INPUT_NAMES:
            raise StreamStoreError(f"{pretrained.model} is not an audio model.")
        self._input_name = model.main_input_name
        if self._output == "weighted sum":
            self._layer_weights = model.layer_weights.softmax(-1).to(compute.device)
        if saved_class == _WHISPER_CLASSIFIER:
            model = model.encoder
        elif self._output == "weighted sum":
            model = model.base_model
        elif config.is_encoder_decoder:
            model = model.get_encoder()
        self._model = model.to(compute.device)
        self._convolutions = None
        if waveforms.is_maskable(config) and self._output != "x-vector":
            self._convolutions = model.feature_extractor
            model.feature_extractor = torch.nn.Identity()  # From now on, the model takes frames.

    def _clip_input(self, extractor: Any, config: Any, saved_class: str) -> ClipInput:
        # This extractor may add a frame of padding, which a classifier does not read.
        drops_padding = config.model_type == "wav2vec2-bert" and _has_classifier(saved_class)
        min_frames = 2 if drops_padding else 1
        if self._output == "x-vector":
            # The head's convolutions must leave two frames, or they have no standard deviation.
            spans = zip(config.tdnn_kernel, config.tdnn_dilation, strict=True)
            min_frames += 1 + sum((kernel - 1) * dilation for kernel, dilation in spans)
        min_seconds = MIN_CLIP_SECONDS + (min_frames - 1) / FRAMES_PER_SECOND
        return ClipInput(extractor, self._input_name, min_seconds, drops_padding)

    def _block_reader(self, options: OutputOptions, prepare: ClipInput, name: str) -> BlockReader:
        tensors: tuple[Any, ...] = ()
        if options.layers:
            noise = np.random.default_rng(0).uniform(-0.5, 0.5, prepare.extractor.sampling_rate)
            tensors = self._batch([(prepare.values(noise.astype(np.float32)), np.ones(1))])
        return BlockReader(
            self._model,
            options,
            name,
            run=lambda: self._features(*tensors),
            pool=lambda states: self._pool(states, tensors[1]),
            first_tokens={"cls": 1, "two tokens": 2}.get(self._output),
        )

    def size(self, prepared: Any) -> int:
        return int((self._window or prepared[1][0]) * FRAMES_PER_SECOND) + 1

    def run(self, inputs: list[Any]) -> torch.Tensor:
        groups = defaultdict(list)
        for row, (values, _) in enumerate(inputs):
            groups[values.shape if self._convolutions is None else "padded"].append(row)
        features: dict[int, torch.Tensor] = {}
        for rows in groups.values():
            with self.compute.autocast():
                outputs = self._forward(*self._batch([inputs[row] for row in rows])).float()
            features.update(zip(rows, outputs, strict=True))
        return torch.stack([features[row] for row in range(len(inputs))])

    def _batch(self, clips: list[Clip]) -> tuple[Any, ...]:
        """Returns the arguments of `_features`, on the device."""
        upload = self.compute.upload
        values = [clip_values for clip_values, _ in clips]
        if self._convolutions is not None:
            lengths = [len(clip_values) for clip_values in values]
            samples = upload(np.concatenate(values)).split(lengths)
            frames, counts = waveforms.padded_frames(self._convolutions, list(samples))
            is_real = upload(padding.non_padding_mask(counts))
            if self._output == "weighted sum":  # The model itself is run, and it masks samples.
                return frames, is_real, upload(padding.non_padding_mask(lengths)).long()
            return frames, is_real
        stacked = upload(self.compute.stack(values))
        if not self._is_whisper:
            return stacked, None
        # Whisper's input is always 30 s long, and most of it is usually padding.
        counts = [math.ceil(seconds[0] * FRAMES_PER_SECOND) for _, seconds in clips]
        width = self._model.config.max_source_positions
        return stacked, upload(padding.non_padding_mask(counts, width))

    def forward(self, *tensors: Any) -> torch.Tensor:
        return self._blocks.read(
            lambda: self._features(*tensors), lambda states: self._pool(states, tensors[1])
        )

    def _features(self, values: torch.Tensor, is_real: Any, mask: Any = None) -> torch.Tensor:
        if self._output == "x-vector":
            return self._model(values).embeddings
        if self._output == "weighted sum":
            outputs = self._model(values, attention_mask=mask, output_hidden_states=True)
            means = [padding.pool(states, is_real, "mean") for states in outputs.hidden_states]
            return (torch.stack(means, -1) * self._layer_weights).sum(-1)
        if self._convolutions is not None:
            return self._pool(waveforms.last_states(self._model, values, is_real), is_real)
        return self._pool(self._model(values).last_hidden_state, is_real)

    def _pool(self, states: torch.Tensor, is_real: Any) -> torch.Tensor:
        """Turns hidden states that have passed the final norm into features."""
        if self._output in ("cls", "mean", "last"):
            return padding.pool(states, is_real, self._output)
        return states[:, :2].float().mean(1)


def _has_classifier(saved_class: str) -> bool:
    """Returns whether a checkpoint was saved with one of transformers' own classifiers."""
    is_classifier = saved_class.endswith(("Classification", "ForXVector"))
    return is_classifier and hasattr(transformers, saved_class)


def _classifier_input(config: Any, saved_class: str) -> Output:
    """Returns what a checkpoint's classifier reads. Without a classifier, that is the mean."""
    if not _has_classifier(saved_class):
        return "mean"
    if saved_class.endswith("ForXVector"):
        return "x-vector"
    if config.model_type == _AST_MODEL_TYPE:
        return "two tokens"
    return "weighted sum" if getattr(config, "use_weighted_layer_sum", False) else "mean"


def _window_seconds(config: Any, extractor: Any) -> float | None:
    """Returns the length to which the feature extractor cuts or pads every clip, if it does."""
    if config.model_type == _AST_MODEL_TYPE:
        return extractor.max_length / 100
    return getattr(extractor, "chunk_length", None)
