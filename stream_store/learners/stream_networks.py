"""The Stream paper's networks: ResMLP for vectors, and ResNet-18 for maps."""

import torch
from torch import nn

from stream_store._util.seeded_torch import Dropout, generator

DROPOUT = 0.15
RESNET_CHANNELS = 64


class _Asinh(nn.Module):
    """Applies asinh to each value.

    A few of GPT-2's columns have values near 200. Without asinh, each step moves the hidden means
    too far for batch norm's running means to follow, and the test accuracy is at chance.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.requires_grad:
            sign = torch.copysign(x.new_ones(()), x.detach())
            return sign * torch.log(sign * x + torch.sqrt(x * x + 1))
        # This computes it in place. torch.asinh would take as long as the rest of a training step.
        return (x * x).add_(1).sqrt_().copysign_(x).add_(x).abs_().log_().copysign_(x)


def _linear_with_norm(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs)]


class _ResidualBlock(nn.Module):
    """A residual block of two layers, with dropout."""

    def __init__(self, inputs: int, width: int, random: torch.Generator) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *_linear_with_norm(inputs, width), nn.ReLU(), *_linear_with_norm(width, 2 * width)
        )
        self.shortcut = nn.Sequential(*_linear_with_norm(inputs, 2 * width))
        self.dropout = Dropout(DROPOUT, random)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.dropout(torch.relu(self.path(x) + self.shortcut(x)))


def resmlp(columns: int, width: int, num_classes: int, seed: int, squash: bool) -> nn.Sequential:
    """Returns a linear layer and two residual blocks, and then a linear head."""
    random = generator(seed, "dropout")
    blocks = _ResidualBlock(width, width, random), _ResidualBlock(2 * width, width, random)
    body = nn.Sequential(nn.Linear(columns, width), *blocks)
    if squash:
        body.insert(0, _Asinh())
    return nn.Sequential(body, nn.Linear(2 * width, num_classes))


def resnet(channels: int, num_classes: int) -> nn.Sequential:
    """Returns ResNet-18 without its first convolution, and then its linear head."""
    from torchvision.models import resnet18

    body = resnet18(num_classes=num_classes)
    head = body.fc
    body.fc = nn.Identity()
    # Stored maps are the first convolution's output. Other maps are projected to its channels.
    channels_match = channels == RESNET_CHANNELS
    body.conv1 = nn.Identity() if channels_match else nn.Conv2d(channels, RESNET_CHANNELS, 1)
    return nn.Sequential(body, head)
