"""`resize`, `crop`, `interpolation` and `normalisation`, against torchvision."""

import numpy as np
import pytest
import timm
import torch
import transformers
from helpers import command_json
from PIL import Image
from tiny_models import SIZES, TEXT, TEXTS, VISION, build, encoded, noise, saved, tokenizer
from torchvision import transforms as T

from stream_store import StreamStoreError
from stream_store.prepare.encoders import encoder_settings

IMAGES = noise((32, 32), (45, 70), (301, 240))
BICUBIC = T.InterpolationMode.BICUBIC
IMAGENET = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CIFAR = (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)
PROTOCOLS = {
    "PILOT": (
        {"resize": 256, "crop": 224, "interpolation": "bicubic", "normalisation": "none"},
        [T.Resize(256, BICUBIC), T.CenterCrop(224), T.ToTensor()],
    ),
    "RanPAC": (
        {"resize": 224, "crop": 224, "interpolation": "bicubic", "normalisation": "none"},
        [T.Resize(224, BICUBIC), T.CenterCrop(224), T.ToTensor()],
    ),
    "Mammoth": (
        {"resize": [224, 224], "interpolation": "bicubic", "normalisation": "imagenet"},
        [T.Resize((224, 224), BICUBIC), T.ToTensor(), IMAGENET],
    ),
    "Si-Blurry": (
        {"resize": "224,224", "interpolation": "bilinear", "normalisation": CIFAR},
        [T.Resize((224, 224)), T.ToTensor(), T.Normalize(*CIFAR)],
    ),
}


def save_timm(folder, name, **sizes):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0, **sizes).eval().requires_grad_(False)
    timm.models._hub.save_for_hf(model, folder, model_args=sizes, safe_serialization=True)
    return model


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """For each name: the encoder's kind, its folder, and the plain model as a function."""
    root = tmp_path_factory.mktemp("models")
    vision = VISION | {"image_size": 224, "patch_size": 32}
    vit = saved(root / "vit", "ViTModel", transformers.ViTImageProcessor(), **vision)
    parts = {"text_config": TEXT, "vision_config": vision}
    clip = saved(root / "clip", "CLIPModel", transformers.CLIPImageProcessor(), **parts)
    processor = transformers.BitImageProcessor(size={"shortest_edge": 256})
    dino = saved(root / "dino", "Dinov2Model", processor, **SIZES, patch_size=14)
    resnet = save_timm(root / "resnet", "test_resnet")
    sizes = {"embed_dim": 12, "depth": 1, "num_heads": 2}
    timm_vit = save_timm(root / "timm-vit", "vit_base_patch32_224", **sizes)
    stem = save_timm(root / "stem", "resnet18", channels=(8, 8, 8, 8))
    return {
        "vit": ("vit", root / "vit", lambda x: vit(x).last_hidden_state[:, 0]),
        "clip": ("hf", root / "clip", lambda x: clip.get_image_features(x).pooler_output),
        "dino": ("hf", root / "dino", lambda x: dino(x).last_hidden_state[:, 0]),
        "resnet": ("resnet18", root / "resnet", resnet),
        "timm-vit": ("timm", root / "timm-vit", timm_vit),
        "conv1": ("conv1", root / "stem", stem.conv1),
    }


def compare(model, options, steps):
    kind, folder, plain = model
    inputs = (T.Compose(steps)(Image.fromarray(pixels))[None] for pixels in IMAGES)
    expected = torch.cat([plain(each) for each in inputs])
    np.testing.assert_allclose(encoded(folder, IMAGES, kind, **options), expected, atol=2e-5)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", ["vit", "clip", "dino", "resnet", "timm-vit", "conv1"])
def test_published_protocols(models, name, protocol):
    compare(models[name], *PROTOCOLS[protocol])


@pytest.mark.parametrize("name", ["dino", "resnet"])
@pytest.mark.parametrize(("resize", "crop"), [(56, None), ((56, 84), None), (70, (42, 56))])
def test_a_flexible_model_takes_any_shape(models, name, resize, crop):
    options = {"resize": resize, "crop": crop, "interpolation": "nearest", "normalisation": "none"}
    steps = [T.Resize(resize, T.InterpolationMode.NEAREST), *([T.CenterCrop(crop)] if crop else [])]
    compare(models[name], options, [*steps, T.ToTensor()])


def test_an_unset_option_stays_the_models_own(models):
    halves = [T.ToTensor(), T.Normalize(0.5, 0.5)]
    compare(models["vit"], {"normalisation": "none"}, [T.Resize((224, 224)), T.ToTensor()])
    compare(models["vit"], {"interpolation": "bicubic"}, [T.Resize((224, 224), BICUBIC), *halves])
    framed = {"resize": 256, "crop": 224}
    compare(models["vit"], framed, [T.Resize(256), T.CenterCrop(224), *halves])
    compare(models["timm-vit"], framed, [T.Resize(256, BICUBIC), T.CenterCrop(224), *halves])
    bilinear = {"interpolation": "bilinear"}
    compare(models["timm-vit"], bilinear, [T.Resize(248), T.CenterCrop(224), *halves])
    steps = [T.Resize((32, 32), BICUBIC), T.ToTensor(), IMAGENET]
    compare(models["conv1"], {"interpolation": "bicubic"}, steps)

    _, folder, plain = models["clip"]
    processor = transformers.CLIPImageProcessor(resample=2, do_normalize=False)
    expected = plain(processor(IMAGES, return_tensors="pt")["pixel_values"])
    found = encoded(folder, IMAGES, normalisation="none", **bilinear)
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.usefixtures("no_reuse_between_sets")
def test_flags_keywords_and_params_agree_and_are_recorded(store, models):
    options, folder = PROTOCOLS["PILOT"][0], str(models["vit"][1])
    extract = ("extract", "digits", "--limit", 10, "--root", store.root, "--device", "cpu")
    vit = ("--encoder", "vit", "--model", folder)
    command_json(*extract, *vit, "--name", "own")
    flags = [part for key, value in options.items() for part in ("-E", f"{key}={value}")]
    command_json(*extract, *vit, *flags, "--name", "flags")
    keywords = {"model": folder, "encoder_options": options, "limit": 10, "device": "cpu"}
    store.build("keywords", dataset="digits", encoder="vit", **keywords)
    keys = ", ".join(f"{key}: {value}" for key, value in options.items())
    params = f"recipes: {{}}\nencoders:\n  pilot: {{kind: vit, model: {folder}, {keys}}}\n"
    (store.root.parent / "params.yaml").write_text(params)
    command_json(*extract, "--encoder", "pilot", "--name", "params")

    own = store["own"].provenance["encoder"]["preprocessing"]
    assert own["size"] == {"height": 224, "width": 224}
    for name in ("flags", "keywords", "params"):
        assert store[name].fingerprint == store["keywords"].fingerprint != store["own"].fingerprint
        assert store[name].provenance["encoder"]["preprocessing"] == options | {"otherwise": own}


def test_the_plan_holds_only_what_is_set_and_reads_back():
    assert set(encoder_settings("vit", "test").planned()) == {"kind", "model"}
    for options, _ in PROTOCOLS.values():
        settings = encoder_settings({"kind": "hf", "model": "m", **options}, "test")
        assert set(settings.planned()) == {"kind", "model", *options}
        assert encoder_settings(settings.planned(), "test") == settings


@pytest.mark.parametrize("name", ["vit", "clip", "timm-vit"])
@pytest.mark.parametrize(("resize", "given"), [(256, "256x256"), (224, "224x348")])
def test_a_size_that_the_model_cannot_take_is_refused(models, name, resize, given):
    kind, folder, _ = models[name]
    with pytest.raises(StreamStoreError, match=f"needs images of 224x224, .* give {given}"):
        encoded(folder, IMAGES, kind, resize=resize)


def test_a_processor_that_goes_its_own_way_is_refused(tmp_path):
    processor = transformers.EfficientNetImageProcessor()  # it normalises twice
    saved(tmp_path, "Dinov2Model", processor, **SIZES)
    with pytest.raises(StreamStoreError, match="`normalisation` be changed"):
        encoded(tmp_path, IMAGES, normalisation="imagenet")


def test_texts_are_refused(store, tmp_path):
    saved(tmp_path / "m", "BertModel", tokenizer(), **TEXT)
    with pytest.raises(StreamStoreError, match="for images: resize"):
        build(store, TEXTS, f"hf:{tmp_path / 'm'}", encoder_options={"resize": 224})
    with pytest.raises(StreamStoreError, match="unknown parameter 'resize'"):
        build(store, TEXTS, "gpt2", encoder_options={"resize": 224})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crop": 224}, "needs `resize`"),
        ({"resize": 200, "crop": 224}, "larger than"),
        ({"resize": [1, 2, 3]}, "a height and a width"),
        ({"resize": 0}, "resize"),
        ({"resize": True}, "resize"),
        ({"resize": 10**9}, "4096"),
        ({"interpolation": "cubic"}, "bicubic"),
        ({"normalisation": "cifar"}, "give none, imagenet"),
        ({"normalisation": [0.5, 0]}, "deviation"),
        ({"normalisation": [127, 58]}, r"pixels in \[0, 1\]"),
        ({"normalisation": {"mean": [0.5, 0.5], "deviation": 1}}, "or three"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(StreamStoreError, match=message):
        encoder_settings({"kind": "vit", **options}, "test")
