"""The CD-IMM paper's small network for Omniglot. It is trained here, and gives 64 features."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import nn
from xxhash import xxh3_128_hexdigest

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError
from stream_store._util.files import write_bytes
from stream_store._util.progress import progress
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.sources.base import Rows
from stream_store.prepare.sources.images import grey_28x28_pixels
from stream_store.prepare.sources.items import MapOverItems

WIDTH = 64
MEAN = 0.9221
DEVIATION = 0.2681
EPOCHS = 20
BATCH_ROWS = 128
LEARNING_RATE = 0.01
MAX_SHIFT = 2  # Training shifts each batch at random by up to this many pixels.


def _build_network() -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (1, WIDTH, WIDTH, WIDTH):
        layers += [
            nn.Conv2d(channels, WIDTH, 3, 2, 1, bias=False),
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _normalise(greys: torch.Tensor) -> torch.Tensor:
    return (greys[:, None] / 255 - MEAN) / DEVIATION


def train(rows: Rows, origin: str, path: Path, epochs: int | None, seed: int | None) -> None:
    """Trains the network to predict the rows' domains, or their classes if they have no domains.

    Training runs on the CPU, where a seed gives exactly the same weights each time. `origin`
    identifies the dataset and is saved with the weights, so the file changes whenever the dataset
    does.
    """
    epochs = epochs or EPOCHS
    seed = seed or 0
    if len(rows.ids) < 2:
        raise StreamStoreError("convnet needs at least two training rows.")
    greys = torch.from_numpy(np.stack([grey_28x28_pixels(rows.load(i)) for i in rows.ids.tolist()]))
    x = nn.functional.pad(_normalise(greys), [MAX_SHIFT] * 4, mode="replicate")
    y = torch.from_numpy(rows.labels if rows.domains is None else rows.domains)
    steps = math.ceil(len(y) / BATCH_ROWS)
    with torch.random.fork_rng([]), progress("training", epochs * steps, "step") as advance:
        torch.default_generator.manual_seed(seeding.integer((seed, "convnet"), 63))
        network = _build_network()
        model = nn.Sequential(network, nn.Linear(WIDTH, int(y.max()) + 1))
        optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
        # The extra steps keep the schedule defined for the smallest samples.
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, epochs * steps + 4)
        for _ in range(epochs):
            for batch in torch.randperm(len(y)).tensor_split(steps):
                top, left = torch.randint(2 * MAX_SHIFT + 1, (2,)).tolist()
                scores = model(x[batch, :, top : top + 28, left : left + 28])
                optimiser.zero_grad()
                nn.functional.cross_entropy(scores, y[batch]).backward()
                optimiser.step()
                schedule.step()
                advance(1)
    metadata = {"epochs": epochs, "seed": seed, "split": "train", "rows": len(y), "origin": origin}
    write_bytes(path, save(network.state_dict(), {"training": json.dumps(metadata)}))


class Convnet(BatchedEncoder):
    """The trained network, loaded from its file."""

    def __init__(self, path: Path, compute: Compute) -> None:
        with torch.device("meta"):  # On this device, no random weights are drawn.
            network = _build_network()
        network.load_state_dict(load_file(path), assign=True)
        self._network = network.eval().to(compute.device, compute.dtype)
        with safe_open(path, "pt") as file:
            training = json.loads(file.metadata()["training"])
        super().__init__(
            compute,
            cpu_budget=512,
            gpu_budget=4096,
            training=training,
            weights_hash=xxh3_128_hexdigest(path.read_bytes()),
            preprocessing=f"bilinear to 28x28, greyscale, mean {MEAN}, deviation {DEVIATION}",
        )
        self.prepare = MapOverItems(grey_28x28_pixels)

    def forward(self, *tensors: Any) -> torch.Tensor:
        return self._network(_normalise(*tensors).to(self.compute.dtype))
