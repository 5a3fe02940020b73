"""`layers` and `pooling` for models from timm, against timm itself on tiny random weights."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from tiny_models import encoded, noise

from stream_store import StreamStoreError

IMAGES = noise((32, 32), (40, 64), (70, 30))
SMALL = {"embed_dim": 16, "depth": 3, "num_heads": 2}
TRANSFORMERS = [
    ("vit_base_patch32_224", {}),
    ("vit_base_patch32_224", {"global_pool": "avg"}),  # Its norm comes after the pooling.
    ("vit_base_patch32_224", {"reg_tokens": 2}),
    ("vit_base_patch16_siglip_224", {}),
    ("deit_tiny_distilled_patch16_224", {}),
    ("beit_base_patch16_224", {}),
    ("eva02_tiny_patch14_224", {}),
]


def saved_timm(folder, name, **sizes):
    """Saves a model whose norms are not the identity, and returns it with its inputs."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0, **sizes).eval().requires_grad_(False)
    for weights in model.parameters():
        weights.add_(torch.randn_like(weights) * 0.1)
    timm.models._hub.save_for_hf(model, folder, model_args=sizes, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model, torch.stack([transform(Image.fromarray(pixels)) for pixels in IMAGES])


@pytest.mark.parametrize(("name", "changes"), TRANSFORMERS)
def test_each_layer_is_what_the_model_gives_if_it_ends_there(tmp_path, name, changes):
    model, pixels = saved_timm(tmp_path, name, **SMALL | changes)
    blocks, expected = model.blocks, []
    for depth in (1, 2, 3):
        model.blocks = blocks[:depth]
        expected.append(model(pixels))
    found = encoded(tmp_path, IMAGES, "timm", layers="all")
    np.testing.assert_allclose(found, np.hstack(expected), atol=1e-4)
    np.testing.assert_array_equal(found[:, -16:], encoded(tmp_path, IMAGES, "timm"))
    found = encoded(tmp_path, IMAGES, "timm", layers=[-2, 0])
    np.testing.assert_allclose(found, np.hstack(expected[:2]), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "name", "sizes"),
    [
        ("timm", "test_resnet", {}),
        ("conv1", "resnet18", {"channels": (8, 8, 8, 8)}),
        ("timm", "swin_tiny_patch4_window7_224", {"embed_dim": 24, "depths": (1, 1, 1, 1)}),
    ],
)
@pytest.mark.parametrize("option", [{"layers": "all"}, {"pooling": "mean"}])
def test_other_models_are_refused(tmp_path, kind, name, sizes, option):
    saved_timm(tmp_path, name, **sizes)
    with pytest.raises(StreamStoreError, match=f"`{next(iter(option))}` needs a transformer"):
        encoded(tmp_path, IMAGES, kind, **option)


def test_a_model_whose_last_block_is_not_its_end_is_refused(tmp_path):
    saved_timm(tmp_path, "cait_xxs24_224", **SMALL)  # Further blocks make its class token.
    with pytest.raises(StreamStoreError, match="usual features"):
        encoded(tmp_path, IMAGES, "timm", layers="all")


@pytest.mark.parametrize(("changes", "prefix"), [({}, 1), ({"reg_tokens": 2}, 3)])
def test_pooling_takes_the_class_token_or_the_mean_of_the_patches(tmp_path, changes, prefix):
    model, pixels = saved_timm(tmp_path, "vit_base_patch32_224", **SMALL | changes)
    states = model.forward_features(pixels)
    for pooling, expected in (("cls", states[:, 0]), ("mean", states[:, prefix:].mean(1))):
        found = encoded(tmp_path, IMAGES, "timm", pooling=pooling, layers="all")
        np.testing.assert_allclose(found[:, -16:], expected, atol=1e-4)
    first = model.forward_intermediates(pixels, [0], norm=True, output_fmt="NLC")[1][0]
    np.testing.assert_allclose(found[:, :16], first.mean(1), atol=1e-4)


def test_a_missing_class_token_is_not_replaced_by_a_patch(tmp_path):
    saved_timm(tmp_path, "vit_base_patch16_siglip_224", **SMALL)
    with pytest.raises(StreamStoreError, match="has no class token"):
        encoded(tmp_path, IMAGES, "timm", pooling="cls")
