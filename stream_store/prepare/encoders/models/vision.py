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
from stream_store.prepare.encoders.models import blocks, image_pooling
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.encoders.models.image_checkpoint import (
    POOLED_OUTPUT,
    PROJECTED,
    ImageCheckpoint,
    Inputs,
)
from stream_store.prepare.encoders.models.pixel_input import example_image
from stream_store.prepare.encoders.models.pretrained import Pretrained
from stream_store.prepare.encoders.models.processor import Processor
from stream_store.prepare.encoders.models.vit import Vit, is_plain_vit
from stream_store.prepare.encoders.options import ImageOptions
from stream_store.prepare.sources.items import MapOverItems

_MASK = "pixel_attention_mask"  # SigLIP 2 NaFlex pads its patches.
_Pool = Callable[[Tensor, Inputs], Tensor]  # Maps a batch's normalised states to its features.


def image_encoder(
    pretrained: Pretrained, compute: Compute, options: ImageOptions
) -> BatchedEncoder:
    """Returns the fast encoder for a plain ViT, and the general one for any other model."""
    checkpoint = ImageCheckpoint(pretrained)
    name = pretrained.model
    processor = pretrained.from_transformers(AutoImageProcessor)
    steps = json.loads(processor.to_json_string())
    if is_plain_vit(checkpoint.model, processor, steps):
        return Vit(checkpoint.model, steps, compute, options, name)
    wrapped = Processor(processor, options, name, _required_size(checkpoint.model))
    description = options.describe_preprocessing(steps)
    return ImageBackbone(checkpoint, wrapped, description, compute, options, name)


def _required_size(model: Any) -> tuple[int, int] | None:
    """Returns the only image size that a model takes, or None if it takes any size.

    A model that must be told to interpolate its position embeddings has them for one size only.
    """
    config = getattr(model.config, "vision_config", model.config)
    size = getattr(config, "image_size", None)
    parameters = (inspect.signature(module.forward).parameters for module in model.modules())
    if not size or not any("interpolate_pos_encoding" in names for names in parameters):
        return None
    return (size, size) if isinstance(size, int) else (size[0], size[1])


class ImageBackbone(BatchedEncoder):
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
        self._checkpoint = checkpoint
        self._pooling = options.pooling
        self._input_names = processor.input_names
        self.prepare = MapOverItems(processor)
        example = [torch.from_numpy(array[None]) for array in processor(example_image())]
        with torch.no_grad():
            inputs = dict(zip(self._input_names, example, strict=True))
            self._native_output = self._choose_output(inputs, name)
        output = self._describe_output()
        super().__init__(compute, cpu_budget=8, gpu_budget=128, preprocessing=steps, output=output)
        checkpoint.model.to(compute.device, compute.dtype)
        inputs = self._name_inputs(map(compute.upload, example))
        self._pool: _Pool = self._pool_states
        if options.layers and self._native_output:
            self._pool = self._find_native_pool(inputs, name)
        run, pool = self._run_and_pool(inputs)
        self._blocks = blocks.BlockReader(checkpoint.model, options, name, run, pool)
        self.metadata |= self._blocks.metadata

    def collate(self, inputs: list[Any]) -> tuple[Any, ...]:
        if len({arrays[0].shape for arrays in inputs}) == 1:
            return tuple(map(self.compute.stack, zip(*inputs, strict=True)))
        # Some processors keep proportions, and each image is then a batch by itself.
        return tuple(array[None] for arrays in inputs for array in arrays)

    def forward(self, *tensors: Any) -> Tensor:
        count = len(self._input_names)
        features = []
        for start in range(0, len(tensors), count):
            inputs = self._name_inputs(tensors[start : start + count])
            features.append(self._blocks.read(*self._run_and_pool(inputs)))
        return torch.cat(features)

    def _run_and_pool(self, inputs: Inputs) -> tuple[blocks.ForwardPass, blocks.Pool]:
        return lambda: self._features(inputs), lambda states: self._pool(states, inputs)

    def _name_inputs(self, tensors: Any) -> Inputs:
        pixels, *others = tensors
        return dict(zip(self._input_names, (pixels.to(self.compute.dtype), *others), strict=True))

    def _features(self, inputs: Inputs) -> Tensor:
        if self._native_output:
            return self._checkpoint.native_features(inputs)
        return self._pool_states(self._checkpoint.last_states(inputs), inputs)

    def _pool_states(self, states: Tensor, inputs: Inputs) -> Tensor:
        if states.ndim == 4:
            return states.mean((2, 3))
        pooling = self._pooling or ("cls" if self._checkpoint.has_class_token else "mean")
        return image_pooling.pool_tokens(
            states, pooling, self._checkpoint.prefix_tokens, inputs.get(_MASK)
        )

    def _choose_output(self, example: Inputs, name: str) -> str | None:
        """Returns the checkpoint's own output, or None if `_pool_states` gives the features."""
        checkpoint = self._checkpoint
        native = checkpoint.native_output
        if native == PROJECTED:
            if self._pooling:
                raise StreamStoreError(
                    f"{name} was trained to project one particular vector, so leave `pooling` out."
                )
            return native
        if self._pooling:
            image_pooling.check_class_token(self._pooling, checkpoint.has_class_token, name)
            if checkpoint.last_states(example).ndim != 3:
                raise blocks.no_blocks_error(name, "pooling")
            return None
        if native is None:
            return None
        if native == POOLED_OUTPUT and not checkpoint.gives_pooled_output(example):
            return None
        # If both ways agree, use `_pool_states`, so that the features and their description stay
        # exactly as they are in existing feature sets.
        agrees = blocks.reproduces(
            lambda: self._pool_states(checkpoint.last_states(example), example),
            checkpoint.native_features(example),
        )
        return None if agrees else native

    def _describe_output(self) -> str:
        if self._pooling:
            return image_pooling.DESCRIPTIONS[self._pooling]
        if self._native_output:
            return self._native_output
        if self._checkpoint.is_masked_autoencoder:
            return f"{image_pooling.DESCRIPTIONS['cls']}, with no patch masked"
        has_class_token = self._checkpoint.has_class_token
        return (
            image_pooling.DESCRIPTIONS["cls"] if has_class_token else "last hidden state, averaged"
        )

    def _find_native_pool(self, example: Inputs, name: str) -> _Pool:
        """Returns the steps that lead from the last block to the checkpoint's own features."""
        run = partial(self._features, example)
        trace = blocks.trace_blocks(self._checkpoint.model, run, name)
        states = trace.token_norm(trace.states[-1])
        for pool in _known_pools(self._checkpoint, trace.pooled_norm):
            if blocks.reproduces(partial(pool, states, example), trace.features):
                return pool
        raise blocks.unreadable_blocks_error(name)


def _known_pools(checkpoint: ImageCheckpoint, norm: nn.Module) -> Iterator[_Pool]:
    """Yields the ways in which checkpoints pool tokens. `norm` is what follows the pooling."""
    prefix = checkpoint.prefix_tokens
    project = getattr(checkpoint.model, "visual_projection", nn.Identity())
    yield lambda states, inputs: project(norm(states[:, 0]))  # CLIP
    yield lambda states, inputs: norm(states[:, prefix:].mean(1))  # BEiT
    yield lambda states, inputs: states[:, prefix:].mean(1)  # CLIP's classifier
    yield lambda states, inputs: torch.cat([states[:, 0], states[:, prefix:].mean(1)], 1)  # DINOv2
    for head in checkpoint.model.modules():
        if type(head).__name__.endswith("AttentionPoolingHead"):  # SigLIP
            yield partial(_pool_with_attention, head)


def _pool_with_attention(head: nn.Module, states: Tensor, inputs: Inputs) -> Tensor:
    return head(states, inputs[_MASK]) if _MASK in inputs else head(states)
