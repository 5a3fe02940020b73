"""Encoders whose models come from timm."""

from typing import Any, ClassVar

from stream_store.prepare.encoders.base import Encoder, ImageSettings
from stream_store.prepare.sources.base import Content


class _Pooled(ImageSettings):
    default_model: ClassVar[str] = "timm/resnet18.tv_in1k"

    def model_id(self) -> str:
        from stream_store.prepare.encoders.models.timm_models import hub_id

        return hub_id(super().model_id())

    def wrap(self, pretrained: Any, compute: Any, content: Content) -> Encoder:
        from stream_store.prepare.encoders.models.timm_models import Pooled

        return Pooled(pretrained, compute, self)


class Resnet18Settings(_Pooled):
    """ResNet-18's pooled features."""


class TimmSettings(_Pooled):
    """Any model's pooled features."""

    needs_model: ClassVar[bool] = True


class Conv1Settings(_Pooled):
    """The maps of ResNet-18's first convolution."""

    def wrap(self, pretrained: Any, compute: Any, content: Content) -> Encoder:
        from stream_store.prepare.encoders.models.timm_models import Conv1

        return Conv1(pretrained, compute, self)
