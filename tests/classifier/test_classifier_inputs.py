"""`Classifier` on texts, images and clips, against the features that a store holds."""

import numpy as np
import pandas as pd
import pytest
import soundfile
import tiny_models
import torch
import transformers
from helpers import command, command_error
from PIL import Image
from scipy.special import softmax
from tiny_models import TEXT, TEXTS, VISION

from stream_store import Classifier, StreamStoreError, evaluate, learners


class Loudness:
    sample_rate = 8000

    def encode(self, clips):
        return [[len(clip), np.abs(clip).mean()] for clip in clips]


@pytest.fixture
def bert(tmp_path):
    config = TEXT | {"num_hidden_layers": 3}
    model = tiny_models.saved(tmp_path / "bert", "BertModel", tiny_models.tokenizer(), **config)
    return tmp_path / "bert", model


def test_texts_get_the_features_of_plain_transformers(bert, tmp_path):
    folder, network = bert
    tokens = [tiny_models.tokenizer()(text, return_tensors="pt") for text in TEXTS]
    features = torch.cat([network(**each).last_hidden_state.mean(1) for each in tokens]).numpy()
    model = Classifier(f"hf:{folder}", "ncm", encoder_options={"pooling": "mean"})
    model.fit(pd.DataFrame({"text": TEXTS[:2]}), ["x", "y"]).save(tmp_path / "model")
    distances = ((features[:, None] - features[:2]) ** 2).sum(2)
    found = Classifier.load(tmp_path / "model").predict_proba(TEXTS)
    np.testing.assert_allclose(found, softmax(-distances / 2, axis=1), atol=1e-4)
    with pytest.raises(StreamStoreError, match=r"input 1 .* is a float"):
        model.predict(["a", np.nan])


def test_a_moved_model_is_accepted_but_other_weights_are_refused(bert, tmp_path):
    folder, network = bert
    Classifier(f"hf:{folder}").fit(TEXTS, [0, 1, 0, 1]).save(tmp_path / "model")
    moved = folder.rename(tmp_path / "moved")
    assert Classifier.load(tmp_path / "model", model=moved).predict(TEXTS).tolist() == [0, 1, 0, 1]
    network.embeddings.word_embeddings.weight[5, 0] += 1e-3
    network.save_pretrained(moved)
    with pytest.raises(StreamStoreError, match="has other weights"):
        Classifier.load(tmp_path / "model", model=moved)


def test_a_run_on_some_standardised_layers_classifies_raw_texts_alike(bert, store, tmp_path):
    folder, network = bert
    options = {"layers": "all", "pooling": "mean"}
    tiny_models.build(store, TEXTS, f"hf:{folder}", encoder_options=options)
    stream = store.stream("built", increments=1, layers=[0, 1], standardise="columns")
    evaluate(stream, learner := learners.NCM(shape=stream.shape, num_classes=2))
    Classifier.from_stream(stream, learner).save(tmp_path / "model")
    loaded = Classifier.load(tmp_path / "model")
    for task in stream:
        texts = [TEXTS[int(source.split(":")[1]) - 2] for source in task.test.sources()]
        expected = softmax(learner.predict(task.test.arrays()[0]), axis=1)
        np.testing.assert_allclose(loaded.predict_proba(texts), expected, atol=1e-3)
    assert (loaded.standardise, loaded.encoder_options["layers"]) == ("columns", [0, 1])

    network.embeddings.word_embeddings.weight[5, 0] += 1
    network.save_pretrained(folder)
    flags = [
        "--set=increments=1",
        "--learner",
        "ncm",
        "--root",
        store.root,
        "--save",
        tmp_path / "x",
    ]
    assert "other weights than those which made built" in command_error("run", "built", *flags)


def test_an_image_is_the_same_as_a_path_a_pil_image_or_an_array(store, tmp_path):
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    tiny_models.saved(tmp_path / "vit", "ViTModel", processor, **VISION)
    pixels = tiny_models.noise((40, 50), (32, 32), (60, 20))
    tiny_models.build(store, pixels, f"hf:{tmp_path / 'vit'}")
    flags = ["--set=increments=1", "--learner", "ncm", "--root", store.root]
    assert command("run", "built", *flags, "--save", tmp_path / "model").exit_code == 0
    model, paths = Classifier.load(tmp_path / "model"), sorted(tmp_path.glob("rows/test/*/*.png"))
    for inputs in (pixels, paths, list(map(str, paths)), list(map(Image.open, paths))):
        assert model.predict(inputs).tolist() == ["c0", "c1", "c2"]
        np.testing.assert_allclose(model.novelty(inputs), 0, atol=1e-6)
    with pytest.raises(StreamStoreError, match="is one image"):
        model.predict(pixels[0])


def test_a_clip_is_the_same_as_a_path_or_as_samples_with_their_rate(tmp_path):
    clips = [(np.sin(np.arange(4000) / 9) * level, 16_000) for level in (0.1, 0.8)]
    paths = [tmp_path / "quiet.wav", tmp_path / "loud.wav"]
    for path, clip in zip(paths, clips, strict=True):
        soundfile.write(path, *clip, "FLOAT")
    model = Classifier(Loudness, "ncm").fit(paths, ["quiet", "loud"])
    assert model.predict(clips).tolist() == ["quiet", "loud"]
    np.testing.assert_allclose(model.predict_proba(clips), model.predict_proba(paths))
    with pytest.raises(StreamStoreError, match="samples and their rate"):
        model.predict([clips[0][0]])
