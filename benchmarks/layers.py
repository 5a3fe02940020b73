"""The cost of `layers: all` with real models on the CPU.

    python benchmarks/layers.py [--rounds 9]

The two encoders take turns on the same prepared inputs, and the result is the median of the rounds'
ratios. This exits with 1 if `layers: all` is over 5% slower, or if its last layer differs at all.
"""

import argparse
import io
import statistics
import time

import numpy as np
from scipy.io import wavfile
from tables import finish, target

from stream_store.prepare.encoders import encoder_settings
from stream_store.prepare.encoders.base import Target
from stream_store.prepare.sources.audio import AudioFile

MAX_SLOWDOWN = 1.05


def noise_clip(generator):
    wavfile.write(content := io.BytesIO(), 16_000, generator.integers(-999, 999, 32_000, np.int16))
    return AudioFile.of("noise", content.getvalue())


def timed(encoder, inputs):
    start = time.perf_counter()
    features = encoder.encode(inputs)
    return time.perf_counter() - start, features


def compare(kind, content, items, rounds):
    plain, layered = (
        encoder_settings({"kind": kind, "layers": layers}, kind).load(Target(content, "cpu"))
        for layers in (None, "all")
    )
    inputs = plain.prepare(items)
    expected, found = timed(plain, inputs)[1], timed(layered, inputs)[1]
    ratios = []
    for number in range(rounds):
        order = (plain, layered) if number % 2 else (layered, plain)
        seconds = {encoder: timed(encoder, inputs)[0] for encoder in order}
        ratios.append(seconds[layered] / seconds[plain])
    ratio, width = statistics.median(ratios), expected.shape[1]
    name = f"{kind}, {found.shape[1] // width} layers over none, {MAX_SLOWDOWN}"
    target(name, f"{ratio:.3f}, from {min(ratios):.2f} to {max(ratios):.2f}", ratio <= MAX_SLOWDOWN)
    error = np.abs(found[:, -width:] - expected).max()
    target(f"{kind}, the largest difference in the last layer, 0", f"{error:g}", error == 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds, generator = parser.parse_args().rounds, np.random.default_rng(0)
    images = list(generator.integers(256, size=(8, 224, 224, 3), dtype=np.uint8))
    texts = [" ".join(map(str, generator.integers(99, size=10 + row))) for row in range(96)]
    compare("vit", "images", images, rounds)
    compare("vit-in21k", "images", images, rounds)
    compare("gpt2", "texts", texts[::4], rounds)
    compare("minilm", "texts", texts, rounds)
    compare("wav2vec2", "audio", [noise_clip(generator) for _ in range(4)], rounds)
    finish()


if __name__ == "__main__":
    main()
