"""Alpha-MetaSup: a small network that has learnt what the start of a task looks like."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from stream_store._util.devices import to_host
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeded_torch import Dropout, generator, initialising
from stream_store._util.tensor_files import Arrays
from stream_store._util.validation import Count, Positive, PositiveCount, Real
from stream_store.detectors.base import RunningMoments, ThresholdDetector
from stream_store.detectors.metasup_networks import HEADS, LSTM, Transformer
from stream_store.detectors.recording import Recording, Scores, in_windows, recorded

MOMENTUM = 0.01  # of the running moments, as in the z detector
BATCH_WINDOWS, BLOCK_WINDOWS = 64, 4096
QUIET_PER_NOVEL = 8  # windows drawn for an epoch; all of them would be 99% quiet


@dataclass(eq=False, kw_only=True)
class MetaSup(ThresholdDetector):
    """Alpha-MetaSup: a small network that learns what the start of a task looks like.

    `fit` trains it to tell whether a window of statistics ends in a new task's first five batches,
    then calibrates it by isotonic regression, so `score` is a probability. The network reads
    running z-scores, not raw statistics, whose scale differs between streams. It needs `fit` even
    when it is given a threshold.

    Args:
        statistic: The name of the statistic that it reads, which must keep its length after `fit`.
        network: The classifier: "transformer" or "lstm".
        window: The number of batches that it reads at once, this one included.
        hidden: The classifier's width, a multiple of 4.
        dropout: The dropout rate before the classifier's last layer.
        epochs: The number of passes in training. Each takes every window that ends just after a
            boundary, and draws up to 8 others for each.
        learning_rate: The step size of training, which is by SGD with momentum.
        seed: Fixes the first weights, the dropout and the windows drawn.

    Example:
        >>> loss = np.tile([3.0, 2.0] + [1.0, 1.2] * 49, 5)
        >>> recording = Recording({"loss": loss}, [100, 200, 300, 400], ["distribution"] * 4)
        >>> detector = MetaSup(statistic="loss", hidden=16).fit([recording])
        >>> 100 <= [detector.update(statistics) for statistics in recording].index(True) < 105
        True

    References:
        Fostiropoulos, Zhu and Itti, "Stream", appendix C.3.
    """

    statistic: str = "gradient-norm"
    network: Literal["transformer", "lstm"] = "transformer"
    window: Annotated[PositiveCount, Field(le=1000)] = 10
    hidden: Annotated[PositiveCount, Field(multiple_of=HEADS, le=4096)] = 200
    dropout: Annotated[Real, Field(ge=0, lt=1)] = 0.3
    epochs: PositiveCount = 50
    learning_rate: Positive = 0.1
    seed: Count = 0

    def _start(self) -> None:
        super()._start()
        self._classifier: nn.Module | None = None
        self._given_threshold = self.threshold

    @property
    def ready(self) -> bool:
        """Whether its network has been trained or loaded."""
        return self._classifier is not None

    def reset(self) -> None:
        """Forgets the running moments and the window, but not its training."""
        super().reset()
        self._moments = RunningMoments(MOMENTUM)
        self._recent: deque[Scores] = deque(maxlen=self.window)

    def fit(self, recordings: Sequence[Recording]) -> Self:
        """Trains and calibrates the network, and returns the detector.

        Unless it was made with a threshold, it also sets the one that has the highest F1.

        Args:
            recordings: Statistics with their true boundaries, as `stream_store.record` gives them.

        Raises:
            StreamStoreError: If no recording has a boundary.
        """
        from sklearn.isotonic import IsotonicRegression

        if not any(recording.boundaries for recording in recordings):
            raise StreamStoreError("a detector is trained on a stream of two or more tasks.")
        windows = torch.cat([self._windows(recording) for recording in recordings])
        novel = np.concatenate([in_windows(each.boundaries, len(each)) for each in recordings])
        self._train(windows, torch.from_numpy(novel))
        isotonic = IsotonicRegression().fit(self._logits(windows), novel)
        self._calibration = np.stack([isotonic.X_thresholds_, isotonic.y_thresholds_])
        return super().fit(recordings) if self._given_threshold is None else self._tuned(recordings)

    def scores(self, recording: Recording) -> Scores:
        """Each batch's probability of lying just after a boundary; minus infinity in the warm-up.

        Args:
            recording: The batches' statistics. The detector is not changed by them.
        """
        scores = self._probabilities(self._windows(recording))
        scores[: self.warm_up] = -np.inf
        return scores

    def _novelty(self, value: Scores) -> float:
        if not self._recent:
            self._recent.extend(np.zeros((self.window, len(value))))
        self._recent.append(_squashed(self._moments, value))
        window = torch.from_numpy(np.array(self._recent, np.float32))
        return float(self._probabilities(window[None])[0])

    def _windows(self, recording: Recording) -> Tensor:
        """(batches, window, width), with zeros before the first batch."""
        values = to_host(recorded(recording, self.statistic)).reshape(len(recording), -1)
        moments = RunningMoments(MOMENTUM)
        rows = [_squashed(moments, value) for value in values.astype(np.float64)]
        padded = np.pad(np.array(rows, np.float32), [(self.window - 1, 0), (0, 0)])
        return torch.from_numpy(padded).unfold(0, self.window, 1).mT

    def _build(self, width: int) -> nn.Module:
        self._width = width
        dropout = Dropout(self.dropout, generator(self.seed, "metasup", "dropout"))
        with initialising(self.seed, "metasup"):
            if self.network == "lstm":
                return LSTM(width, self.hidden, dropout)
            return Transformer(width, self.hidden, self.window, dropout)

    def _train(self, windows: Tensor, novel: Tensor) -> None:
        classifier = self._build(windows.shape[2])
        random = generator(self.seed, "metasup", "rows")
        optimiser = torch.optim.SGD(classifier.parameters(), self.learning_rate, momentum=0.5)
        positives, quiet = novel.nonzero()[:, 0], (~novel).nonzero()[:, 0]
        for _ in range(self.epochs):
            drawn = torch.randperm(len(quiet), generator=random)[: QUIET_PER_NOVEL * len(positives)]
            rows = torch.cat([positives, quiet[drawn]])
            for batch in rows[torch.randperm(len(rows), generator=random)].split(BATCH_WINDOWS):
                logits, truth = classifier(windows[batch]), novel[batch].float()
                nn.functional.binary_cross_entropy_with_logits(logits, truth).backward()
                nn.utils.clip_grad_norm_(classifier.parameters(), 1.0)
                optimiser.step()
                optimiser.zero_grad()
        self._classifier = classifier.eval()

    @torch.inference_mode()
    def _logits(self, windows: Tensor) -> Scores:
        if self._classifier is None:
            raise StreamStoreError("MetaSup needs `fit`, or to be loaded from a file.")
        if windows.shape[2] != self._width:
            raise StreamStoreError(
                f"this detector was trained on {self._width} values of {self.statistic}, and gets "
                f"{windows.shape[2]}. Train it on a stream of the same kind: vectors or maps."
            )
        logits = [self._classifier(block).numpy() for block in windows.split(BLOCK_WINDOWS)]
        return np.concatenate(logits, dtype=np.float64)

    def _probabilities(self, windows: Tensor) -> Scores:
        return np.interp(self._logits(windows), *self._calibration)

    def _arrays(self) -> Arrays:
        if self._classifier is None:
            raise StreamStoreError("MetaSup needs `fit` before it is saved.")
        weights = {name: values.numpy() for name, values in self._classifier.state_dict().items()}
        return weights | {"calibration": self._calibration}

    def _restore(self, arrays: Arrays) -> None:
        # Older files have no checksum. Training leaves no matrix at zero, though a bias may be.
        for name, values in arrays.items():
            if not np.isfinite(values).all() or (values.ndim > 1 and not values.any()):
                raise RuntimeError(f"{name} is all zeros or not finite")
        self._calibration = arrays.pop("calibration")
        self._given_threshold = None
        first = arrays["lstm.weight_ih_l0" if self.network == "lstm" else "embedding.weight"]
        self._classifier = self._build(first.shape[1]).eval()
        self._classifier.load_state_dict({name: torch.tensor(a) for name, a in arrays.items()})


def _squashed(moments: RunningMoments, value: Scores) -> Scores:
    """asinh of a value's z-scores. The value then joins the moments."""
    squashed = np.arcsinh(np.nan_to_num(moments.standardised(value)).clip(-1e3, 1e3))
    moments.add(value)
    return squashed
