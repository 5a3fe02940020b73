"""The options of text encoders, against plain transformers and sentence-transformers."""

import pickle

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Normalize,
    Pooling,
    StaticEmbedding,
    Transformer,
)
from tiny_models import TEXT, TEXTS, VISION, build, encoded, saved, tokenizer

from stream_store import StreamStoreError
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import Target
from stream_store.prepare.encoders.self_check import difference

DEEP = TEXT | {"num_hidden_layers": 3, "initializer_range": 0.3}
T5 = {"vocab_size": 10, "d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 3}
CLIP = DEEP | {"eos_token_id": 2, "bos_token_id": 0}
# Each family's encoder kind, its configuration, and the name of its final norm.
FAMILIES = {
    "GPT2Model": ("gpt2", DEEP, "ln_f"),
    "BertModel": ("hf", DEEP, None),
    "DistilBertModel": ("hf", DEEP, None),
    "RobertaModel": ("hf", DEEP, None),
    "LlamaModel": ("hf", DEEP, "norm"),
    "T5EncoderModel": ("hf", T5, "encoder.final_layer_norm"),
}
POOL = {"cls": lambda s: s[0], "mean": lambda s: s.mean(0), "last": lambda s: s[-1]}


def loaded(kind, folder, device="cpu", **options):
    settings = encoder_settings({"kind": kind, "model": str(folder), **options}, "test")
    return settings.load(Target("texts", device))


def token_ids(text):
    return torch.tensor([tokenizer()(text)["input_ids"]])


def block_states(model, ids, norm):
    """Returns each block's output for one text, after the final norm."""
    outputs = model(ids, output_hidden_states=True)
    final_norm = model.get_submodule(norm) if norm else torch.nn.Identity()
    return [*map(final_norm, outputs.hidden_states[1:-1]), outputs.last_hidden_state]


def sentence_model(folder, name="BertModel", pooling="mean", blocks=3):
    """Saves a sentence model whose transformer is the first few blocks of one that has three."""
    model = saved(folder / "base", name, tokenizer(), **DEEP)
    model.config.num_hidden_layers = blocks
    model.config.save_pretrained(folder / "base")
    first = Transformer(str(folder / "base"))
    torch.manual_seed(0)
    modules = [first, Pooling(16, pooling, include_prompt=False), Dense(16, 5), Normalize()]
    whole = SentenceTransformer(modules=modules, device="cpu")
    whole.save(str(folder), create_model_card=False)
    return whole


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("pooling", POOL)
def test_each_block_passes_the_final_norm_and_the_pooling(tmp_path, name, pooling):
    kind, config, norm = FAMILIES[name]
    model = saved(tmp_path, name, tokenizer(), **config)
    rows = [block_states(model, token_ids(text), norm) for text in TEXTS]
    expected = np.array([[POOL[pooling](states[0]) for states in row] for row in rows])
    every = encoded(tmp_path, TEXTS, kind, pooling=pooling, layers="all")
    np.testing.assert_allclose(every, expected.reshape(4, 48), atol=2e-5)
    np.testing.assert_array_equal(every[:, 32:], encoded(tmp_path, TEXTS, kind, pooling=pooling))
    early = encoded(tmp_path, TEXTS, kind, pooling=pooling, layers=[-2, 0])
    np.testing.assert_array_equal(early, every[:, :32])


@pytest.mark.parametrize("name", ["CLIPModel", "CLIPTextModelWithProjection"])
def test_clip_projects_each_block_and_refuses_pooling(tmp_path, name):
    config = {"text_config": CLIP, "vision_config": VISION} if name == "CLIPModel" else CLIP
    model = saved(tmp_path, name, tokenizer(), **config)
    expected = []
    for ids in map(token_ids, TEXTS):
        outputs = model.text_model(ids, output_hidden_states=True)
        states = model.text_model.final_layer_norm(torch.cat(outputs.hidden_states[1:]))
        expected.append(model.text_projection(states[:, ids.argmax()]).flatten())
    every = encoded(tmp_path, TEXTS, layers="all")
    np.testing.assert_allclose(every, np.stack(expected), atol=2e-5)
    np.testing.assert_array_equal(every[:, -512:], encoded(tmp_path, TEXTS))
    with pytest.raises(StreamStoreError, match="leave `pooling` out"):
        encoded(tmp_path, TEXTS, pooling="mean")


@pytest.mark.parametrize(("kind", "name"), [("gpt2", "GPT2Model"), ("hf", "BertModel")])
def test_the_prompt_counts_towards_max_length(store, tmp_path, kind, name):
    model = saved(tmp_path / "m", name, tokenizer(), **DEEP)
    expected = [model(token_ids(f"g f {text}")[:, :5])[0][0].mean(0) for text in TEXTS]
    options = {"prompt": "g f ", "max_length": 5}
    built = build(store, TEXTS, f"{kind}:{tmp_path / 'm'}", encoder_options=options)
    np.testing.assert_allclose(built.train.arrays()[0], np.stack(expected), atol=2e-5)
    assert options.items() <= built.provenance["encoder"].items()


@pytest.mark.parametrize("kind", ["hf", "st"])
def test_an_impossible_max_length_is_refused(tmp_path, kind):
    saved(tmp_path, "BertModel", tokenizer(), **TEXT)
    with pytest.raises(StreamStoreError, match="only 512 tokens"):
        loaded(kind, tmp_path, max_length=513)
    with pytest.raises(StreamStoreError, match="none of each text"):
        loaded(kind, tmp_path, max_length=2, prompt="a b ")


@pytest.mark.parametrize("kind", ["hf", "st"])
@pytest.mark.parametrize(("name", "warns"), [("GPT2Model", True), ("BertModel", False)])
def test_the_first_token_of_a_causal_model_gets_a_warning(tmp_path, kind, name, warns):
    saved(tmp_path, name, tokenizer(), **TEXT)
    codes = [notice.code for notice in loaded(kind, tmp_path, pooling="cls").notices]
    assert ("first-token-only" in codes) == warns


@pytest.mark.parametrize(("pooling", "mode"), [("cls", "cls"), ("last", "lasttoken")])
def test_a_sentence_model_takes_every_option(tmp_path, pooling, mode):
    expected = []
    for blocks in (1, 2, 3):
        model = sentence_model(tmp_path / str(blocks), pooling=mode, blocks=blocks)
        model.max_seq_length = 5
        expected.append(model.encode(TEXTS, prompt="g f "))
    sentence_model(tmp_path / "mean")
    options = {"pooling": pooling, "prompt": "g f ", "max_length": 5}
    every = encoded(tmp_path / "mean", TEXTS, "st", layers="all", **options)
    np.testing.assert_allclose(every, np.hstack(expected), atol=2e-5)
    np.testing.assert_array_equal(every[:, 10:], encoded(tmp_path / "mean", TEXTS, "st", **options))
    first = encoded(tmp_path / "mean", TEXTS, "st", layers=[0], **options)
    np.testing.assert_array_equal(first, every[:, :5])


def test_an_empty_prompt_replaces_the_declared_one(tmp_path):
    model = sentence_model(tmp_path)
    expected = model.encode(TEXTS)
    model.prompts, model.default_prompt_name = {"query": "g g "}, "query"
    model.save(str(tmp_path), create_model_card=False)
    assert not np.allclose(encoded(tmp_path, TEXTS, "st"), expected, atol=1e-3)
    np.testing.assert_allclose(encoded(tmp_path, TEXTS, "st", prompt=""), expected, atol=2e-5)


def test_a_sentence_model_needs_no_padding_token(tmp_path):
    words = tokenizer(padding_side="left")
    words.pad_token = None
    saved(tmp_path, "LlamaForCausalLM", words, **DEEP)
    model = SentenceTransformer(str(tmp_path), device="cpu")
    assert model.tokenizer.pad_token is None
    model.tokenizer.pad_token = "</s>"
    expected = model.encode(TEXTS, batch_size=1)
    np.testing.assert_allclose(encoded(tmp_path, TEXTS, "st"), expected, atol=2e-5)


def test_static_embeddings_take_a_prompt_and_refuse_the_other_options(tmp_path):
    torch.manual_seed(0)
    model = SentenceTransformer(modules=[StaticEmbedding(tokenizer(), embedding_dim=4)])
    model.save(str(tmp_path), create_model_card=False)
    expected = model.encode(TEXTS, prompt="g ")
    np.testing.assert_allclose(encoded(tmp_path, TEXTS, "st", prompt="g "), expected, atol=1e-6)
    for option, value in {"layers": "all", "pooling": "cls", "max_length": 4}.items():
        with pytest.raises(StreamStoreError, match=f"leave `{option}` out"):
            loaded("st", tmp_path, **{option: value})


@pytest.mark.parametrize("kind", ["hf", "st"])
def test_prepare_is_pickled_without_the_model(tmp_path, kind):
    saved(tmp_path, "BertModel", tokenizer(), **TEXT)
    encoder = loaded(kind, tmp_path, prompt="g ", max_length=4)
    content = pickle.dumps(encoder.prepare)
    assert b"torch" not in content
    assert b"transformers" not in content
    found = [ids.ravel()[:4].tolist() for ids in pickle.loads(content)(TEXTS)]
    assert found == [token_ids(f"g {text}")[0, :4].tolist() for text in TEXTS]


@pytest.fixture(params=["gpt2", "hf", "st"])
def usual_model(request, tmp_path):
    """Returns the kind and the folder of a small GPT-2, BERT or model like MiniLM."""
    if request.param == "st":
        sentence_model(tmp_path)
    else:
        saved(
            tmp_path, "GPT2Model" if request.param == "gpt2" else "BertModel", tokenizer(), **DEEP
        )
    return request.param, tmp_path


@pytest.mark.gpu
def test_float16_on_a_gpu_differs_by_rounding_alone(usual_model):
    kind, folder = usual_model
    encoder = loaded(kind, folder, "cuda", precision="float16", layers="all")
    found = encoder.encode(encoder.prepare(TEXTS))
    assert found.dtype == np.float32
    assert 1e-5 < difference(found, encoded(folder, TEXTS, kind, layers="all")) < 1e-2


@pytest.mark.gpu
@pytest.mark.parametrize("layers", [None, "all"])
def test_no_batch_waits_for_the_gpu(usual_model, simulated_cuda, layers):
    encoder = loaded(*usual_model, "cuda", layers=layers)
    simulated_cuda.waits.clear()
    # The first batch has padding, and the second has none.
    results = [encoder.submit(encoder.prepare(texts)) for texts in (TEXTS, ["a b", "c d"])]
    assert simulated_cuda.waits == []
    results[0]()
    assert len(simulated_cuda.waits) == 1


@pytest.mark.gpu
def test_a_batch_on_a_gpu_holds_at_most_8192_tokens(usual_model):
    encoder, rows = loaded(*usual_model, "cuda"), []
    encoder.encode(encoder.prepare(["a b " * 32] * 130), rows.append)
    assert rows == [128, 2]


@pytest.mark.parametrize("kind", ["hf", "st"])
def test_a_long_text_keeps_its_prompt_whichever_side_the_tokenizer_cuts(tmp_path, kind):
    found = []
    for side in ("left", "right"):
        saved(tmp_path / side, "BertModel", tokenizer(truncation_side=side), **DEEP)
        found.append(encoded(tmp_path / side, TEXTS, kind, prompt=f"{TEXTS[0]} ", max_length=6))
    np.testing.assert_array_equal(*found)


def test_the_first_token_of_a_causal_model_is_refused_after_a_prompt(tmp_path):
    saved(tmp_path, "GPT2Model", tokenizer(), **DEEP)
    with pytest.raises(StreamStoreError, match="only the prompt"):
        encoded(tmp_path, TEXTS, pooling="cls", prompt="a ")
