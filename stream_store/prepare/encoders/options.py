"""The options that choose what a transformer reads and which of its outputs are stored.

`layers` is `all`, or a list such as `[3, 11]`, `-2,-1` or `0-5`, which includes block 5. Each
block's output goes through the model's final norm and the encoder's pooling. The results are stored
side by side in block order, so the last block's columns equal the features without this option.
That equality is checked when the model is loaded. A model that fails the check refuses `layers`, as
do convolutional networks and models whose blocks change shape, such as Swin.

For images, `pooling=mean` covers only the patches, and `pooling=last` is refused. A model that
projects its embedding refuses `pooling`.

A `prompt` is used exactly as given, and a long text is then cut at its end. With `st:`, it replaces
the model's default prompt. To include a line break, give it in `params.yaml` or in Python.
"""

from typing import Any, Literal

from pydantic import field_validator

from stream_store._util.errors import StreamStoreError
from stream_store._util.layer_choice import LayerChoice
from stream_store._util.validation import PositiveCount, Settings, option
from stream_store.prepare.encoders.preprocessing import Preprocessing

Pooling = Literal["cls", "mean", "last"]


class OutputOptions(Settings):
    """Which blocks' outputs are stored, and how a block's tokens become one vector."""

    layers: LayerChoice | None = option(
        "The transformer blocks to store side by side: all, or a list of blocks counted from 0, "
        "or from -1 at the end. By default only the model's final output is stored."
    )
    pooling: Pooling | None = option(
        "The first token (cls), the mean of the tokens (mean) or the last token (last)."
    )

    @field_validator("pooling", mode="before")
    @classmethod
    def _lower_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    def block_numbers(self, block_count: int, model: str) -> list[int]:
        """Returns the blocks to store, counted from 0 and in ascending order.

        Args:
            block_count: How many blocks the model has.
            model: The model's name, for messages.
        """
        if self.layers is None:
            return [block_count - 1]
        if self.layers == "all":
            return list(range(block_count))
        for number in self.layers:
            if not -block_count <= number < block_count:
                raise StreamStoreError(
                    f"layers: {model} has no block {number}. Its {block_count} blocks are "
                    f"numbered from 0 to {block_count - 1}, or from {-block_count} to -1."
                )
        numbers = sorted(number % block_count for number in self.layers)
        if len(set(numbers)) < len(numbers):
            raise StreamStoreError(
                f"layers: {list(self.layers)} names a block twice, because {model} has "
                f"{block_count} blocks."
            )
        return numbers

    def layer_metadata(self, block_count: int, model: str) -> dict[str, Any]:
        """Returns the manifest entries from which a stream learns which layers are stored."""
        if self.layers is None:
            return {}
        return {"layers": self.block_numbers(block_count, model), "blocks": block_count}


class ImageOptions(Preprocessing, OutputOptions):
    """Every option of a pretrained image encoder."""


class TextOptions(Settings):
    """How a text is turned into a model's input."""

    prompt: str | None = option('Text that is put before each input, such as "query: ".')
    max_length: PositiveCount | None = option(
        "The largest number of tokens that the model reads, with the prompt and special tokens."
    )
