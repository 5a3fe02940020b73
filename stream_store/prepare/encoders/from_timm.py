"""Encoders whose models come from timm."""

from typing import Any, ClassVar

from pydantic import model_validator

from stream_store.prepare.encoders.base import ImageSettings
from stream_store.prepare.encoders.interface import Encoder
from stream_store.prepare.sources.base import Content


class _PooledTimmSettings(ImageSettings):
    default_model: ClassVar[str] = "timm/resnet18.tv_in1k"

    def model_id(self) -> str:
        from stream_store.prepare.encoders.models.timm_models import hub_id

        return hub_id(super().model_id())

    def make_encoder(self, pretrained: Any, compute: Any, content: Content) -> Encoder:
        from stream_store.prepare.encoders.models.timm_models import PooledTimmEncoder

        return PooledTimmEncoder(pretrained, compute, self)


class Resnet18Settings(_PooledTimmSettings):
    """Stores the pooled features of ResNet-18."""


class VitIn21kSettings(_PooledTimmSettings):
    """Stores the features of RanPAC's "ViT-B/16 IN21K", with its preprocessing for CIFAR-100."""

    default_model: ClassVar[str] = "timm/vit_base_patch16_224.augreg_in21k"

    @model_validator(mode="before")
    @classmethod
    def _add_ranpac_defaults(cls, values: object) -> object:
        ranpac = {"resize": 224, "crop": 224, "interpolation": "bicubic", "normalisation": "none"}
        if not isinstance(values, dict):
            return values
        return ranpac | {key: value for key, value in values.items() if value is not None}


class TimmSettings(_PooledTimmSettings):
    """Stores the pooled features of any timm model."""

    needs_model: ClassVar[bool] = True


class Conv1Settings(_PooledTimmSettings):
    """Stores the feature maps of ResNet-18's first convolution."""

    def make_encoder(self, pretrained: Any, compute: Any, content: Content) -> Encoder:
        from stream_store.prepare.encoders.models.timm_models import Conv1

        return Conv1(pretrained, compute, self)
