"""Batching, precision and devices, on small models with random weights."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import command_json, cosines
from PIL import Image
from random_models import save_gpt2, save_vit
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from stream_store import StreamStoreError
from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import EncoderSettings, Target
from stream_store.prepare.encoders.models.batching import BatchedEncoder
from stream_store.prepare.encoders.models.compute import Compute
from stream_store.prepare.sources.images import ImageFile, as_image

TEXTS = [f"{'word ' * (7 * row % 40)}{row}" for row in range(60)]
IMAGES = list(np.random.default_rng(0).integers(256, size=(20, 224, 224, 3), dtype=np.uint8))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    vit = {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    return {
        "vit": save_vit(folder / "vit", **vit),
        "gpt2": save_gpt2(folder / "gpt2", n_embd=64, n_layer=2, n_head=2),
    }


@torch.inference_mode()
def one_at_a_time(models, kind, items):
    model = AutoModel.from_pretrained(models[kind])
    if kind == "vit":
        processor = AutoImageProcessor.from_pretrained(models[kind])
        return np.stack([model(**processor(i, return_tensors="pt"))[0][0, 0] for i in items])
    tokenizer = AutoTokenizer.from_pretrained(models[kind])
    return np.stack([model(**tokenizer(t, return_tensors="pt"))[0][0].mean(0) for t in items])


def encoder_and_items(models, kind, device="cpu", compiled=False, **options):
    settings = encoder_settings({"kind": kind, "model": models[kind], **options}, "test")
    content, items = ("images", IMAGES) if kind == "vit" else ("texts", TEXTS)
    return settings.load(Target(content, device, compiled)), items


@pytest.mark.parametrize("kind", ["vit", "gpt2"])
@pytest.mark.parametrize("budget", [1, 3, 500, 100_000])
def test_features_do_not_depend_on_batches_or_neighbours(models, kind, budget):
    encoder, items = encoder_and_items(models, kind)
    encoder._budget = budget
    found = encoder.encode(encoder.prepare(items[::-1]))[::-1]
    np.testing.assert_allclose(found, one_at_a_time(models, kind, items), atol=1e-4)


def on_gpu(*values):
    return pytest.param(*values, marks=pytest.mark.gpu)


@pytest.mark.parametrize("kind", ["vit", "gpt2"])
@pytest.mark.parametrize(
    ("device", "asked", "used", "compiled", "least"),
    [
        ("cpu", "auto", "float32", False, 0.9999),
        ("cpu", "float16", "float16", False, 0.999),
        on_gpu("cuda", "float32", "float32", False, 0.9999),
        on_gpu("cuda", "float16", "float16", False, 0.999),
        on_gpu("cuda", "float16", "float16", True, 0.999),
    ],
)
def test_precision_is_used_and_recorded(models, kind, device, asked, used, compiled, least):
    encoder, items = encoder_and_items(models, kind, device, compiled, precision=asked)
    found, expected = encoder.encode(encoder.prepare(items)), one_at_a_time(models, kind, items)
    assert (encoder.metadata["precision"], found.dtype) == (used, np.float32)
    assert cosines(found, expected).min() >= least
    assert (np.abs(found - expected).max() > 1e-4) == (used == "float16")


@pytest.mark.parametrize(
    "shortage",
    [
        torch.OutOfMemoryError(),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.02 GB, max allowed: 9.07 GB)."),
    ],
)
def test_running_out_of_memory_halves_the_batch(models, shortage):
    encoder, items = encoder_and_items(models, "vit")
    forward, sizes, room = encoder._forward, [], 3

    def cramped(pixels):
        sizes.append(len(pixels))
        if len(pixels) > room:
            raise shortage
        return forward(pixels)

    encoder._forward = cramped
    found = encoder.encode(encoder.prepare(items))
    assert sizes == [4] + [2] * 10
    np.testing.assert_allclose(found, one_at_a_time(models, "vit", items), atol=1e-4)
    room = 0
    with pytest.raises(StreamStoreError, match="even one row"):
        encoder.encode(encoder.prepare(items))


def test_compiled_models_are_entered_by_one_thread_at_a_time(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function: function)
    inside, most = [], []

    class Slow(BatchedEncoder):
        def forward(self, rows):
            inside.append(self)
            time.sleep(0.02)
            most.append(len(inside))
            inside.remove(self)
            return rows

    encoders = [Slow(Compute.choose("cpu", None, compiled=True), 1, 1) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda encoder: encoder.encode(list(np.eye(3))), encoders))
    assert most == [1] * 6


@pytest.mark.gpu
def test_a_real_shortage_on_the_gpu_halves_the_batch(models):
    encoder, items = encoder_and_items(models, "vit", "cuda")
    encoder.encode(items[:1])  # cuBLAS allocates its workspace on the first call.
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (60 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert len(encoder.encode(items * 5)) == 100
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert encoder._budget < 100


@pytest.mark.slow
@pytest.mark.parametrize("devices", [["cpu"], ["cpu", "cpu"], on_gpu(None)])
def test_each_distinct_text_is_encoded_once_by_one_of_the_devices(
    models, store, tmp_path, monkeypatch, devices
):
    texts = [TEXTS[row * row % 59] for row in range(150)] + TEXTS
    lines = [
        f"{text},{row % 3},{'train' if row < 170 else 'test'}" for row, text in enumerate(texts)
    ]
    (path := tmp_path / "t.csv").write_text("\n".join(["text,label,split", *lines]))
    calls, submit = [], BatchedEncoder.submit

    def recording(encoder, inputs, *advance):
        calls.append((encoder, inputs := list(inputs)))
        return submit(encoder, inputs, *advance)

    monkeypatch.setattr(BatchedEncoder, "submit", recording)
    if devices:
        monkeypatch.setattr(EncoderSettings, "devices", lambda *_: devices)
    options = ("--model", models["gpt2"], "--precision", "float32", "--root", store.root)
    command_json("add", "t", path, *options)

    copies = len({id(encoder) for encoder, _ in calls})
    self_check_rows = 9 + 3 * (copies - 1)  # three rows three times, then once by each other copy
    assert sum(len(inputs) for _, inputs in calls) == self_check_rows + len(TEXTS)
    assert not devices or copies == len(devices)
    found = np.concatenate([store["t"].train.arrays()[0], store["t"].test.arrays()[0]])
    np.testing.assert_allclose(found, one_at_a_time(models, "gpt2", texts), atol=1e-4)


def test_a_large_jpeg_is_decoded_smaller_and_keeps_its_features():
    from sklearn.datasets import load_sample_images

    photos = load_sample_images().images
    mosaic = np.concatenate([np.concatenate(photos * 3, axis=1)] * 8)  # real detail, 13 megapixels
    Image.fromarray(mosaic).save(content := io.BytesIO(), "JPEG", quality=92)
    file = ImageFile.of("large", content.getvalue())
    assert as_image(file, 224).width == as_image(file).width // 2
    encoder = encoder_settings("vit", "test").load(Target("images", "cpu"))
    small, full = encoder.encode(encoder.prepare([file, np.asarray(as_image(file))]))
    assert cosines([small], [full])[0] >= 0.9999
