"""Loads an image checkpoint of transformers, and computes the features that it was trained for."""

from collections.abc import Collection
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from stream_store._util.errors import StreamStoreError
from stream_store.prepare.encoders.models.pretrained import Pretrained

Inputs = dict[str, Tensor]  # A batch, as the keyword arguments of a model.

MASKED_AUTOENCODERS = ("vit_mae",)
CLASSIFIER_INPUT = "input of the checkpoint's classifier"
POOLED_OUTPUT = "the model's own pooled output"
PROJECTED = "projected embedding"
_CLASS_TOKENS = ("cls_token", "class_embedding")
_PREFIX_TOKENS = (*_CLASS_TOKENS, "distillation_token", "register_tokens")


class ImageCheckpoint:
    """A frozen model with everything that leads up to its classifier, but no classifier.

    Attributes:
        model: The model, on the CPU and in float32 until the caller moves it.
        native_output: Describes what `native_features` returns. It is None if the checkpoint has no
            classifier, projection or pooling of its own.
        has_class_token: Whether the model has a class token.
        prefix_tokens: The number of class, distillation and register tokens before the patches.
        is_masked_autoencoder: Whether the model was trained with patches hidden at random.
    """

    def __init__(self, pretrained: Pretrained) -> None:
        config = pretrained.from_transformers(AutoConfig)
        model, report = pretrained.from_transformers(
            _model_class(config), dtype=torch.float32, output_loading_info=True
        )
        if not hasattr(model, "get_image_features") and model.main_input_name != "pixel_values":
            raise StreamStoreError(f"{pretrained.model} is not an image model.")
        self._classifies = "ForImageClassification" in type(model).__name__
        if self._classifies:
            _remove_classifiers(model, pretrained.model)
        missing = set(report["missing_keys"]) & set(model.state_dict())
        pretrained.check_complete(missing)
        self.model = pretrained.freeze(model, skip=missing)
        self.native_output = self._describe_native_output(missing)
        parameters = dict(model.named_parameters())
        tokens = [parameters[name] for name in parameters if name.endswith(_PREFIX_TOKENS)]
        self.has_class_token = any(name.endswith(_CLASS_TOKENS) for name in parameters)
        self.prefix_tokens = sum(token.numel() // token.shape[-1] for token in tokens)
        self.is_masked_autoencoder = config.model_type in MASKED_AUTOENCODERS
        if self.is_masked_autoencoder:
            model.config.mask_ratio = 0.0

    def native_features(self, inputs: Inputs) -> Tensor:
        """Returns the features that `native_output` describes."""
        if hasattr(self.model, "get_image_features"):
            return self.model.get_image_features(**inputs).pooler_output
        outputs = self.model(**inputs)
        if self._classifies:
            # A distilled model has a second classifier, and its `logits` mix the two.
            return outputs.get("cls_logits", outputs.logits)
        return outputs.get("image_embeds", outputs.get("pooler_output")).flatten(1)

    def gives_pooled_output(self, inputs: Inputs) -> bool:
        """Returns whether a model without a classifier pools its hidden states by itself."""
        return self.model(**inputs).get("pooler_output") is not None

    def last_states(self, inputs: Inputs) -> Tensor:
        """Returns the backbone's last hidden states, which are tokens or feature maps."""
        backbone = getattr(self.model, "vision_model", self.model.base_model)
        if self.is_masked_autoencoder:
            # It still shuffles the patches by their noise, which would change the last bits.
            pixels = inputs["pixel_values"]
            num_patches = backbone.embeddings.patch_embeddings.num_patches
            order = torch.arange(num_patches, device=pixels.device)
            inputs = inputs | {"noise": order.expand(len(pixels), -1)}
        return backbone(**inputs).last_hidden_state

    def _describe_native_output(self, missing: Collection[str]) -> str | None:
        model = self.model
        if self._classifies:
            return CLASSIFIER_INPUT
        if hasattr(model, "get_image_features") or type(model).__name__.endswith("WithProjection"):
            return PROJECTED
        # The dense pooler of models like ViT is copied from BERT, and no classifier reads it.
        is_dense = any(name.startswith("pooler.dense") for name in model.state_dict())
        return None if is_dense or missing else POOLED_OUTPUT


def _model_class(config: Any) -> Any:
    """Returns the class to load. AutoModel would drop a projection or a classifier's pooling."""
    saved_class = (config.architectures or [""])[0]
    has_projection = saved_class.endswith("ModelWithProjection")
    has_head = has_projection or "ForImageClassification" in saved_class
    # ViT's classifier reads the class token, and timm's backbones include their own pooling.
    if not has_head or config.model_type in ("vit", "timm_wrapper"):
        return AutoModel
    return getattr(transformers, saved_class, AutoModel)


def _remove_classifiers(model: Any, name: str) -> None:
    """Makes a model return the input of its classifier as its `logits`."""
    num_labels = model.config.num_labels
    removed = False
    for child_name, child in model.named_children():
        last = list(child.modules())[-1]
        if child is not model.base_model and getattr(last, "out_features", None) == num_labels:
            setattr(model, child_name, nn.Flatten())
            removed = True
    if num_labels and not removed:
        raise StreamStoreError(
            f"{name} has no separate classifier whose input could be stored. Load it in an encoder "
            "of your own (--encoder module:Class)."
        )
