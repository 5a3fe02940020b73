"""`st:ID` against sentence-transformers itself."""

import csv
import json
import re

import numpy as np
import pytest
import torch
from helpers import cosines, warns
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Normalize,
    Pooling,
    Transformer,
)
from tiny_models import TEXT, TEXTS, build, encoded, noise, saved, tokenizer

from stream_store import StreamStoreError

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def declared(tmp_path):
    """A model that declares a prompt, a length, a pooling, a dense layer and normalising."""
    saved(tmp_path / "bert", "BertModel", tokenizer(), **TEXT)
    modules = [
        Transformer(str(tmp_path / "bert"), max_seq_length=6),
        Pooling(16, "max", include_prompt=False),
        Dense(16, 5),
        Normalize(),
    ]
    model = SentenceTransformer(modules=modules, prompts={"q": "g g "}, default_prompt_name="q")
    model.save(str(tmp_path / "declared"), create_model_card=False)
    return tmp_path / "declared"


@pytest.mark.slow
@pytest.mark.parametrize(("model", "step"), [(MINILM, 60), ("facebook/bart-base", 1000)])
def test_banking77_equals_the_library(store, mirror, tmp_path, model, step):
    texts = []
    for name in ("train.csv", "test.csv"):
        with (mirror / "banking77" / name).open(encoding="utf-8", newline="") as file:
            heading, *rows = csv.reader(file)
        (tmp_path / "sample").mkdir(exist_ok=True)
        with (tmp_path / "sample" / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([heading, *rows[::step]])
        texts += [text for text, _ in rows[::step]]
    options = {"encoder": f"st:{model}", "label_column": "category", "device": "cpu"}
    built = store.build("b", tmp_path / "sample", **options)
    found = np.concatenate([built.train.arrays()[0], built.test.arrays()[0]])
    expected = SentenceTransformer(model, device="cpu").encode(texts)
    np.testing.assert_allclose(found, expected, atol=2e-5)
    recorded = built.provenance["encoder"]
    assert (recorded["kind"], recorded["model"]) == ("st", model)
    assert (len(recorded["revision"]), len(recorded["weights_hash"])) == (40, 32)


@pytest.mark.slow
def test_a_short_name_and_awkward_texts():
    texts = ["", "  Spaces  ", "long and " * 300 + "then it changes " * 50, "café"]
    expected = SentenceTransformer(MINILM, device="cpu").encode(texts)
    np.testing.assert_allclose(encoded("all-MiniLM-L6-v2", texts, "st"), expected, atol=1e-5)


def test_all_that_a_model_declares_is_used(store, declared, warned):
    expected = SentenceTransformer(str(declared), device="cpu").encode(TEXTS)
    assert expected.shape == (4, 5)
    built = build(store, TEXTS, f"st:{declared}")
    np.testing.assert_allclose(built.train.arrays()[0], expected, atol=1e-6)
    assert built.provenance["encoder"]["preprocessing"] == {"max_tokens": 6, "prompt": "g g "}
    assert "declared-pooling-ignored" not in warned

    halved = build(store, TEXTS, f"st:{declared}", precision="bfloat16")
    assert halved.provenance["encoder"]["precision"] == "bfloat16"
    assert np.abs(halved.train.arrays()[0] - expected).max() > 1e-5
    assert cosines(halved.train.arrays()[0], expected).min() > 0.999


def test_the_hash_covers_dense_layers_and_not_a_random_pooler(store, declared, tmp_path):
    def weights_hash(folder):
        return build(store, TEXTS, f"st:{folder}").provenance["encoder"]["weights_hash"]

    before = weights_hash(declared)
    Dense(16, 5).save(str(declared / "2_Dense"))
    assert weights_hash(declared) != before
    saved(tmp_path / "headed", "BertForMaskedLM", tokenizer(), **TEXT)  # it has no pooler
    first = weights_hash(tmp_path / "headed")
    torch.manual_seed(1)
    assert weights_hash(tmp_path / "headed") == first


def test_hf_says_what_it_ignores(store, declared, tmp_path, warned):
    build(store, TEXTS, f"hf:{tmp_path / 'bert'}")
    assert "declared-pooling-ignored" not in warned
    for model in (declared, MINILM):
        with warns("declared-pooling-ignored", re.escape(f"use st:{model}")):
            build(store, TEXTS, f"hf:{model}")


def test_a_models_own_code_is_never_run(declared, tmp_path):
    (declared / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: pass\n")
    modules = json.loads((declared / "modules.json").read_text())
    modules[-1]["type"] = "own.Own"
    (declared / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(StreamStoreError, match="needs code of its own"):
        encoded(declared, TEXTS, "st")
    assert not (tmp_path / "ran").exists()


def test_images_are_refused(store):
    with pytest.raises(StreamStoreError, match="st does not encode"):
        build(store, noise((8, 8), (8, 8)), f"st:{MINILM}")
