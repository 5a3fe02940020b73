"""Checks on a few rows that an encoder's features for a row depend on that row alone.

Before a build, the encoder gets three distinct rows from the start of the training split, or from
the rows that could be reused. It encodes them twice as a batch, and then one at a time. It is
refused if it fails, if its output is random, or if a row depends on its batch. The usual causes are
dropout, batch statistics and unmasked padding. Its copies on other GPUs or Ray actors must give the
same features, and so must a second copy of a user's class.

Differences are measured relative to each column's scale. These are allowed:

| Precision | Between repeats | Between batches |
| --- | --- | --- |
| `float32` | 0.02% | 0.02% |
| `float16` | 1% | 1% |
| `bfloat16` | 1% | 5% |
| A user's encoder | 0.02% | 5%, with a warning above 0.02% |

Three rows cannot reveal a fault that only other rows have.
"""

import copy
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stream_store._util.errors import StreamStoreError, describe_error
from stream_store._util.messages import Notice
from stream_store.prepare.encoders.interface import Encoder
from stream_store.prepare.sources.items import input_hash_of
from stream_store.store.reader import Features

CHECKED_ROWS = 3  # Each is encoded three times.
MAX_CANDIDATE_TEXTS = 64
MAX_TEXT_CHARACTERS = 1000  # Longer texts are slow, and may be put in a batch of their own.
# For each precision, the largest `difference` that counts as rounding error.
ROUNDING = {"float32": 2e-4, "float16": 1e-2, "bfloat16": 5e-2}


def self_check_items(items: Iterable[Any]) -> list[Any]:
    """Returns a few distinct items from the start of `items`.

    Texts are chosen to differ in length too, and the shortest comes first.
    """
    distinct: dict[bytes, Any] = {}
    for item in items:
        distinct.setdefault(input_hash_of(item), item)
        if len(distinct) == (MAX_CANDIDATE_TEXTS if isinstance(item, str) else CHECKED_ROWS):
            break
    candidates = list(distinct.values())
    if len(candidates) <= CHECKED_ROWS and not isinstance(candidates[0], str):
        return candidates
    candidates.sort(key=len)
    short = [text for text in candidates if len(text) <= MAX_TEXT_CHARACTERS]
    if len(short) < CHECKED_ROWS:
        return candidates[:CHECKED_ROWS]
    return [short[index] for index in np.linspace(0, len(short) - 1, CHECKED_ROWS, dtype=int)]


def difference(first: Features, second: Features) -> float:
    """Returns the largest relative difference between corresponding rows of two arrays.

    Each column's error is divided by that column's scale, so that a few huge columns, as in GPT-2,
    cannot hide errors in the others. The median scale is added to the divisor, because otherwise
    rounding error would look large in a column that is near zero.
    """
    both = np.stack([first, second]).astype(np.float64).reshape(2, len(first), -1)
    finite = np.isfinite(both)
    if (finite[0] != finite[1]).any():
        return float("inf")
    both[~finite] = 0  # The build rejects these values later, and names their row.
    scales = np.sqrt(np.mean(both**2, axis=(0, 1)))
    nonzero = scales > 0
    if not nonzero.any():
        return 0.0
    errors = (both[0] - both[1])[:, nonzero] / (scales[nonzero] + np.median(scales[nonzero]))
    return float(np.sqrt(np.mean(errors**2, axis=1)).max())


@dataclass(frozen=True)
class SelfCheck:
    """The result of a self-check that an encoder has passed.

    Attributes:
        name: The encoder's name, for messages.
        items: The items that were encoded.
        features: Their features.
        metadata: The encoder's metadata.
        notices: The encoder's warnings, and any from the self-check.
        group_rows: How many rows the encoder should get in one call.
        prepare_ratio: The time to prepare the items, divided by the time to encode them.
    """

    name: str
    items: Sequence[Any]
    features: Features
    metadata: dict[str, Any]
    notices: Sequence[Notice]
    group_rows: int
    prepare_ratio: float

    @classmethod
    def of(cls, encoder: Encoder, name: str, items: Sequence[Any]) -> Self:
        """Runs the self-check.

        Raises:
            StreamStoreError: The encoder fails, is random, or lets a row depend on its batch.
        """
        batched, _ = _encode(encoder, name, items)
        repeated, prepare_ratio = _encode(encoder, name, items)
        # The same batch runs the same kernels, so even bfloat16 must meet float16's tolerance.
        is_float32 = encoder.metadata.get("precision", "float32") == "float32"
        repeat_error = difference(batched, repeated)
        if repeat_error > ROUNDING["float32" if is_float32 else "float16"]:
            raise StreamStoreError(
                f"{name} failed the self-check because it does not repeat itself: the same rows, "
                f"encoded twice, differ {_describe(repeat_error)}. Turn off whatever is random in "
                "it, such as dropout (with `.eval()`), masking or augmentation, or use another "
                "encoder."
            )
        one_by_one = np.concatenate([_encode(encoder, name, [item])[0] for item in items])
        batch_error = difference(batched, one_by_one)
        problem = f"a row's features alone and in a batch differ {_describe(batch_error)}"
        if batch_error > _tolerance(encoder):
            raise StreamStoreError(
                f"{name} failed the self-check because a row depends on its batch: {problem}. The "
                "usual causes are batch statistics (call `.eval()`) and padding that is not "
                "masked. Fix it, or use another encoder."
            )
        notices = list(encoder.notices)
        if "precision" not in encoder.metadata and batch_error > ROUNDING["float32"]:
            advice = (
                "If the encoder computes in less than float32, this is rounding error. Otherwise "
                "look for batch statistics, or padding that is not masked."
            )
            notices.append(Notice("batch-dependence", f"{name}: {problem}.", advice))
        return cls(
            name, items, batched, encoder.metadata, notices, encoder.group_rows, prepare_ratio
        )

    def repeats(self, stored: Features) -> bool:
        """Returns whether stored features of the checked items match, apart from rounding error."""
        tolerance = ROUNDING[self.metadata.get("precision", "float32")]
        return difference(self.features, stored) <= tolerance

    def check_copy(self, encoder: Encoder) -> None:
        """Raises an error if another worker's copy of the encoder gives different features."""
        features, _ = _encode(encoder, self.name, self.items)
        same_shape = features.shape == self.features.shape
        error = difference(self.features, features) if same_shape else float("inf")
        if error > _tolerance(encoder):
            raise StreamStoreError(
                f"two workers' copies of {self.name} differ {_describe(error)} on the same rows. "
                "If it draws random weights, seed them each time it is created."
            )


def _tolerance(encoder: Encoder) -> float:
    # A user's own encoder does not state its precision, so we assume the lowest one.
    return ROUNDING[encoder.metadata.get("precision", "bfloat16")]


def _describe(relative_error: float) -> str:
    return f"by {relative_error:.2%}" if np.isfinite(relative_error) else "completely"


def _encode(encoder: Encoder, name: str, items: Sequence[Any]) -> tuple[Features, float]:
    """Returns the items' features, and the time to prepare them divided by the time to encode."""
    # An encoder that works in place must not change the source's rows.
    copies = [copy.copy(item) if isinstance(item, np.ndarray) else item for item in items]
    try:
        start = time.perf_counter()
        inputs = encoder.prepare(copies)
        prepared = time.perf_counter()
        features = encoder.encode(inputs)
    except StreamStoreError:
        raise
    except Exception as error:  # A model may raise any type of error.
        rows = "one row" if len(items) == 1 else f"a batch of {len(items)} rows"
        raise StreamStoreError(
            f"{name} failed the self-check on {rows} ({type(error).__name__}): "
            f"{describe_error(error)}"
        ) from error
    return features, (prepared - start) / max(time.perf_counter() - prepared, 1e-9)
