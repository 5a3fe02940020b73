"""Families of models that need care, against plain transformers on tiny random weights."""

import numpy as np
import pytest
import torch
import transformers
from tiny_models import SIZES, TEXT, TEXTS, VISION, build, encoded, noise, saved, tokenizer

from stream_store import StreamStoreError

IMAGES = noise((32, 32), (40, 64), (70, 30))
LONG = "a b c d e f g " * 200


def mean_states(model, texts, limit):
    rows = (tokenizer()(text)["input_ids"][:limit] for text in texts)
    return np.stack([model(torch.tensor([ids])).last_hidden_state[0].mean(0) for ids in rows])


@pytest.fixture
def mae(tmp_path):
    processor = transformers.ViTImageProcessor(size=32)
    saved(tmp_path / "mae", "ViTMAEModel", processor, **VISION)
    return tmp_path / "mae"


def test_mae_sees_whole_images_and_repeats_to_the_bit(store, mae):
    first = build(store, IMAGES, f"hf:{mae}").fingerprint
    built = build(store, IMAGES, f"hf:{mae}")
    assert built.fingerprint == first
    model = transformers.ViTMAEModel.from_pretrained(mae, mask_ratio=0.0).requires_grad_(False)
    inputs = transformers.ViTImageProcessor(size=32)(IMAGES, return_tensors="pt")
    expected = model(**inputs).last_hidden_state[:, 0]
    np.testing.assert_allclose(built.train.arrays()[0], expected, atol=1e-5)


def test_mae_without_its_special_case_is_refused(store, mae, monkeypatch):
    monkeypatch.setattr(
        "stream_store.prepare.encoders.models.image_checkpoint.MASKED_AUTOENCODERS", ()
    )
    with pytest.raises(StreamStoreError, match="does not repeat itself"):
        build(store, IMAGES, f"hf:{mae}")


@pytest.mark.parametrize("name", ["SiglipModel", "Siglip2Model"])
@pytest.mark.parametrize("inputs", [["input_ids"], ["input_ids", "attention_mask"]])
@pytest.mark.parametrize("side", ["right", "left"])
def test_siglip_texts_are_padded_in_full(tmp_path, name, inputs, side):
    words = tokenizer(model_input_names=inputs, padding_side=side)
    model = saved(tmp_path, name, words, text_config=TEXT, vision_config=SIZES)
    words, texts = transformers.AutoTokenizer.from_pretrained(tmp_path), [*TEXTS, LONG]
    padded = words(texts, padding="max_length", max_length=64, truncation=True, return_tensors="pt")
    expected = model.get_text_features(**padded).pooler_output
    np.testing.assert_allclose(encoded(tmp_path, texts), expected, atol=1e-5)


def test_siglip_without_its_special_case_is_refused(store, tmp_path, monkeypatch):
    saved(tmp_path / "m", "SiglipModel", tokenizer(), text_config=TEXT, vision_config=VISION)
    monkeypatch.setattr("stream_store.prepare.encoders.models.text.FULLY_PADDED_MODELS", ())
    with pytest.raises(StreamStoreError, match="depends on its batch"):
        build(store, TEXTS, f"hf:{tmp_path / 'm'}")


@pytest.mark.parametrize(
    ("name", "changes", "limit"),
    [
        ("RobertaModel", {}, 32),
        ("RobertaModel", {"pad_token_id": 0}, 33),
        ("XLMRobertaModel", {}, 32),
        ("MPNetModel", {}, 32),
        ("BertModel", {}, 34),
    ],
)
def test_a_long_text_is_cut_to_the_positions_that_exist(tmp_path, name, changes, limit):
    model = saved(tmp_path, name, tokenizer(), **TEXT | changes, max_position_embeddings=34)
    expected = mean_states(model, [*TEXTS, LONG], limit)
    for kind in ("hf", "st"):
        np.testing.assert_allclose(encoded(tmp_path, [*TEXTS, LONG], kind), expected, atol=1e-5)


def test_xlnet_has_no_limit_of_its_own(tmp_path):
    sizes = {"vocab_size": 10, "d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16}
    model = saved(tmp_path, "XLNetModel", tokenizer(), **sizes)
    expected = mean_states(model, [*TEXTS, LONG], 1024)
    np.testing.assert_allclose(encoded(tmp_path, [*TEXTS, LONG]), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["T5EncoderModel", "MT5EncoderModel", "T5Model"])
def test_t5_with_or_without_its_decoder(tmp_path, name):
    sizes = {"vocab_size": 10, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1}
    model = saved(tmp_path, name, tokenizer(), **sizes)
    expected = mean_states(model.encoder, TEXTS, 1024)
    for kind in ("hf", "st"):
        np.testing.assert_allclose(encoded(tmp_path, TEXTS, kind), expected, atol=1e-5)


def test_naflex_gets_its_mask_and_grid(tmp_path):
    processor = transformers.Siglip2ImageProcessor(patch_size=8, max_num_patches=16)
    vision = SIZES | {"patch_size": 8, "num_patches": 16}
    inputs = processor(IMAGES, return_tensors="pt")
    assert not inputs["pixel_attention_mask"].all()
    model = saved(tmp_path / "a", "Siglip2Model", processor, text_config=TEXT, vision_config=vision)
    expected = model.get_image_features(**inputs).pooler_output
    np.testing.assert_allclose(encoded(tmp_path / "a", IMAGES), expected, atol=1e-5)
    with pytest.raises(StreamStoreError, match="Leave out `resize`"):
        encoded(tmp_path / "a", IMAGES, resize=32)

    outputs = saved(tmp_path / "b", "Siglip2VisionModel", processor, **vision)(**inputs)
    np.testing.assert_allclose(encoded(tmp_path / "b", IMAGES), outputs.pooler_output, atol=1e-5)
    pairs = zip(outputs.last_hidden_state, inputs["pixel_attention_mask"].bool(), strict=True)
    expected = np.stack([states[real].mean(0) for states, real in pairs])
    np.testing.assert_allclose(encoded(tmp_path / "b", IMAGES, pooling="mean"), expected, atol=1e-5)


def test_any_other_failure_of_a_model_is_one_message(store, tmp_path):
    saved(tmp_path / "m", "BertModel", tokenizer(), **TEXT | {"vocab_size": 4})
    with pytest.raises(
        StreamStoreError, match=r"the model \S+ failed the self-check on .*IndexError"
    ):
        build(store, TEXTS, f"hf:{tmp_path / 'm'}")


@pytest.mark.parametrize("kind", ["hf", "st"])
def test_a_model_with_parts_missing_is_refused(tmp_path, kind):
    model = saved(tmp_path, "BertModel", **TEXT)
    with pytest.raises(StreamStoreError, match=r"no vocabulary|cannot load"):
        encoded(tmp_path, TEXTS, kind)
    tokenizer().save_pretrained(tmp_path)
    model.config.num_hidden_layers = 2
    model.config.save_pretrained(tmp_path)
    with pytest.raises(StreamStoreError, match=r"has no weights for encoder\.layer\.1"):
        encoded(tmp_path, TEXTS, kind)
