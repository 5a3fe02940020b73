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

    def wrap(self, pretrained: Any, compute: Any, content: Content) -> Encoder:
        from stream_store.prepare.encoders.models.timm_models import PooledTimmEncoder

        return PooledTimmEncoder(pretrained, compute, self)


class Resnet18Settings(_PooledTimmSettings):
    """ResNet-18's pooled features."""


class VitIn21kSettings(_PooledTimmSettings):
    """RanPAC's "ViT-B/16 IN21K", with its preprocessing for CIFAR-100."""

    default_model: ClassVar[str] = "timm/vit_base_patch16_224.augreg_in21k"

    @model_validator(mode="before")
    @classmethod
    def _as_ranpac(cls, given: object) -> object:
        own = {"resize": 224, "crop": 224, "interpolation": "bicubic", "normalisation": "none"}
        if not isinstance(given, dict):
            return given
        return own | {key: value for key, value in given.items() if value is not None}


class TimmSettings(_PooledTimmSettings):
    """Any model's pooled features."""

    needs_model: ClassVar[bool] = True


class Conv1Settings(_PooledTimmSettings):
    """The maps of ResNet-18's first convolution."""

    def wrap(self, pretrained: Any, compute: Any, content: Content) -> Encoder:
        from stream_store.prepare.encoders.models.timm_models import Conv1

        return Conv1(pretrained, compute, self)
