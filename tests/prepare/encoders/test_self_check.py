"""The self-check before a build rejects faulty encoders, and accepts rounding error."""

import numpy as np
import pytest
import torch
from tiny_models import TEXTS, build, encoded

from stream_store import StreamStoreError
from stream_store.prepare.encoders.base import EncoderSettings
from stream_store.prepare.encoders.self_check import self_check_items

X = np.random.default_rng(0).standard_normal((300, 32), np.float32)


class Rows:
    """Its first `identical` training rows are identical."""

    def __init__(self, identical=0):
        self.x = np.concatenate([np.zeros((identical, 32), np.float32), X])

    def train(self):
        return [(x, row % 2) for row, x in enumerate(self.x)]

    def test(self):
        return self.train()[-4:]


class Network:
    """With `huge`, three correct columns are far larger than the rest, as in GPT-2."""

    def __init__(self, fault=None, huge=False, dtype="float32", seed=0):
        self.fault, self.huge, self.dtype = fault, huge, getattr(torch, dtype)
        self.weights = torch.tensor(np.random.default_rng(seed or None).normal(size=(32, 64)))

    def encode(self, items):
        inputs = torch.tensor(np.stack(items))
        x = inputs.to(self.dtype) @ self.weights.to(self.dtype)
        if self.dtype != torch.float32 and len(items) > 1:  # as another kernel would round
            x = (inputs @ self.weights.float()).to(self.dtype)
        if self.fault == "dropout":
            x = torch.nn.functional.dropout(x, 0.1)
        elif self.fault == "centred":
            x = x - x.mean(0)
        elif self.fault == "scaled":
            x = x / x.std(0)  # NaN for one row
        elif self.fault == "batch norm":
            x = torch.nn.BatchNorm1d(64)(x)  # an error for one row
        return torch.cat([x, 1e6 + inputs[:, :3]], 1) if self.huge else x


class Unmasked:
    def encode(self, items):
        width = max(map(len, items))
        return [[np.mean(list(text.ljust(width, "\0").encode()))] for text in items]


class InPlace:
    def encode(self, items):
        for item in items:
            item += 1
        return items


def build_set(store, identical=0, **options):
    options = {"seed": 1} | options
    rows = {"identical": identical}
    return store.build("s", Rows, encoder=Network, encoder_options=options, source_options=rows)


@pytest.mark.parametrize("huge", [False, True])
@pytest.mark.parametrize("identical", [0, 200])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("dropout", "does not repeat itself"),
        ("centred", "depends on its batch"),
        ("scaled", "depends on its batch"),
        ("batch norm", "self-check on one row"),
    ],
)
@pytest.mark.filterwarnings("ignore:std")
def test_a_faulty_plug_in_is_refused(store, fault, message, huge, identical):
    with pytest.raises(StreamStoreError, match=f"test_self_check:Network .*{message}"):
        build_set(store, identical, fault=fault, huge=huge)
    assert list(store) == []


def test_unmasked_padding_is_refused(store):
    texts = [f"same length {row:02}" for row in range(20)] + TEXTS
    with pytest.raises(StreamStoreError, match="depends on its batch"):
        build(store, texts, Unmasked)


@pytest.mark.parametrize("identical", [0, 200])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_plug_ins_rounding_passes(store, warned, dtype, identical):
    assert len(build_set(store, identical, dtype=dtype).train) == 300 + identical
    if dtype != "float16":
        assert ("batch-dependence" in warned) == (dtype == "bfloat16")


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
def test_a_real_models_rounding_passes(precision):
    texts = ["No.", "Where is my card?", "I was charged twice for one coffee, and want it back."]
    model = "sentence-transformers/all-MiniLM-L6-v2"
    assert encoded(model, texts, precision=precision).shape == (3, 384)


def test_copies_with_other_random_weights_are_refused(store, monkeypatch):
    monkeypatch.setattr(EncoderSettings, "devices", lambda *_: ["cpu", "cpu"])
    build_set(store)
    with pytest.raises(StreamStoreError, match="two workers' copies"):
        build_set(store, seed=0)


def test_the_self_check_leaves_the_rows_as_they_were(store):
    x, _ = store.build("s", Rows, encoder=InPlace).train.arrays()
    np.testing.assert_array_equal(x[:10], X[:10] + 1)


def test_few_rows_are_read_and_texts_differ_in_length():
    arrays = iter([X[0], X[0], *X])
    assert len(self_check_items(arrays)) == 3
    assert len(list(arrays)) == 297
    texts = iter(["long " * 999, *("x" * length for length in range(1, 999))])
    assert list(map(len, self_check_items(texts))) == [1, 32, 63]
    assert len(list(texts)) > 900
    assert self_check_items(["same"] * 5) == ["same"]
