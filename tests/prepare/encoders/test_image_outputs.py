"""Which vector `hf:` stores for an image, against plain transformers on tiny random weights."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from tiny_models import TEXT, VISION, build, encoded, noise
from torchvision.transforms import InterpolationMode, functional

from stream_store import StreamStoreError
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import Target
from stream_store.prepare.encoders.models.resizing import ResizeAndCrop

IMAGES = noise((32, 32), (32, 32), (32, 32))
PROCESSOR = transformers.ViTImageProcessor(size=32)
PIXELS = PROCESSOR(IMAGES, return_tensors="pt").pixel_values
DEEP = VISION | {"num_hidden_layers": 3}
TOWERS = {"vision_config": DEEP, "text_config": TEXT}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}
FOUR_STAGES = {"hidden_sizes": [8] * 4, "depths": [1] * 4}
CLASSIFIERS = [
    ("ViTForImageClassification", DEEP),
    ("DeiTForImageClassification", DEEP),
    ("DeiTForImageClassificationWithTeacher", DEEP),
    ("BeitForImageClassification", DEEP | {"use_mean_pooling": True}),
    ("BeitForImageClassification", DEEP | {"use_mean_pooling": False}),
    ("Data2VecVisionForImageClassification", DEEP),
    ("Dinov2ForImageClassification", DEEP),
    ("Dinov2WithRegistersForImageClassification", DEEP),
    ("IJepaForImageClassification", DEEP),
    ("CLIPForImageClassification", TOWERS),
    ("SiglipForImageClassification", TOWERS),
]
WITH_STAGES = [
    ("ConvNextForImageClassification", STAGES | {"num_stages": 2}),
    ("ResNetForImageClassification", STAGES | {"embedding_size": 8}),
    ("SwinForImageClassification", SWIN),
    ("PoolFormerForImageClassification", FOUR_STAGES),
    ("SegformerForImageClassification", FOUR_STAGES | {"num_attention_heads": [1] * 4}),
    ("CvtForImageClassification", {"embed_dim": [6, 6, 6], "depth": [1, 2, 3]}),
    ("MobileNetV2ForImageClassification", {"depth_multiplier": 0.1}),
]


def trained(folder, name, config):
    """Saves and returns a model whose norms and tokens are not as they are initialised."""
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**config)).eval().requires_grad_(False)
    for weights in model.parameters():
        weights.add_(torch.randn_like(weights) * 0.1)
    model.save_pretrained(folder)
    PROCESSOR.save_pretrained(folder)
    return model


def classifier_input(model):
    seen = []
    classifier = getattr(model, "cls_classifier", None) or model.classifier
    with classifier.register_forward_pre_hook(lambda module, given: seen.append(given[0])):
        model(pixel_values=PIXELS)
    return seen[0].flatten(1)


def at_each_depth(model, features):
    """Returns what `features` gives when the model ends after each block in turn."""
    lists = (each for each in model.modules() if isinstance(each, torch.nn.ModuleList))
    blocks, found = next(each for each in lists if len(each) == 3), []
    while blocks:
        found.insert(0, features(model))
        del blocks[-1]
    return found


@pytest.mark.parametrize(("name", "config"), CLASSIFIERS + WITH_STAGES)
def test_the_features_are_the_input_of_the_classifier(tmp_path, name, config):
    expected = classifier_input(trained(tmp_path, name, config))
    np.testing.assert_allclose(encoded(tmp_path, IMAGES), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "config", "features"),
    [
        *[(name, config, classifier_input) for name, config in CLASSIFIERS],
        ("ViTModel", DEEP, lambda model: model(PIXELS).last_hidden_state[:, 0]),
        ("Dinov2Model", DEEP, lambda model: model(PIXELS).last_hidden_state[:, 0]),
        ("BeitModel", DEEP, lambda model: model(PIXELS).pooler_output),
        ("CLIPVisionModel", DEEP, lambda model: model(PIXELS).pooler_output),
        ("SiglipVisionModel", DEEP, lambda model: model(PIXELS).pooler_output),
        ("CLIPVisionModelWithProjection", DEEP, lambda model: model(PIXELS).image_embeds),
        ("CLIPModel", TOWERS, lambda model: model.get_image_features(PIXELS).pooler_output),
        ("SiglipModel", TOWERS, lambda model: model.get_image_features(PIXELS).pooler_output),
    ],
)
def test_each_layer_is_what_the_model_gives_if_it_ends_there(tmp_path, name, config, features):
    expected = at_each_depth(trained(tmp_path, name, config), features)
    found, usual = encoded(tmp_path, IMAGES, layers="all"), encoded(tmp_path, IMAGES)
    np.testing.assert_allclose(found, np.hstack(expected), atol=1e-4)
    np.testing.assert_array_equal(found[:, -usual.shape[1] :], usual)
    np.testing.assert_allclose(encoded(tmp_path, IMAGES, layers=[-2]), expected[1], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "prefix"), [("ViTModel", 1), ("DeiTModel", 2), ("Dinov2WithRegistersModel", 5)]
)
def test_mean_pooling_leaves_out_the_tokens_that_are_not_patches(tmp_path, name, prefix):
    model = trained(tmp_path, name, DEEP)
    expected = at_each_depth(model, lambda model: model(PIXELS)[0][:, prefix:].mean(1))
    found = encoded(tmp_path, IMAGES, pooling="mean", layers="all")
    np.testing.assert_allclose(found, np.hstack(expected), atol=1e-4)


def test_cls_pooling_overrides_the_classifier(tmp_path):
    model = trained(tmp_path, "Dinov2ForImageClassification", DEEP)
    expected = model.dinov2(PIXELS).last_hidden_state[:, 0]
    np.testing.assert_allclose(encoded(tmp_path, IMAGES, pooling="cls"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "config", "options", "message"),
    [
        ("ViTModel", DEEP, {"pooling": "last"}, "Use pooling=cls or pooling=mean"),
        ("ViTModel", DEEP, {"layers": [3]}, "has no block 3"),
        ("IJepaModel", DEEP, {"pooling": "cls"}, "has no class token"),
        ("CLIPModel", TOWERS, {"pooling": "mean"}, "leave `pooling` out"),
        (*WITH_STAGES[0], {"pooling": "mean"}, "`pooling` needs a transformer"),
        (*WITH_STAGES[0], {"layers": "all"}, "`layers` needs a transformer"),
        (*WITH_STAGES[2], {"layers": "all"}, "`layers` needs a transformer"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(store, tmp_path, name, config, options, message):
    trained(tmp_path / "model", name, config)
    with pytest.raises(StreamStoreError, match=message):
        build(store, IMAGES, f"hf:{tmp_path / 'model'}", encoder_options=options)


def test_framing_gives_the_bytes_of_torchvision():
    generator = np.random.default_rng(0)
    for _ in range(200):
        (pixels,) = noise(generator.integers(1, 60, 2))
        sides = generator.integers(8, 40, 2).tolist()
        resize = tuple(sides) if generator.random() < 0.5 else min(sides)
        crop = tuple(generator.integers(1, min(sides) + 1, 2).tolist())
        mode = Image.Resampling(generator.choice([0, 2, 3]))
        resized = functional.resize(Image.fromarray(pixels), resize, InterpolationMode[mode.name])
        found = ResizeAndCrop(resize, crop, mode.value, final_side=40)(pixels)
        np.testing.assert_array_equal(found, functional.center_crop(resized, crop))


@pytest.mark.parametrize("options", [{}, {"resize": 40, "crop": 32}])
def test_the_workers_of_vit_need_neither_weights_nor_torch(tmp_path, options):
    trained(tmp_path, "ViTModel", DEEP)
    settings = encoder_settings({"kind": "vit", "model": str(tmp_path), **options}, "test")
    prepare = pickle.dumps(settings.load(Target("images", "cpu")).prepare)
    script = "import pickle, sys; pickle.load(sys.stdin.buffer); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], input=prepare, check=True)
