"""The Stream paper's networks: ResMLP for vectors, and ResNet-18 for maps."""

import torch
from torch import nn

from stream_store._util.seeded_torch import Dropout, generator, initialising

WIDTH, DROPOUT = 32, 0.15
RESNET_CHANNELS = 64


class _Squash(nn.Module):
    """asinh. A few of GPT-2's columns lie near 200. Left so, each step moves the hidden means
    too far for batch norm's running ones to follow, and the network tests at chance.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """asinh of each value."""
        if x.requires_grad:
            sign = torch.copysign(x.new_ones(()), x.detach())
            return sign * torch.log(sign * x + torch.sqrt(x * x + 1))
        # The same in one buffer. torch.asinh alone would take as long as the rest of a step.
        return (x * x).add_(1).sqrt_().copysign_(x).add_(x).abs_().log_().copysign_(x)


def _layer(inputs: int, outputs: int) -> list[nn.Module]:
    """A linear map and its batch norm."""
    return [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs)]


class _ResidualBlock(nn.Module):
    """A residual block of two layers, with dropout."""

    def __init__(self, inputs: int, random: torch.Generator) -> None:
        super().__init__()
        self.path = nn.Sequential(*_layer(inputs, WIDTH), nn.ReLU(), *_layer(WIDTH, 2 * WIDTH))
        self.shortcut = nn.Sequential(*_layer(inputs, 2 * WIDTH))
        self.dropout = Dropout(DROPOUT, random)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Adds the path to the shortcut."""
        return self.dropout(torch.relu(self.path(x) + self.shortcut(x)))


def backbone(shape: tuple[int, ...], num_classes: int, seed: int, squash: bool) -> nn.Sequential:
    """Two parts: all that leads to the penultimate features, then a linear head."""
    with initialising(seed, "backbone"):
        if len(shape) == 1:
            random = generator(seed, "dropout")
            blocks = _ResidualBlock(WIDTH, random), _ResidualBlock(2 * WIDTH, random)
            body = nn.Sequential(nn.Linear(shape[0], WIDTH), *blocks)
            if squash:
                body.insert(0, _Squash())
            return nn.Sequential(body, nn.Linear(2 * WIDTH, num_classes))
        from torchvision.models import resnet18

        resnet = resnet18(num_classes=num_classes)
        head = resnet.fc
        resnet.fc = nn.Identity()
        # The store holds the first convolution's output. Other maps only need its channel count.
        fits = shape[0] == RESNET_CHANNELS
        resnet.conv1 = nn.Identity() if fits else nn.Conv2d(shape[0], RESNET_CHANNELS, 1)
        return nn.Sequential(resnet, head)
