"""Tries an encoder on a few rows, to refuse one whose features are not a function of the row."""

import copy
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stream_store._util.errors import StreamStoreError, explanation
from stream_store._util.messages import Notice
from stream_store.prepare.encoders.interface import Encoder
from stream_store.prepare.sources.items import hash_of
from stream_store.store.reader import Features

ROWS = 3  # each is encoded three times
TEXTS_SEEN = 64
LONG_TEXT = 1000  # characters; longer ones are slow, and may get a batch to themselves
# The largest `difference` that counts as rounding.
ROUNDING = {"float32": 2e-4, "float16": 1e-2, "bfloat16": 5e-2}


def self_check_items(items: Iterable[Any]) -> list[Any]:
    """A few items that differ, read in order. Texts differ in length too, the shortest first."""
    distinct: dict[bytes, Any] = {}
    for item in items:
        distinct.setdefault(hash_of(item), item)
        if len(distinct) == (TEXTS_SEEN if isinstance(item, str) else ROWS):
            break
    found = list(distinct.values())
    if len(found) <= ROWS and not isinstance(found[0], str):
        return found
    found.sort(key=len)
    short = [text for text in found if len(text) <= LONG_TEXT]
    if len(short) < ROWS:
        return found[:ROWS]
    return [short[place] for place in np.linspace(0, len(short) - 1, ROWS, dtype=int)]


def difference(first: Features, second: Features) -> float:
    """The relative difference of the row that differs most.

    Each column is measured against its own size, so a few huge ones, as GPT-2 has, hide nothing.
    A typical column's size is added to that, or rounding would look large in a column near zero.
    """
    both = np.stack([first, second]).astype(np.float64).reshape(2, len(first), -1)
    finite = np.isfinite(both)
    if (finite[0] != finite[1]).any():
        return float("inf")
    both[~finite] = 0  # the build refuses these, and names their row
    sizes = np.sqrt(np.mean(both**2, axis=(0, 1)))
    used = sizes > 0
    if not used.any():
        return 0.0
    errors = (both[0] - both[1])[:, used] / (sizes[used] + np.median(sizes[used]))
    return float(np.sqrt(np.mean(errors**2, axis=1)).max())


@dataclass(frozen=True)
class SelfCheck:
    """What an encoder that passed made of some items, and what the user should be told."""

    name: str
    items: Sequence[Any]
    features: Features
    metadata: dict[str, Any]
    notices: Sequence[Notice]
    group_rows: int  # The encoder's attribute of that name.
    prepare_ratio: float  # The time to prepare the items, divided by the time to encode them.

    @classmethod
    def of(cls, encoder: Encoder, name: str, items: Sequence[Any]) -> Self:
        """Refuses an encoder that fails, is random, or lets a row depend on its batch."""
        together = _encoded(encoder, name, items)
        # The same batch takes the same kernels, so even half precision has little excuse here.
        halved = encoder.metadata.get("precision", "float32") != "float32"
        seconds: list[float] = []
        again = difference(together, _encoded(encoder, name, items, seconds))
        if again > ROUNDING["float16" if halved else "float32"]:
            raise StreamStoreError(
                f"{name} does not repeat itself: the same rows, encoded twice, differ "
                f"{_amount(again)}. Turn off whatever is random in it, such as dropout (with "
                "`.eval()`), masking or augmentation, or use another encoder."
            )
        alone = np.concatenate([_encoded(encoder, name, [item]) for item in items])
        apart = difference(together, alone)
        found = f"a row's features alone and in a batch differ {_amount(apart)}"
        if apart > _tolerance(encoder):
            raise StreamStoreError(
                f"{name} depends on its batch: {found}. The usual causes are batch statistics "
                "(call `.eval()`) and padding that is not masked. Fix it, or use another encoder."
            )
        notices = list(encoder.notices)
        if "precision" not in encoder.metadata and apart > ROUNDING["float32"]:
            advice = (
                "That is rounding if it computes in less than float32. Otherwise look for batch "
                "statistics, or padding that is not masked."
            )
            notices.append(Notice("batch-dependence", f"{name}: {found}.", advice))
        ratio = seconds[0] / max(seconds[1], 1e-9)
        return cls(name, items, together, encoder.metadata, notices, encoder.group_rows, ratio)

    def repeats(self, stored: Features) -> bool:
        """Whether stored features of the same items differ from these by rounding alone."""
        allowed = ROUNDING[self.metadata.get("precision", "float32")]
        return difference(self.features, stored) <= allowed

    def check_copy(self, encoder: Encoder) -> None:
        """Refuses a second copy of the encoder, on another device, that gives other features."""
        features = _encoded(encoder, self.name, self.items)
        alike = features.shape == self.features.shape
        apart = difference(self.features, features) if alike else float("inf")
        if apart > _tolerance(encoder):
            raise StreamStoreError(
                f"two workers' copies of {self.name} differ {_amount(apart)} on the same rows. "
                "If it draws random weights, seed them each time it is made."
            )


def _tolerance(encoder: Encoder) -> float:
    """The user's own encoder does not state its precision, so it may be the coarsest."""
    return ROUNDING[encoder.metadata.get("precision", "bfloat16")]


def _amount(share: float) -> str:
    return f"by {share:.2%}" if np.isfinite(share) else "altogether"


def _encoded(
    encoder: Encoder, name: str, items: Sequence[Any], seconds: list[float] | None = None
) -> Features:
    """Encodes items. It appends to `seconds` the time to prepare them and to encode them."""
    # An encoder that works in place must not change the source's rows.
    copies = [copy.copy(item) if isinstance(item, np.ndarray) else item for item in items]
    try:
        start = time.perf_counter()
        inputs = encoder.prepare(copies)
        prepared = time.perf_counter()
        features = encoder.encode(inputs)
    except StreamStoreError:
        raise
    except Exception as error:  # a model may raise anything
        rows = "one row" if len(items) == 1 else f"a batch of {len(items)} rows"
        raise StreamStoreError(
            f"{name} failed when tried on {rows} ({type(error).__name__}): {explanation(error)}"
        ) from error
    if seconds is not None:
        seconds += [prepared - start, time.perf_counter() - prepared]
    return features
