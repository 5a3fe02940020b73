"""The outputs and options of audio encoders, against plain transformers on one clip at a time."""

import pickle

import numpy as np
import pytest
import torch
import transformers
from sounds import CONVOLUTIONS, RATE, as_file
from tiny_models import SIZES, saved

from stream_store import StreamStoreError
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import Target
from stream_store.prepare.encoders.self_check import difference
from stream_store.prepare.sources.audio import AudioFile

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter", "ignore:Support for mism")

DEEP = SIZES | {"num_hidden_layers": 3, "initializer_range": 0.2}
WAVES = DEEP | CONVOLUTIONS
STABLE = WAVES | {"feat_extract_norm": "layer", "do_stable_layer_norm": True}
WEIGHTED = {"use_weighted_layer_sum": True}
X_VECTOR = {"tdnn_dim": [8] * 5, "xvector_output_dim": 6}
WHISPER = DEEP | {"max_source_positions": 50, "decoder_attention_heads": 2, "decoder_layers": 1}
AST = DEEP | {"max_length": 64}
CLIPS = [
    np.random.default_rng(size).uniform(-0.5, 0.5, size).astype(np.float32)
    for size in (6400, 9600, 8160)
]
FILES = [AudioFile.of("a", as_file(clip, subtype="FLOAT")) for clip in CLIPS]
POOL = {"cls": lambda s: s[0], "mean": lambda s: s.mean(0), "last": lambda s: s[-1]}


def saved_with_inputs(folder, name, config):
    """Saves a model with its feature extractor, and returns it with its input for each clip."""
    if name.startswith("Whisper"):
        extractor = transformers.WhisperFeatureExtractor(chunk_length=1)
    elif name.startswith("AST"):
        extractor = transformers.ASTFeatureExtractor(max_length=64)
    elif name.startswith("Wav2Vec2Bert"):
        extractor = transformers.SeamlessM4TFeatureExtractor()
    else:
        extractor = transformers.Wav2Vec2FeatureExtractor()
    model = saved(folder, name, extractor, **config)
    if hasattr(model, "layer_weights"):  # They start out equal, which would hide their order.
        model.layer_weights.normal_()
        model.save_pretrained(folder)
    return model, [extractor(clip, sampling_rate=RATE, return_tensors="pt") for clip in CLIPS]


def loaded(folder, kind="hf", device="cpu", compiled=False, **options):
    settings = encoder_settings({"kind": kind, "model": str(folder), **options}, "test")
    return settings.load(Target("audio", device, compiled))


def encoded(folder, *arguments, **options):
    encoder = loaded(folder, *arguments, **options)
    return encoder.encode(encoder.prepare(FILES))


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("ASTForAudioClassification", AST),
        ("Wav2Vec2ForSequenceClassification", WAVES),
        ("Wav2Vec2ForSequenceClassification", STABLE | WEIGHTED),
        ("HubertForSequenceClassification", WAVES | WEIGHTED),
        ("WavLMForSequenceClassification", WAVES | WEIGHTED),
        ("UniSpeechSatForSequenceClassification", WAVES | WEIGHTED),
        ("Data2VecAudioForSequenceClassification", WAVES | WEIGHTED),
        ("SEWForSequenceClassification", WAVES | {"conv_dim": [8] * 13}),
        ("Wav2Vec2ConformerForSequenceClassification", WAVES),
        ("Wav2Vec2BertForSequenceClassification", DEEP),
        ("Wav2Vec2BertForSequenceClassification", DEEP | WEIGHTED),
    ],
)
def test_a_checkpoints_own_head_turns_the_features_into_its_logits(tmp_path, name, config):
    model, inputs = saved_with_inputs(tmp_path, name, config)
    features = torch.from_numpy(encoded(tmp_path))
    logits = model.classifier(getattr(model, "projector", torch.nn.Identity())(features))
    np.testing.assert_allclose(logits, torch.cat([model(**x).logits for x in inputs]), atol=1e-4)


@pytest.mark.parametrize("config", [WAVES, WAVES | WEIGHTED])
def test_a_speaker_model_gives_its_x_vectors(tmp_path, config):
    model, inputs = saved_with_inputs(tmp_path, "WavLMForXVector", config | X_VECTOR)
    encoder = loaded(tmp_path)
    expected = torch.cat([model(**each).embeddings for each in inputs])
    np.testing.assert_allclose(encoder.encode(encoder.prepare(FILES)), expected, atol=1e-4)
    blip = encoder.prepare([AudioFile.of("a", as_file(CLIPS[0][:3]))])
    assert np.isfinite(encoder.encode(blip)).all()
    with pytest.raises(StreamStoreError, match="set `pooling`"):
        loaded(tmp_path, layers="all")
    means = torch.cat([model.wavlm(**each).last_hidden_state.mean(1) for each in inputs])
    every = encoded(tmp_path, layers="all", pooling="mean")
    np.testing.assert_allclose(every[:, 32:], means, atol=1e-4)


@pytest.mark.parametrize("config", [WHISPER, WHISPER | WEIGHTED])
def test_a_whisper_classifier_is_averaged_over_the_real_frames(tmp_path, config):
    model, inputs = saved_with_inputs(tmp_path, "WhisperForAudioClassification", config)
    read = []
    model.projector.register_forward_pre_hook(lambda _, given: read.append(given[0][0]))
    for each in inputs:
        model(each["input_features"])
    expected = [states[:count].mean(0) for states, count in zip(read, (20, 30, 26), strict=True)]
    np.testing.assert_allclose(encoded(tmp_path), np.stack(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "name", "config", "norm", "pooling"),
    [
        ("wav2vec2", "Wav2Vec2Model", WAVES, None, "mean"),
        ("wav2vec2", "Wav2Vec2Model", STABLE, "encoder.layer_norm", "last"),
        ("hf", "HubertModel", STABLE, "encoder.layer_norm", "cls"),
        ("hf", "WavLMModel", WAVES, None, "mean"),
        ("hf", "Data2VecAudioModel", WAVES, None, "last"),
        ("hf", "ASTModel", AST, "layernorm", "cls"),
        ("hf", "WhisperModel", WHISPER, "layer_norm", "last"),
    ],
)
def test_each_block_passes_the_final_norm_and_the_pooling(
    tmp_path, kind, name, config, norm, pooling
):
    model, inputs = saved_with_inputs(tmp_path, name, config)
    model, counts = (model.encoder, (20, 30, 26)) if name == "WhisperModel" else (model, [None] * 3)
    final_norm = model.get_submodule(norm) if norm else torch.nn.Identity()
    expected = []
    for each, count in zip(inputs, counts, strict=True):
        outputs = model(**each, output_hidden_states=True)
        blocks = [*map(final_norm, outputs.hidden_states[1:-1]), outputs.last_hidden_state]
        expected.append(torch.cat([POOL[pooling](states[0, :count]) for states in blocks]))
    every = encoded(tmp_path, kind, pooling=pooling, layers="all")
    np.testing.assert_allclose(every, np.stack(expected), atol=1e-4)
    np.testing.assert_array_equal(every[:, 32:], encoded(tmp_path, kind, pooling=pooling))
    early = encoded(tmp_path, kind, pooling=pooling, layers=[0, 1])
    np.testing.assert_array_equal(early, every[:, :32])


@pytest.mark.parametrize("kind", ["wav2vec2", "hf"])
@pytest.mark.parametrize("option", [{"prompt": "a"}, {"max_length": 4}])
def test_the_options_for_texts_are_refused(kind, option):
    with pytest.raises(StreamStoreError, match=next(iter(option))):
        encoder_settings({"kind": kind, "model": "m", **option}, "test").check_content("audio", "d")


def test_prepare_is_pickled_without_the_model(tmp_path):
    _, inputs = saved_with_inputs(tmp_path, "Wav2Vec2Model", WAVES)
    content = pickle.dumps(loaded(tmp_path).prepare)
    assert b"torch" not in content
    for (values, _), expected in zip(pickle.loads(content)(FILES), inputs, strict=True):
        np.testing.assert_array_equal(values, expected["input_values"][0])


def test_clips_are_not_all_read_before_the_first_batch(tmp_path):
    saved_with_inputs(tmp_path, "Wav2Vec2Model", WAVES)
    encoder = loaded(tmp_path)
    (clip,) = encoder.prepare([AudioFile.of("a", as_file(np.zeros(20 * RATE)))])
    clips = iter([clip] * 1000)

    def stop(rows):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        encoder.encode(clips, stop)
    assert (1000 - len(list(clips))) * clip[0].nbytes < 50e6


@pytest.mark.slow
def test_compile_traces_the_blocks(tmp_path):
    saved_with_inputs(tmp_path, "Wav2Vec2Model", WAVES)
    traced = []

    def backend(graph, _):  # The default backend would need a C++ compiler, and is slow.
        traced.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    with torch.compiler.set_stance(force_backend=backend):
        found = encoded(tmp_path, compiled=True, layers="all")
    np.testing.assert_allclose(found, encoded(tmp_path, layers="all"), atol=1e-4)
    assert sum("scaled_dot_product_attention" in name for name in traced) == 3


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("Wav2Vec2Model", WAVES),
        ("HubertForSequenceClassification", WAVES | WEIGHTED),
        ("WhisperModel", WHISPER),
    ],
)
def test_float16_on_a_gpu_differs_by_rounding_alone(tmp_path, name, config):
    saved_with_inputs(tmp_path, name, config)
    found = encoded(tmp_path, device="cuda", precision="float16")
    assert found.dtype == np.float32
    assert 1e-5 < difference(found, encoded(tmp_path)) < 1e-2


@pytest.mark.gpu
def test_no_batch_of_wav2vec2_waits_for_the_gpu(tmp_path, simulated_cuda):
    saved_with_inputs(tmp_path, "Wav2Vec2Model", WAVES)
    encoder = loaded(tmp_path, device="cuda", layers="all")
    simulated_cuda.waits.clear()
    result = encoder.submit(encoder.prepare(FILES))
    assert simulated_cuda.waits == []
    result()
    assert len(simulated_cuda.waits) == 1
