"""Reads the features of chosen transformer blocks during a model's one forward pass.

It works for models from transformers and from timm, and has no table of families. The blocks and
the final norm are found by watching the model run on an example.
"""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.options import OutputOptions

ForwardPass = Callable[[], Tensor]  # Runs the model on one batch, and returns its usual features.
Pool = Callable[[Tensor], Tensor]  # Maps that batch's (rows, tokens, width) states to features.

_ATTENTION = re.compile("attn|attention", re.IGNORECASE)
# The largest relative error that counts as rounding, when the same work is done in another order.
_MAX_ROUNDING_ERROR = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


@dataclass(frozen=True)
class Trace:
    """What one forward pass showed about a transformer.

    Attributes:
        blocks: The model's own list of its blocks.
        states: Each block's output for the example.
        features: What the pass returned.
        token_norm: The final norm, if the model applies it to every token, or else an identity.
        pooled_norm: The final norm, if the model applies it after pooling, or else an identity.
    """

    blocks: nn.ModuleList | nn.Sequential
    states: list[Tensor]
    features: Tensor
    token_norm: nn.Module
    pooled_norm: nn.Module


class BlockReader:
    """Gives the features that the `layers` option asks for. Without it, it changes nothing.

    Each block's output goes through the final norm and `pool` as soon as it is computed, so no
    hidden states are kept. Blocks after the last wanted one are removed from the model.

    Attributes:
        metadata: The entries to merge into the encoder's metadata.
    """

    def __init__(
        self,
        model: nn.Module,
        options: OutputOptions,
        name: str,
        run: ForwardPass,
        pool: Pool,
        first_tokens: int | None = None,
    ) -> None:
        """Checks on an example that the last block, read in this way, gives the usual features.

        Args:
            model: The model, already on its device. `run` must call its blocks as modules.
            options: The encoder's options.
            name: The model's name, for messages.
            run: Returns the usual features of an example batch.
            pool: Turns that batch's states, which have passed the final norm, into features. It
                includes any projection.
            first_tokens: If `pool` reads only this many leading tokens, only they are normalised.

        Raises:
            StreamStoreError: The model has no such blocks, or the check fails.
        """
        self.metadata: dict[str, Any] = {}
        self._first_tokens = first_tokens
        self._pool: Pool | None = None
        self._pooled: list[Tensor] = []
        self._run_gives_last = True
        if options.layers is None:
            return
        trace = trace_blocks(model, run, name)
        self._norm = trace.token_norm
        if not reproduces(lambda: self._features(trace.states[-1], pool), trace.features):
            raise unreadable_blocks_error(name)
        self.metadata = options.layer_metadata(len(trace.blocks), name)
        numbers = self.metadata["layers"]
        expected = self._features(trace.states[numbers[-1]], pool)
        self._run_gives_last = drop_later_blocks(trace.blocks, numbers[-1], run, expected)
        hooked_numbers = numbers[:-1] if self._run_gives_last else numbers
        for number in hooked_numbers:
            trace.blocks[number].register_forward_hook(self._on_block)

    def read(self, run: ForwardPass, pool: Pool) -> Tensor:
        """Returns one batch's features, with the blocks side by side in block order."""
        self._pool, self._pooled = pool, []
        try:
            final = run()
            parts = [*self._pooled, final] if self._run_gives_last else self._pooled
        finally:
            self._pool, self._pooled = None, []
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def _on_block(self, block: nn.Module, inputs: Any, output: Any) -> None:
        if self._pool is not None:
            # Without the copy, the features could be a view that keeps the whole state alive.
            self._pooled.append(self._features(hidden_states_of(output), self._pool).clone())

    def _features(self, states: Tensor, pool: Pool) -> Tensor:
        return pool(self._norm(states[:, : self._first_tokens]))


def trace_blocks(model: nn.Module, run: ForwardPass, name: str) -> Trace:
    """Finds a model's blocks and final norm by watching `run`.

    Raises:
        StreamStoreError: The model does not run exactly one stack of attention blocks of one shape.
    """
    features, calls = _record_calls(model, run)
    stacks = _find_stacks(model, calls)
    if len(stacks) != 1:
        raise no_blocks_error(name, "layers")
    blocks = stacks[0]
    last = [call.module for call in calls].index(blocks[-1])
    norm = next((call for call in calls[last + 1 :] if _is_norm(call.module)), None)
    outputs = {call.module: call.output for call in calls}
    return Trace(
        blocks,
        [outputs[block] for block in blocks],
        features,
        token_norm=norm.module if norm and len(norm.input_shape) == 3 else nn.Identity(),
        pooled_norm=norm.module if norm and len(norm.input_shape) == 2 else nn.Identity(),
    )


def no_blocks_error(name: str, option: str) -> StreamStoreError:
    """Returns the error for an option that only a plain transformer supports."""
    return StreamStoreError(
        f"`{option}` needs a transformer with one stack of separate blocks that all have the same "
        f"width and tokens, such as ViT or BERT. {name} is not one, so leave `{option}` out."
    )


def unreadable_blocks_error(name: str) -> StreamStoreError:
    """Returns the error for a model whose last block does not lead to its usual features."""
    return StreamStoreError(
        f"`layers` cannot be used with {name}, because its last block, after the final norm and "
        "the pooling, does not give the model's usual features. Leave `layers` out."
    )


def hidden_states_of(output: Any) -> Any:
    """Returns the hidden states in what a block returned, which may be a tuple."""
    return output[0] if isinstance(output, tuple | list) and output else output


def reproduces(compute: ForwardPass, expected: Tensor) -> bool:
    """Returns whether `compute` runs and gives the expected features, apart from rounding."""
    try:
        with torch.no_grad():
            actual = compute()
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, IndexError, ValueError):  # The model does not allow this shortcut.
        return False
    if actual.shape != expected.shape:
        return False
    tolerance = _MAX_ROUNDING_ERROR[expected.dtype] * torch.linalg.vector_norm(expected.float())
    return bool(torch.linalg.vector_norm(actual.float() - expected.float()) <= tolerance)


def drop_later_blocks(
    blocks: nn.ModuleList | nn.Sequential, last: int, run: ForwardPass, expected: Tensor
) -> bool:
    """Removes the blocks after `last` if `run` then gives `expected`. Returns whether it does."""
    later = list(blocks)[last + 1 :]
    if not later:
        return True
    del blocks[last + 1 :]
    if reproduces(run, expected):
        return True
    for block in later:
        blocks.append(block)
    return False


@dataclass(frozen=True)
class _ModuleCall:
    module: nn.Module
    input_shape: tuple[int, ...]
    output: Any


def _record_calls(model: nn.Module, run: ForwardPass) -> tuple[Tensor, list[_ModuleCall]]:
    """Returns the result of `run`, and the calls of norms and list members in order of return."""
    calls = []

    def record(module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        first_input = next(filter(torch.is_tensor, (*args, *kwargs.values())), None)
        input_shape = () if first_input is None else tuple(first_input.shape)
        states = hidden_states_of(output)
        # The copy is needed because a later block may work in place.
        output_copy = states.clone() if torch.is_tensor(states) and states.ndim == 3 else None
        calls.append(_ModuleCall(module, input_shape, output_copy))

    watched = {module for module in model.modules() if _is_norm(module)}
    for container in filter(_is_list, model.modules()):
        watched.update(container.children())
    with ExitStack() as hooks, torch.no_grad():
        for module in watched:
            hooks.enter_context(module.register_forward_hook(record, with_kwargs=True))
        return run(), calls


def _find_stacks(module: nn.Module, calls: list[_ModuleCall]) -> list[Any]:
    """Returns the outermost lists of attention blocks that each ran once and kept one shape."""
    if _is_list(module):
        members = list(module.children())
        runs = [call for call in calls if call.module in members]
        shapes: set[object] = {call.input_shape for call in runs}
        shapes |= {None if call.output is None else tuple(call.output.shape) for call in runs}
        ran_once_in_order = [call.module for call in runs] == members
        if ran_once_in_order and len(shapes) == 1 and all(map(_has_attention, members)):
            return [module]
    return [stack for child in module.children() for stack in _find_stacks(child, calls)]


def _is_list(module: nn.Module) -> bool:
    return isinstance(module, nn.ModuleList | nn.Sequential)


def _is_norm(module: nn.Module) -> bool:
    return "Norm" in type(module).__name__


def _has_attention(block: nn.Module) -> bool:
    return any(
        _ATTENTION.search(name + type(module).__name__) for name, module in block.named_modules()
    )
