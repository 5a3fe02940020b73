"""Plain fine-tuning: the Stream paper's dummy learner, and the base of its other learners."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from stream_store._util.devices import resolve_device
from stream_store._util.errors import unknown_choice
from stream_store._util.seeded_torch import Dropout, generator
from stream_store._util.validation import Positive, PositiveCount, Share
from stream_store.detectors import Detector
from stream_store.learners import torch_state
from stream_store.learners.base import BuiltInLearner, Floats, Labels
from stream_store.learners.memory import Rows
from stream_store.learners.momentum import Momentum
from stream_store.learners.network_statistics import NetworkStatistics
from stream_store.learners.networks import NetworkName, RunningScaler, default_network, make_network
from stream_store.learners.state import State

PREDICT_BLOCK_ROWS = 1024
AVERAGED_STEPS = 10  # After this many steps, batch norm has its usual momentum of 0.1.
MIN_ROWS = 8  # Batch norm computes statistics only from batches of at least this many rows.
MAX_WIDTH = 16_384
LEARNING_RATES = {"sgd": 0.1, "adam": 0.001}


def _parse_network(value: object) -> object:
    if value is not None and value not in get_args(NetworkName):
        raise ValueError(unknown_choice("network", value, get_args(NetworkName)))
    return value


@dataclass(eq=False, kw_only=True)
class TorchLearner(BuiltInLearner):
    """The base class of the learners that train networks by gradient descent.

    It takes one step for each batch, or makes several shuffled passes over a whole task.

    Args:
        device: Where the networks run: "cpu", "cuda" or "mps".
        whole_tasks: Whether each call of `learn` receives a whole task instead of one batch.
        passes: The number of passes over a whole task.
        batch_size: The maximum number of rows in a step of those passes.
    """

    device: str = "cpu"
    whole_tasks: bool = False
    passes: PositiveCount = 10
    batch_size: PositiveCount = 64

    def _start(self) -> None:
        self._device = resolve_device(self.device)
        self._random = generator(self.seed, "rows")

    def state_dict(self) -> State:
        return super().state_dict() | {"random": self._random.get_state().numpy()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        torch_state.set_generator_state(self._random, state["random"])

    def _tensor(self, values: Floats | Labels) -> Tensor:
        return torch.from_numpy(values).to(self._device)

    def _minibatches(self, x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields the rows and labels of each gradient step."""
        if not self.whole_tasks:
            yield x, y
            return
        for _ in range(self.passes):
            order = torch.randperm(len(y), generator=self._random)
            for rows in order.tensor_split(math.ceil(len(y) / self.batch_size)):
                yield x[rows], y[rows]


@dataclass(eq=False, kw_only=True)
class SGD(TorchLearner):
    """Plain fine-tuning, which does nothing against forgetting.

    It minimises cross-entropy by gradient descent. With the Stream paper's network, it is the dummy
    learner whose statistics detectors are tuned on. The attribute `network` is the torch module.

    A full step on fewer than 8 rows would diverge. So the step is scaled down in proportion, and
    batch norm also sees the rows of the preceding small batches.

    Args:
        network: "resmlp" is the Stream paper's: a small residual network on vectors, and ResNet-18
            without its first convolution on maps. The others first standardise each column by the
            training rows so far. Then "linear" has one linear layer, "cosine" scores a class by its
            cosine with the row, and "mlp" has one hidden layer. The default is "cosine", but "mlp"
            for fewer than 32 columns (10, with more than 10 classes), and "resmlp" for maps or with
            `stream_protocol`.
        width: The hidden units: by default 32 for "resmlp" and 512 for "mlp". "cosine" has a hidden
            layer only if this is set.
        optimiser: "sgd" or "adam".
        learning_rate: The optimiser's step size: by default 0.1 for "sgd" and 0.001 for "adam".
        momentum: The momentum of "sgd".
        squash: Whether the input of "resmlp" passes through asinh, which shrinks very large values.
            False gives exactly the paper's network, and selects it. Maps are never squashed.
        stream_protocol: Whether the run follows the Stream paper: its tasks are transformed, or its
            detector reads the network's layers.

    Example:
        >>> learner = SGD(shape=(2,), num_classes=2)
        >>> for _ in range(50):
        ...     learner.learn([[1, 0], [0, 1]] * 8, [0, 1] * 8)
        >>> learner.predict([[1, 0], [0, 1]]).argmax(1).tolist()
        [0, 1]

    References:
        Fostiropoulos, Zhu and Itti, "Stream", appendix F.
    """

    network: Annotated[Any, BeforeValidator(_parse_network)] = None  # `_start` makes it a module.
    width: Annotated[PositiveCount, Field(le=MAX_WIDTH)] | None = None
    optimiser: Literal["sgd", "adam"] = "sgd"
    learning_rate: Positive | None = None
    momentum: Share = 0.5
    squash: bool = True
    stream_protocol: bool = False

    def get_options(self) -> dict[str, Any]:
        """Returns the constructor's arguments as they were given, without defaults filled in."""
        return dict(self._given)

    def chosen(self) -> dict[str, Any]:
        """Returns the name of the `network` that runs, which is "resnet18" on maps by default."""
        is_resnet = self._network_name == "resmlp" and len(self.shape) > 1
        return {"network": "resnet18" if is_resnet else self._network_name}

    def _start(self) -> None:
        super()._start()
        self._given = super().get_options()
        follows_paper = self.stream_protocol or not self.squash
        default = "resmlp" if follows_paper else default_network(self.shape, self.num_classes)
        self._network_name: NetworkName = self.network or default
        self.network = make_network(
            self._network_name, self.shape, self.num_classes, self.width, self.squash, self.seed
        ).to(self._device)
        self._scalers = [each for each in self.network.modules() if isinstance(each, RunningScaler)]
        self.learning_rate = self.learning_rate or LEARNING_RATES[self.optimiser]
        self._optimiser: Momentum | torch.optim.Adam
        if self.optimiser == "adam":
            self._optimiser = torch.optim.Adam(self.network.parameters(), self.learning_rate)
        else:
            self._optimiser = Momentum(self.network.parameters(), self.learning_rate, self.momentum)
        self._statistics: NetworkStatistics | None = None
        self._recent: Tensor | None = None
        self._batch_norm_steps = 0

    def state_dict(self) -> State:
        optimiser = self._optimiser
        return super().state_dict() | {
            "network_name": self._network_name,
            "network": torch_state.network_state(self.network),
            "scalers": [scaler.moments() for scaler in self._scalers],
            "dropout": [each.get_state().numpy() for each in self._dropout_generators()],
            "optimiser": [torch_state.as_array(each) for each in optimiser.velocities]
            if isinstance(optimiser, Momentum)
            else torch_state.adam_state(optimiser),
            "recent": None if self._recent is None else torch_state.as_array(self._recent),
            "batch_norm_steps": self._batch_norm_steps,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # The default network depends on the number of classes, which may have grown since.
        defaults_to_fill = {name: None for name, value in self._given.items() if value is None}
        vars(self).update(defaults_to_fill, network=state["network_name"])
        self._start()
        super().load_state_dict(state)
        torch_state.load_network_state(self.network, state["network"])
        for scaler, moments in zip(self._scalers, state["scalers"], strict=True):
            scaler.set_moments(**moments)
        for random, values in zip(self._dropout_generators(), state["dropout"], strict=True):
            torch_state.set_generator_state(random, values)
        if isinstance(self._optimiser, Momentum):
            for pair in zip(self._optimiser.velocities, state["optimiser"], strict=True):
                torch_state.copy_into(*pair)
        else:
            torch_state.load_adam_state(self._optimiser, state["optimiser"])
        if state["recent"] is not None:
            self._recent = self._tensor(state["recent"].copy())
        for _ in range(state["batch_norm_steps"]):
            self._average_moments()

    def add_classes(self, count: int) -> None:
        super().add_classes(count)
        self.load_state_dict(self.state_dict())  # This builds a network with more outputs.

    def _add_classes(self, count: int) -> None:
        """Does nothing, because the network is rebuilt after `num_classes` has changed."""

    def _dropout_generators(self) -> list[torch.Generator]:
        return [each.random for each in self.network.modules() if isinstance(each, Dropout)]

    def _fill_default(self, option: str, *, resmlp: float, others: float) -> None:
        """Gives an option that is not set its default for this network."""
        if getattr(self, option) is None:
            setattr(self, option, resmlp if self._network_name == "resmlp" else others)

    def watch(self, detector: Detector) -> None:
        """Passes the statistics of every later step to a detector, replacing any earlier one.

        Args:
            detector: An object with `update(statistics)`. Its `statistics` attribute names the
                statistics to compute, which by default are loss, energy and uncertainty. Its alarms
                do not change the training.
        """
        self._statistics = NetworkStatistics(self.network, detector)

    def _learn(self, x: Floats, y: Labels) -> None:
        for scaler in self._scalers:
            scaler.update(x)
        for batch in self._minibatches(self._tensor(x), self._tensor(y)):
            self._step(*batch)

    def _step(self, x: Tensor, y: Tensor) -> None:
        # New and replayed rows share one pass, so that batch norm sees the same mix as in testing.
        replayed = self._sample_replay()
        inputs = torch.cat([x, replayed[0]]) if replayed else x.detach()
        unpadded_rows = len(inputs)
        inputs = self._pad_with_recent(inputs)
        training = len(inputs) >= MIN_ROWS
        if self.network.training != training:
            self.network.train(training)
        if training and self._batch_norm_steps < AVERAGED_STEPS:
            self._average_moments()
        self._optimiser.zero_grad()
        scores = self._statistics.forward(inputs) if self._statistics else self.network(inputs)
        new_scores = scores[: len(y)]
        losses = [self._new_loss(new_scores, y)]
        if replayed:
            losses.append(self._replay_loss(scores[len(y) : unpadded_rows], replayed))
        if self._statistics:
            self._statistics.before_backward(new_scores, y)
            if self._statistics.needs_gradients:  # They must come from the new rows' loss only.
                losses.pop(0).backward(retain_graph=bool(replayed))
                self._statistics.add_gradients(len(y))
            self._statistics.report()
        if losses:
            torch.autograd.backward(losses)
        if unpadded_rows < MIN_ROWS:
            for weight in self.network.parameters():
                if weight.grad is not None:
                    weight.grad *= unpadded_rows / MIN_ROWS
        self._optimiser.step()
        self._remember(x, y, new_scores.detach())

    def _average_moments(self) -> None:
        """Makes batch norm's running moments plain averages during the first steps.

        Its initial variance of 1 would outweigh the variance of unit-length features for about 60
        steps. The test accuracy would then be near chance, even on what the network had learnt.
        """
        self._batch_norm_steps += 1
        for module in self.network.modules():
            if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
                module.momentum = 1 / self._batch_norm_steps

    def _pad_with_recent(self, inputs: Tensor) -> Tensor:
        """Pads a small batch with earlier rows, which do not contribute to the loss."""
        if len(inputs) >= MIN_ROWS:
            self._recent = None
            return inputs
        if self._recent is not None:
            inputs = torch.cat([inputs, self._recent])[:MIN_ROWS]
        self._recent = inputs.detach().clone()
        return inputs

    def _new_loss(self, scores: Tensor, y: Tensor) -> Tensor:
        """Returns the loss of the new rows, given the network's `scores` for them."""
        return cross_entropy(scores, y)

    def _sample_replay(self) -> Rows:
        """Returns the stored fields of the rows to replay, inputs first, or an empty tuple."""
        return ()

    def _replay_loss(self, scores: Tensor, replayed: Rows) -> Tensor:
        """Returns the loss of the replayed rows, given the network's current `scores` for them."""
        raise NotImplementedError

    def _remember(self, x: Tensor, y: Tensor, scores: Tensor) -> None:
        """Receives the new rows after each step, with their `scores` from before the step."""

    def _predict(self, x: Floats) -> Floats:
        return self._scores(self.network, x)

    @torch.no_grad()
    def _scores(self, network: torch.nn.Module, x: Floats) -> Floats:
        blocks = self._tensor(x).split(PREDICT_BLOCK_ROWS)
        network.eval()
        return torch.cat([network(block) for block in blocks]).cpu().numpy()
