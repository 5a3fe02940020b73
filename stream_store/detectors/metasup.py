"""Alpha-MetaSup: a small network that is trained to recognise the start of a task."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from stream_store._util.devices import to_host
from stream_store._util.errors import StreamStoreError
from stream_store._util.seeded_torch import Dropout, generator, initialising
from stream_store._util.tensor_files import Arrays
from stream_store._util.validation import Count, Positive, PositiveCount, Real
from stream_store.detectors.base import RunningMoments, ThresholdDetector
from stream_store.detectors.metasup_networks import ATTENTION_HEADS, LSTM, Transformer
from stream_store.detectors.recording import Recording, Scores, get_statistic, in_detection_windows

MOMENTUM = 0.01  # The running moments use the default of the z detector.
TRAINING_BATCH_SIZE = 64
INFERENCE_BATCH_SIZE = 4096
NEGATIVES_PER_POSITIVE = 8  # Without this subsampling, 99% of the windows would be negative.


@dataclass(eq=False, kw_only=True)
class MetaSup(ThresholdDetector):
    """Alpha-MetaSup: a small network that is trained to recognise the start of a task.

    `fit` trains it to classify whether a window of statistics ends in the first five batches of a
    new task. It is then calibrated by isotonic regression, so `score` is a probability. The network
    reads running z-scores, because the scale of raw statistics differs between streams. It needs
    `fit` even when it is given a threshold.

    Args:
        statistic: The name of the statistic that it reads, which must keep its length after `fit`.
        network: The classifier: "transformer" or "lstm".
        window: The number of batches that it reads at once, this one included.
        hidden: The classifier's width, a multiple of 4.
        dropout: The dropout rate before the classifier's last layer.
        epochs: The number of training epochs. An epoch uses every window that ends just after a
            boundary, and up to 8 randomly drawn other windows for each of them.
        learning_rate: The step size of training, which is by SGD with momentum.
        seed: The seed for the initial weights, the dropout and the sampling of windows.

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
    hidden: Annotated[PositiveCount, Field(multiple_of=ATTENTION_HEADS, le=4096)] = 200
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

        Unless a threshold was given, it also sets the threshold that has the highest F1.

        Args:
            recordings: Statistics with their true boundaries, as `stream_store.record` gives them.

        Raises:
            StreamStoreError: If no recording has a boundary.
        """
        from sklearn.isotonic import IsotonicRegression

        if not any(recording.boundaries for recording in recordings):
            raise StreamStoreError("training a detector needs a stream of two or more tasks.")
        windows = torch.cat([self._windows(recording) for recording in recordings])
        labels = np.concatenate([in_detection_windows(r.boundaries, len(r)) for r in recordings])
        self._train(windows, torch.from_numpy(labels))
        isotonic = IsotonicRegression().fit(self._logits(windows), labels)
        self._calibration = np.stack([isotonic.X_thresholds_, isotonic.y_thresholds_])
        if self._given_threshold is None:
            return super().fit(recordings)
        self._store_fingerprints(recordings)
        return self

    def scores(self, recording: Recording) -> Scores:
        """Returns the probability that each batch lies just after a boundary.

        The score is minus infinity during the warm-up.

        Args:
            recording: The batches' statistics. The detector is not changed by them.
        """
        scores = self._probabilities(self._windows(recording))
        scores[: self.warm_up] = -np.inf
        return scores

    def _novelty(self, value: Scores) -> float:
        if not self._recent:
            self._recent.extend(np.zeros((self.window, len(value))))
        self._recent.append(_normalise_and_add(self._moments, value))
        window = torch.from_numpy(np.array(self._recent, np.float32))
        return float(self._probabilities(window[None])[0])

    def _windows(self, recording: Recording) -> Tensor:
        """Returns the network's inputs as (batches, window, width), padded with zeros in front."""
        values = to_host(get_statistic(recording, self.statistic)).reshape(len(recording), -1)
        moments = RunningMoments(MOMENTUM)
        rows = [_normalise_and_add(moments, value) for value in values.astype(np.float64)]
        padded = np.pad(np.array(rows, np.float32), [(self.window - 1, 0), (0, 0)])
        return torch.from_numpy(padded).unfold(0, self.window, 1).mT

    def _build_classifier(self, width: int) -> nn.Module:
        self._width = width
        dropout = Dropout(self.dropout, generator(self.seed, "metasup", "dropout"))
        with initialising(self.seed, "metasup"):
            if self.network == "lstm":
                return LSTM(width, self.hidden, dropout)
            return Transformer(width, self.hidden, self.window, dropout)

    def _train(self, windows: Tensor, labels: Tensor) -> None:
        classifier = self._build_classifier(windows.shape[2])
        random = generator(self.seed, "metasup", "rows")
        optimiser = torch.optim.SGD(classifier.parameters(), self.learning_rate, momentum=0.5)
        positives, negatives = labels.nonzero()[:, 0], (~labels).nonzero()[:, 0]
        negative_count = NEGATIVES_PER_POSITIVE * len(positives)
        for _ in range(self.epochs):
            drawn = torch.randperm(len(negatives), generator=random)[:negative_count]
            rows = torch.cat([positives, negatives[drawn]])
            order = torch.randperm(len(rows), generator=random)
            for batch in rows[order].split(TRAINING_BATCH_SIZE):
                logits = classifier(windows[batch])
                binary_cross_entropy_with_logits(logits, labels[batch].float()).backward()
                nn.utils.clip_grad_norm_(classifier.parameters(), 1.0)
                optimiser.step()
                optimiser.zero_grad()
        self._classifier = classifier.eval()

    @torch.inference_mode()
    def _logits(self, windows: Tensor) -> Scores:
        if self._classifier is None:
            raise StreamStoreError("MetaSup is not trained. Call `fit`, or load it from a file.")
        if windows.shape[2] != self._width:
            raise StreamStoreError(
                f"this detector was trained on {self._width} values of {self.statistic}, but got "
                f"{windows.shape[2]}. Train it on a stream of the same kind: vectors or maps."
            )
        logits = [self._classifier(block).numpy() for block in windows.split(INFERENCE_BATCH_SIZE)]
        return np.concatenate(logits, dtype=np.float64)

    def _probabilities(self, windows: Tensor) -> Scores:
        return np.interp(self._logits(windows), *self._calibration)

    def _arrays_to_save(self) -> Arrays:
        if self._classifier is None:
            raise StreamStoreError("MetaSup needs `fit` before it is saved.")
        weights = {name: values.numpy() for name, values in self._classifier.state_dict().items()}
        return weights | {"calibration": self._calibration}

    def _restore(self, arrays: Arrays) -> None:
        # Older files have no checksum. A trained bias may be all zeros, but a matrix never is.
        for name, values in arrays.items():
            if not np.isfinite(values).all() or (values.ndim > 1 and not values.any()):
                raise RuntimeError(f"{name} is all zeros or not finite")
        self._calibration = arrays.pop("calibration")
        self._given_threshold = None
        input_weights = arrays[
            "lstm.weight_ih_l0" if self.network == "lstm" else "embedding.weight"
        ]
        self._classifier = self._build_classifier(input_weights.shape[1]).eval()
        self._classifier.load_state_dict({key: torch.tensor(arrays[key]) for key in arrays})


def _normalise_and_add(moments: RunningMoments, value: Scores) -> Scores:
    """Returns the asinh of a value's z-scores, and then adds the value to the moments."""
    normalised = np.arcsinh(np.nan_to_num(moments.z_scores(value)).clip(-1e3, 1e3))
    moments.add(value)
    return normalised
