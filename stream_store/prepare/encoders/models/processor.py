"""An image processor of transformers, with the steps that the user chose in place of its own."""

from typing import Any

import numpy as np
from PIL import Image

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models.framing import Framing, resample
from stream_store.prepare.encoders.preprocessing import Preprocessing
from stream_store.prepare.sources.images import as_image


class Processor:
    """Turns an item into the model's inputs. `needed` is the one size that the model takes.

    A processor may ignore the options that it is given, so its result is checked.

    Attributes:
        input_names: The model's name for each array that a call returns.
    """

    def __init__(
        self, processor: Any, options: Preprocessing, model: str, needed: tuple[int, int] | None
    ) -> None:
        self._processor, self._model = processor, model
        self._changes: dict[str, Any] = {}
        self._framing = None
        self.input_names: tuple[str, ...] = ("pixel_values",)
        if "spatial_shapes" in processor.model_input_names:  # SigLIP 2 NaFlex
            self.input_names += ("pixel_attention_mask", "spatial_shapes")
            if options.resize:
                raise StreamStoreError(
                    f"{model} sizes each image to a number of patches. Leave out `resize`."
                )
        own = getattr(processor, "resample", None)
        if options.resize:
            if own is None:
                raise self._refusal("resize")
            self._framing = Framing.of(options, own, model, needed)
            self._changes["do_resize"] = False
            if getattr(processor, "do_center_crop", False):
                self._changes["do_center_crop"] = False
        elif options.interpolation:
            if own is None:
                raise self._refusal("interpolation")
            self._changes["resample"] = resample(options, own)
        if options.normalisation:
            self._normalise(*options.statistics(None, None))

    def __call__(self, item: Any) -> tuple[Any, ...]:
        image = Image.fromarray(self._framing(item)) if self._framing else as_image(item)
        inputs = self._processor(images=[image], return_tensors="pt", **self._changes)
        if self._framing and inputs["pixel_values"].shape[-2:] != (image.height, image.width):
            raise self._refusal("resize")
        return tuple(inputs[name][0].contiguous().numpy() for name in self.input_names)

    def _normalise(self, mean: Any, deviation: Any) -> None:
        self._changes |= {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
        self._changes |= {"image_mean": mean, "image_std": deviation}
        grey = 200
        found = self(np.full((64, 64, 3), grey, np.uint8))[0]
        for expected in (grey / 255 - np.array(mean)) / deviation:
            if not np.isclose(found, expected, rtol=1e-4, atol=1e-4).any():
                raise self._refusal("normalisation")

    def _refusal(self, option: str) -> StreamStoreError:
        return StreamStoreError(
            f"the image processor of {self._model} does not let `{option}` be changed. Leave it "
            "out or, for a model of timm, use timm:ID."
        )
