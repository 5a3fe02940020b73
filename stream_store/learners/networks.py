"""Builds the network of a gradient-based learner: a feature extractor, and then a head.

"cosine" scores a class by 16 times the cosine between the row and the class's weights. The options
`width`, `optimiser` and `learning_rate` are those of `sgd`, and `meta-sampling` takes them inside
`rehearsal_options`. Adam's default learning rate is too low for a stream of a few dozen steps. A
learner that you construct yourself does not know its stream, so pass `network="resmlp"` to get the
Stream paper's network. The dummy learner always has that network.

All networks but "resmlp" standardise each column by the training rows so far, and clip it to five
standard deviations. A row that is over 20 times as far from the mean as the others of its batch is
left out of those statistics, but such an outlier is not noticed in a batch of one or two rows. With
"resmlp", use `standardise=columns` for features that are tiny, far from 0 or in mixed units.

The defaults were chosen on validation rows of Banking77 and CLINC150 through MiniLM, Banking77
through GPT-2, MNIST's pixels and three small tables. The rule for narrow rows was also chosen on
generated classes. No network is best on every narrow table, so search over `network` for those.

Learners without a network flatten feature maps. A covariance matrix may have up to 16,384 columns,
and one learner's covariances may take up to 32 GB.
"""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from stream_store._util.errors import StreamStoreError
from stream_store._util.seeded_torch import initialising
from stream_store.learners import stream_networks
from stream_store.learners.base import Floats
from stream_store.learners.state import State

NetworkName = Literal["resmlp", "mlp", "linear", "cosine"]
DEFAULT_WIDTHS = {"resmlp": 32, "mlp": 512}
MIN_COSINE_COLUMNS = 32  # With fewer columns, classes are seldom separable by their direction.
# "mlp" learns more than this many classes too slowly, so "cosine" then suits narrower rows too.
MAX_MLP_CLASSES = 10
MIN_COSINE_COLUMNS_FOR_MANY_CLASSES = 10
MAX_DEVIATIONS = 5.0  # It bounds a value in a column that was nearly constant in training.
OUTLIER_DISTANCE = 20  # This is a multiple of the median distance of a batch from the mean.
COSINE_SCALE = 16.0
COSINE_INITIAL_NORM = 0.3  # Shorter weight vectors turn faster at the same learning rate.


class RunningScaler(nn.Module):
    """Flattens rows, and standardises each column by its moments over the training rows so far."""

    mean: Tensor
    scale: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(columns))
        self.register_buffer("scale", torch.ones(columns))
        self._rows = 0
        self._mean, self._scatter = np.zeros(columns), np.zeros(columns)

    def update(self, x: Floats) -> None:
        """Adds training rows to the moments, apart from outliers among them."""
        offsets = x.reshape(len(x), -1) - self._mean
        distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        limit = OUTLIER_DISTANCE * np.sort(distances)[len(x) // 2]
        if 0 < limit < distances.max():
            offsets = offsets[distances <= limit]
        self._rows += len(offsets)
        shift = offsets.sum(0) / self._rows
        self._mean += shift
        self._scatter += np.einsum("ij,ij->j", offsets, offsets) - self._rows * shift**2
        deviation = np.sqrt(np.maximum(self._scatter, 0) / self._rows)
        # A column that has been constant is ignored.
        scale = 1 / np.where(deviation > np.finfo(np.float32).tiny, deviation, np.inf)
        self.mean.copy_(torch.from_numpy(self._mean))
        self.scale.copy_(torch.from_numpy(scale))

    def moments(self) -> State:
        """Returns the sums in double precision, which are not among the module's buffers."""
        return {"rows": self._rows, "mean": self._mean, "scatter": self._scatter}

    def set_moments(self, rows: int, mean: Floats, scatter: Floats) -> None:
        """Restores the sums that `moments` returned."""
        self._rows, self._mean, self._scatter = rows, np.array(mean), np.array(scatter)

    def forward(self, x: Tensor) -> Tensor:
        """Returns the standardised rows."""
        return (x.flatten(1) - self.mean).mul_(self.scale).clamp_(-MAX_DEVIATIONS, MAX_DEVIATIONS)


class CosineHead(nn.Linear):
    """Scores each class by a multiple of the cosine between a row and the class's weights."""

    def __init__(self, inputs: int, num_classes: int) -> None:
        super().__init__(inputs, num_classes, bias=False)
        nn.init.normal_(self.weight, std=COSINE_INITIAL_NORM / math.sqrt(inputs))

    def forward(self, x: Tensor) -> Tensor:
        """Returns the scores."""
        return linear(x, normalize(self.weight)) * (COSINE_SCALE / _lengths(x))

    @torch.no_grad()
    def set_cross_entropy_gradient(self, x: Tensor, y: Tensor, row_weights: Tensor) -> Tensor:
        """Sets `weight.grad` for a weighted sum of cross-entropies, and returns the scores.

        For so small a network, this takes about half the time that autograd takes.
        """
        weight_lengths, row_factors = _lengths(self.weight), COSINE_SCALE / _lengths(x)
        directions = self.weight / weight_lengths
        scores = linear(x, directions).mul_(row_factors)
        # The gradient for the scores is their softmax minus the one-hot labels.
        errors = scores.softmax(1).scatter_add_(1, y[:, None], scores.new_full((len(y), 1), -1))
        gradient = errors.mul_(row_factors * row_weights[:, None]).T @ x
        along_weights = (gradient * directions).sum(1, keepdim=True)
        self.weight.grad = gradient.addcmul_(directions, along_weights, value=-1) / weight_lengths
        return scores


def _lengths(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_min(1e-12)


def default_network(shape: tuple[int, ...], num_classes: int) -> NetworkName:
    """Returns the network that suits rows of this shape, and this number of classes."""
    if len(shape) > 1:
        return "resmlp"
    many_classes = num_classes > MAX_MLP_CLASSES
    columns = MIN_COSINE_COLUMNS_FOR_MANY_CLASSES if many_classes else MIN_COSINE_COLUMNS
    return "cosine" if shape[0] >= columns else "mlp"


def make_network(
    name: NetworkName,
    shape: tuple[int, ...],
    num_classes: int,
    width: int | None,
    squash: bool,
    seed: int,
) -> nn.Sequential:
    """Returns a network of two modules: the feature extractor, and the head.

    The docstring of `SGD` describes the networks and their options.
    """
    is_resnet = name == "resmlp" and len(shape) > 1
    if width and (is_resnet or name == "linear"):
        title = "ResNet-18" if is_resnet else "a linear network"
        raise StreamStoreError(f"width does not apply to {title}. Try network=mlp.")
    width, columns = width or DEFAULT_WIDTHS.get(name, 0), math.prod(shape)
    with initialising(seed, "backbone"):
        if is_resnet:
            return stream_networks.resnet(shape[0], num_classes)
        if name == "resmlp":
            return stream_networks.resmlp(columns, width, num_classes, seed, squash)
        body = nn.Sequential(RunningScaler(columns))
        if width:
            body.extend([nn.Linear(columns, width), nn.ReLU()])
        head = CosineHead if name == "cosine" else nn.Linear
        return nn.Sequential(body, head(width or columns, num_classes))
