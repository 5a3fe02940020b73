"""Extraction on a GPU, with random weights of the real shapes and generated inputs.

    python benchmarks/gpu.py [--images 20000] [--device cuda]

Exits with 1 if ViT stays under 8,000 images/s from decoded images on an H100.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from random_models import save_gpt2, save_vit

from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import Target
from stream_store.prepare.extraction import extract
from stream_store.prepare.opening import Request
from stream_store.prepare.settings import DatasetSettings, Execution

H100_TARGET = 8000
SHARD = 1024


def steady_rate(encoder, items, rounds):
    inputs = encoder.prepare(items)
    encoder.encode(inputs)  # compiles, and lets the allocator settle
    started = time.perf_counter()
    for _ in range(rounds):
        encoder.encode(inputs)
    return rounds * len(items) / (time.perf_counter() - started)


def write_jpegs(folder, count):
    generator = np.random.default_rng(0)
    for number in range(count):
        (path := folder / f"{number % 2}/{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        blobs = Image.fromarray(generator.integers(256, size=(24, 32, 3), dtype=np.uint8))
        blobs.resize((640, 480)).save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--no-compile", action="store_true")
    arguments = parser.parse_args()
    device, count = arguments.device, min(arguments.images, SHARD)
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    card = "CPU" if device == "cpu" else torch.cuda.get_device_name()
    rounds = max(arguments.images // SHARD, 1)

    print(f"| {card} | Compiled | Rate |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        vit = encoder_settings({"kind": "vit", "model": save_vit(folder / "vit")}, "vit")
        gpt2 = encoder_settings({"kind": "gpt2", "model": save_gpt2(folder / "gpt2")}, "gpt2")
        images = list(np.random.default_rng(0).integers(256, size=(count, 224, 224, 3), dtype="u1"))
        rates = []
        for compiled in (False,) if arguments.no_compile else (False, True):
            encoder = vit.load(Target("images", device, compiled))
            rates.append(steady_rate(encoder, images, rounds))
            print(f"| ViT, from decoded images | {compiled} | {rates[-1]:,.1f} images/s |")
        tokens = 256 * steady_rate(gpt2.load(Target("texts", device)), ["a" * 256] * count, rounds)
        print(f"| GPT-2, 256 tokens a text | False | {tokens:,.0f} tokens/s |")

        write_jpegs(folder / "photos", arguments.images)
        request = Request(folder / "data", "photos", DatasetSettings(path=str(folder / "photos")))
        started = time.perf_counter()
        extract("photos", request, vit, Execution(device=device))
        rate = arguments.images / (time.perf_counter() - started)
        print(f"| ViT, from 640x480 JPEGs to a finished store | False | {rate:,.1f} images/s |")
    sys.exit("Missed the target." if "H100" in card and max(rates) < H100_TARGET else 0)


if __name__ == "__main__":
    main()
