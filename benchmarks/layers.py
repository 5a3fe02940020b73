"""Measures the cost of `layers: all` with real models on the CPU.

    python benchmarks/layers.py [--rounds 9]

The two encoders take turns on the same prepared inputs, and the result is the median of the rounds'
ratios. This exits with 1 if `layers: all` is over 5% slower, or if its last layer differs at all.
"""

import statistics

import numpy as np
from archives import noise_wav
from harness import Parser, timed
from internals import load_encoder
from random_models import model_options

# Internal: an encoder that runs outside a build takes its clips as this type.
from stream_store.prepare.sources.audio import AudioFile

MAX_SLOWDOWN = 1.05


def compare(bench, kind, content, items):
    plain, layered = (
        load_encoder(kind, content, layers=layers, **model_options(bench, kind))
        for layers in (None, "all")
    )
    inputs = plain.prepare(bench.pick(items, tiny=items[:2]))
    expected, found = plain.encode(inputs), layered.encode(inputs)
    seconds = {plain: [], layered: []}
    for number in range(bench.arguments.rounds):
        for encoder in (plain, layered) if number % 2 else (layered, plain):
            seconds[encoder].append(timed(encoder.encode, inputs)[0])
    bench.record(encoder=kind, plain_seconds=seconds[plain], all_layers_seconds=seconds[layered])
    ratios = np.divide(seconds[layered], seconds[plain])
    ratio, width = statistics.median(ratios), expected.shape[1]
    name = f"{kind}, {found.shape[1] // width} layers over none, {MAX_SLOWDOWN}"
    bench.target(name, ratio, "<=", MAX_SLOWDOWN)
    error = np.abs(found[:, -width:] - expected).max()
    bench.target(f"{kind}, the largest difference in the last layer, 0", error, "==", 0)
    bench.row(f"`{kind}`", f"{ratio:.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}", f"{error:g}")


def encoders(bench):
    generator = np.random.default_rng(0)
    images = list(generator.integers(256, size=(8, 224, 224, 3), dtype=np.uint8))
    texts = [" ".join(map(str, generator.integers(99, size=10 + row))) for row in range(96)]
    clips = [AudioFile.of("noise", noise_wav(generator, 32_000)) for _ in range(4)]
    bench.header("Encoder", "Median ratio", "Range", "Largest change in the last layer")
    compare(bench, "vit", "images", images)
    compare(bench, "vit-in21k", "images", images)
    compare(bench, "gpt2", "texts", texts[::4])
    compare(bench, "minilm", "texts", texts)
    compare(bench, "wav2vec2", "audio", clips)


def main(argv=None):
    parser = Parser(__file__, __doc__, [encoders])
    parser.add_sized("--rounds", 9, tiny=2)
    parser.run(argv)


if __name__ == "__main__":
    main()
