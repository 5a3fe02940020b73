"""Image backbones from transformers."""

import inspect
import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoImageProcessor

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models import blocks
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.image_checkpoint import (
    POOLED_OUTPUT,
    PROJECTED,
    ImageCheckpoint,
    Inputs,
)
from stream_store.prepare.encoders.models.image_pooling import (
    DESCRIPTIONS,
    check_class_token,
    pool_tokens,
)
from stream_store.prepare.encoders.models.pixel_input import example_image
from stream_store.prepare.encoders.models.pretrained import Pretrained
from stream_store.prepare.encoders.models.processor import Processor
from stream_store.prepare.encoders.models.vit import Vit, is_plain_vit
from stream_store.prepare.encoders.options import ImageOptions
from stream_store.prepare.sources.items import EachItem

_MASK = "pixel_attention_mask"  # SigLIP 2 NaFlex pads its patches.
_Pool = Callable[[Tensor, Inputs], Tensor]  # Maps a batch's normalised states to its features.


def image_encoder(
    pretrained: Pretrained, compute: Compute, options: ImageOptions
) -> BatchedEncoder:
    """Returns the fast encoder for a plain ViT, and the general one for any other model."""
    checkpoint, name = ImageCheckpoint(pretrained), pretrained.model
    processor = pretrained.from_transformers(AutoImageProcessor)
    steps = json.loads(processor.to_json_string())
    if is_plain_vit(checkpoint.model, processor, steps):
        return Vit(checkpoint.model, steps, compute, options, name)
    process = Processor(processor, options, name, _needed_size(checkpoint.model))
    return AnyBackbone(checkpoint, process, options.recorded(steps), compute, options, name)


def _needed_size(model: Any) -> tuple[int, int] | None:
    """A model that must be told to interpolate its positions has them for one size alone."""
    config = getattr(model.config, "vision_config", model.config)
    size = getattr(config, "image_size", None)
    signatures = (inspect.signature(module.forward) for module in model.modules())
    if not size or not any("interpolate_pos_encoding" in each.parameters for each in signatures):
        return None
    return (size, size) if isinstance(size, int) else (size[0], size[1])


class AnyBackbone(BatchedEncoder):
    """Gives the input of a checkpoint's classifier, its projected embedding or its pooled output.

    For a checkpoint with none of these, it gives the class token or else the mean over positions.
    """

    chunk_rows = 16  # The inputs are float32.

    def __init__(
        self,
        checkpoint: ImageCheckpoint,
        processor: Processor,
        steps: Any,
        compute: Compute,
        options: ImageOptions,
        name: str,
    ) -> None:
        self._checkpoint, self._pooling = checkpoint, options.pooling
        self._input_names = processor.input_names
        self.prepare = EachItem(processor)
        example = [torch.from_numpy(each[None]) for each in processor(example_image())]
        with torch.no_grad():
            inputs = dict(zip(self._input_names, example, strict=True))
            self._own_output = self._choose_output(inputs, name)
        super().__init__(compute, 8, 128, preprocessing=steps, output=self._description())
        checkpoint.model.to(compute.device, compute.dtype)
        inputs = self._inputs(map(compute.upload, example))
        self._pool: _Pool = self._pool_states
        if options.layers and self._own_output:
            self._pool = self._find_own_pool(inputs, name)
        self._blocks = blocks.BlockReader(checkpoint.model, options, name, *self._steps(inputs))
        self.metadata |= self._blocks.metadata

    def collate(self, inputs: list[Any]) -> tuple[Any, ...]:
        if len({each[0].shape for each in inputs}) == 1:
            return tuple(map(self.compute.stack, zip(*inputs, strict=True)))
        # Some processors keep proportions, and each image is then a batch by itself.
        return tuple(array[None] for each in inputs for array in each)

    def forward(self, *tensors: Any) -> Tensor:
        count, features = len(self._input_names), []
        for start in range(0, len(tensors), count):
            inputs = self._inputs(tensors[start : start + count])
            features.append(self._blocks.read(*self._steps(inputs)))
        return torch.cat(features)

    def _steps(self, inputs: Inputs) -> tuple[blocks.ForwardPass, blocks.Pool]:
        return lambda: self._features(inputs), lambda states: self._pool(states, inputs)

    def _inputs(self, tensors: Any) -> Inputs:
        pixels, *others = tensors
        return dict(zip(self._input_names, (pixels.to(self.compute.dtype), *others), strict=True))

    def _features(self, inputs: Inputs) -> Tensor:
        if self._own_output:
            return self._checkpoint.own_features(inputs)
        return self._pool_states(self._checkpoint.last_states(inputs), inputs)

    def _pool_states(self, states: Tensor, inputs: Inputs) -> Tensor:
        if states.ndim == 4:
            return states.mean((2, 3))
        pooling = self._pooling or ("cls" if self._checkpoint.has_class_token else "mean")
        return pool_tokens(states, pooling, self._checkpoint.prefix_tokens, inputs.get(_MASK))

    def _choose_output(self, example: Inputs, name: str) -> str | None:
        """Returns the checkpoint's own output, or None if `_pool_states` gives the features."""
        checkpoint, own = self._checkpoint, self._checkpoint.own_output
        if own == PROJECTED:
            if self._pooling:
                raise StreamStoreError(
                    f"{name} was trained to project one particular vector, so leave `pooling` out."
                )
            return own
        if self._pooling:
            check_class_token(self._pooling, checkpoint.has_class_token, name)
            if checkpoint.last_states(example).ndim != 3:
                raise blocks.no_blocks(name, "pooling")
            return None
        if own is None or (own == POOLED_OUTPUT and not checkpoint.gives_pooled_output(example)):
            return None
        # Where the two agree, stored features keep their description and their last bits.
        agrees = blocks.reproduces(
            lambda: self._pool_states(checkpoint.last_states(example), example),
            checkpoint.own_features(example),
        )
        return None if agrees else own

    def _description(self) -> str:
        if self._pooling:
            return DESCRIPTIONS[self._pooling]
        if self._own_output:
            return self._own_output
        if self._checkpoint.is_masked_autoencoder:
            return f"{DESCRIPTIONS['cls']}, with no patch masked"
        has_class_token = self._checkpoint.has_class_token
        return DESCRIPTIONS["cls"] if has_class_token else "last hidden state, averaged"

    def _find_own_pool(self, example: Inputs, name: str) -> _Pool:
        """Returns the steps that lead from the last block to the checkpoint's own features."""
        run = partial(self._features, example)
        trace = blocks.traced(self._checkpoint.model, run, name, "layers")
        states = trace.token_norm(trace.states[-1])
        for pool in _known_pools(self._checkpoint, trace.pooled_norm):
            if blocks.reproduces(partial(pool, states, example), trace.features):
                return pool
        raise blocks.unreadable_blocks(name)


def _known_pools(checkpoint: ImageCheckpoint, norm: nn.Module) -> Iterator[_Pool]:
    """Yields the ways in which checkpoints pool tokens. `norm` is what follows the pooling."""
    model, prefix = checkpoint.model, checkpoint.prefix_tokens
    project = getattr(model, "visual_projection", nn.Identity())
    yield lambda states, inputs: project(norm(states[:, 0]))  # CLIP
    yield lambda states, inputs: norm(states[:, prefix:].mean(1))  # BEiT
    yield lambda states, inputs: states[:, prefix:].mean(1)  # CLIP's classifier
    yield lambda states, inputs: torch.cat([states[:, 0], states[:, prefix:].mean(1)], 1)  # DINOv2
    for head in model.modules():
        if type(head).__name__.endswith("AttentionPoolingHead"):  # SigLIP
            yield partial(_attend, head)


def _attend(head: nn.Module, states: Tensor, inputs: Inputs) -> Tensor:
    return head(states, inputs[_MASK]) if _MASK in inputs else head(states)
