"""Runs an image processor from transformers, with the user's preprocessing options applied."""

from typing import Any

import numpy as np
from PIL import Image

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models.resizing import ResizeAndCrop, Shape, choose_resample
from stream_store.prepare.encoders.preprocessing import Preprocessing
from stream_store.prepare.sources.images import as_image


class Processor:
    """Turns an item into the model's inputs.

    A processor may ignore the options that it is given, so its result is checked. If the model
    takes only one image size, `required_size` is that height and width.

    Attributes:
        input_names: The model's name for each array that a call returns.
    """

    def __init__(
        self, processor: Any, options: Preprocessing, model: str, required_size: Shape | None
    ) -> None:
        self._processor = processor
        self._model = model
        self._overrides: dict[str, Any] = {}
        self._resizer = None
        self.input_names: tuple[str, ...] = ("pixel_values",)
        if "spatial_shapes" in processor.model_input_names:  # SigLIP 2 NaFlex
            self.input_names += ("pixel_attention_mask", "spatial_shapes")
            if options.resize:
                raise StreamStoreError(
                    f"{model} sizes each image to a number of patches. Leave out `resize`."
                )
        default_resample: Any = getattr(processor, "resample", None)
        if default_resample is None and (options.resize or options.interpolation):
            raise self._unsupported_error("resize" if options.resize else "interpolation")
        if options.resize:
            self._resizer = ResizeAndCrop.of(options, default_resample, model, required_size)
            self._overrides["do_resize"] = False
            if getattr(processor, "do_center_crop", False):
                self._overrides["do_center_crop"] = False
        elif options.interpolation:
            self._overrides["resample"] = choose_resample(options, default_resample)
        if options.normalisation:
            self._set_normalisation(*options.mean_and_deviation(None, None))

    def __call__(self, item: Any) -> tuple[Any, ...]:
        image = Image.fromarray(self._resizer(item)) if self._resizer else as_image(item)
        inputs = self._processor(images=[image], return_tensors="pt", **self._overrides)
        if self._resizer and inputs["pixel_values"].shape[-2:] != (image.height, image.width):
            raise self._unsupported_error("resize")
        return tuple(inputs[name][0].contiguous().numpy() for name in self.input_names)

    def _set_normalisation(self, mean: Any, deviation: Any) -> None:
        self._overrides |= {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
        self._overrides |= {"image_mean": mean, "image_std": deviation}
        grey = 200
        actual = self(np.full((64, 64, 3), grey, np.uint8))[0]
        for expected in (grey / 255 - np.array(mean)) / deviation:
            if not np.isclose(actual, expected, rtol=1e-4, atol=1e-4).any():
                raise self._unsupported_error("normalisation")

    def _unsupported_error(self, option: str) -> StreamStoreError:
        return StreamStoreError(
            f"the image processor of {self._model} does not let `{option}` be changed. Leave it "
            "out or, for a model of timm, use timm:ID."
        )
